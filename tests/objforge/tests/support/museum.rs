//! A schema and a segment that use every feature of format version 1.
//!
//! Release 0.1.0 wrote `fixtures/museum.hex` and `fixtures/museum.txt` with this file, so none of
//! the three may ever change.

use std::fmt::Debug;

use underpin_objforge::frozen::{self, Bytes, Freeze, Link, List, Str, Writer};

pub trait Exhibit: Debug {}
pub trait Lent: Debug {}
impl<T: Debug> Exhibit for T {}
impl<T: Debug> Lent for T {}

macro_rules! enums {
    ($($name:ident $integer:ident)*) => {$(
        #[derive(Debug, Freeze)]
        #[repr($integer)]
        pub enum $name {
            Least = $integer::MIN,
            Next,
            Most = $integer::MAX,
        }
    )*};
}

enums!(U8 u8 U16 u16 U32 u32 U64 u64 I8 i8 I16 i16 I32 i32 I64 i64);

#[derive(Debug, Freeze)]
#[repr(C)]
pub struct Enums(U8, U16, U32, U64, I8, I16, I32, I64);

#[derive(Debug, Freeze)]
#[repr(C)]
pub struct Unsigned(u8, u16, u32, u64, u128);

#[derive(Debug, Freeze)]
#[repr(C)]
pub struct Signed(i128, i64, i32, i16, i8);

#[derive(Debug, Freeze)]
#[repr(C)]
pub struct Scalars {
    r#true: [bool; 2],
    letters: [char; 3],
    single: f32,
    double: [f64; 2],
}

#[derive(Debug, Freeze)]
#[repr(C)]
pub struct Nothing;

#[derive(Debug, Freeze)]
#[repr(C, align(8))]
pub struct AlignedNothing {}

#[derive(Debug, Freeze)]
#[repr(C, align(16))]
pub struct Wide(u8);

#[derive(Debug, Freeze)]
#[repr(C)]
pub struct Absent(u64);

#[derive(Debug, Freeze)]
#[repr(C)]
pub struct Arrays {
    grid: [[u16; 2]; 2],
    none: [u64; 0],
    nothings: [Nothing; 2],
    strings: [Str; 3],
    lists: [List<u8>; 2],
}

#[derive(Debug, Freeze)]
#[repr(C)]
pub struct Shelf(List<Str>, bool, List<char>);

#[derive(Debug, Freeze)]
#[repr(C)]
pub struct Lists {
    nested: List<List<List<i16>>>,
    shelves: List<Shelf>,
    empty: List<u128>,
    wide: List<Wide>,
    enums: List<I8>,
}

#[derive(Debug, Freeze)]
#[repr(C)]
pub struct Hall {
    itself: Link<Hall>,
    exhibits: List<Link<dyn Exhibit>>,
    lent: [Option<Link<dyn Lent>>; 3],
    wide: List<Option<Link<Wide>>>,
}

frozen::schema!(pub Museum {
    dyn Exhibit: Unsigned, Signed, Scalars, Enums, Nothing, AlignedNothing, Absent, Arrays, Lists, I16;
    Hall;
    dyn Lent: Wide, Nothing;
});

pub fn sample() -> Bytes {
    let mut w = Writer::<Museum>::new();
    let hall = w.reserve::<Hall>();
    let (nothing, wide) = (w.add(Nothing), [w.add(Wide(1)), w.add(Wide(2))]);
    let arrays = Arrays {
        grid: [[1, 2], [3, 4]],
        none: [],
        nothings: [Nothing, Nothing],
        strings: ["añ€🦦", "", "zero\0byte"].map(|text| w.str(text)),
        lists: [w.list([7]), w.list([8, 9])],
    };
    let [a, b, c] = [&[-1, 2][..], &[], &[3]].map(|numbers| w.list(numbers.iter().copied()));
    let nested = [w.list([a, b]), w.list([]), w.list([c])];
    let shelves = ["top", "bottom"].map(|name| {
        let names = [w.str(name), w.str("añ€🦦")];
        Shelf(w.list(names), name == "top", w.list(name.chars()))
    });
    let lists = Lists {
        nested: w.list(nested),
        shelves: w.list(shelves),
        empty: w.list([]),
        wide: w.list([Wide(3), Wide(4)]),
        enums: w.list([I8::Most, I8::Least, I8::Next]),
    };
    let scalars = Scalars {
        r#true: [true, false],
        letters: ['\0', 'é', char::MAX],
        single: -0.0,
        double: [f64::NEG_INFINITY, f64::MIN_POSITIVE],
    };
    let (unsigned, signed) = ((U8::Most, U16::Next), (I8::Least, I16::Next));
    let enums = Enums(
        unsigned.0,
        unsigned.1,
        U32::Least,
        U64::Most,
        signed.0,
        signed.1,
        I32::Most,
        I64::Least,
    );
    let exhibits = [
        w.add(Unsigned(0xfe, 0xfedc, 0xfedc_ba98, u64::MAX - 1, u128::MAX - 2)).link(),
        w.add(Signed(i128::MIN, i64::MIN + 1, -3, -4, -5)).link(),
        w.add(scalars).link(),
        w.add(enums).link(),
        nothing.link(),
        w.add(Nothing).link(),
        w.add(AlignedNothing {}).link(),
        w.add(AlignedNothing {}).link(),
        w.add(arrays).link(),
        w.add(lists).link(),
        w.add(I16::Least).link(),
    ];
    let value = Hall {
        itself: hall.link(),
        exhibits: w.list(exhibits),
        lent: [Some(wide[1].link()), None, Some(nothing.link())],
        wide: w.list([None, Some(wide[0].link()), Some(wide[1].link())]),
    };
    w.fill(hall, value);
    w.finish(hall).unwrap()
}

/// Opens a segment and prints every object that its root leads to, with its offset.
pub fn catalogue(bytes: &[u8]) -> Result<String, frozen::Error> {
    fn line<T: frozen::Target + Debug + ?Sized>(bytes: &[u8], link: Option<&Link<T>>) -> String {
        link.map_or("none\n".into(), |link| {
            format!("{:#x} {:?}\n", Link::address(link) - bytes.as_ptr().addr(), &**link)
        })
    }
    let hall = frozen::open::<Hall>(bytes)?;
    let mut text = format!("its own: {}\n", Link::address(&hall.itself) == Link::address(hall));
    text.extend(hall.exhibits.iter().map(|link| line(bytes, Some(link))));
    text.extend(hall.lent.iter().map(|link| line(bytes, link.as_ref())));
    text.extend(hall.wide.iter().map(|link| line(bytes, link.as_ref())));
    Ok(text)
}
