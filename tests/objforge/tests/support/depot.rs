//! Owned values and a graph with maps, options, enums with fields and generic types, for the tests
//! of frozen segments and their fuzzer.
//!
//! `fixtures/depot.hex` was written from these types, so they must never change.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque};
use std::fmt::Debug;
use std::marker::PhantomData;

use underpin_objforge::frozen::{self, Boxed, Bytes, Data, Freeze, Key, Link, List, Map};
use underpin_objforge::frozen::{Optional, Str, Tuple2, Writer};

#[derive(Clone, Debug, PartialEq, Data)]
pub enum Value {
    Nothing,
    Text(String),
    Pair { left: Box<Value>, right: Option<Box<Self>> },
    List(Vec<Value>),
    Table(BTreeMap<String, Value>),
    Parcel(Box<Parcel>),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Data)]
#[frozen(key)]
#[repr(i16)]
pub enum Place {
    Yard = 5,
    Shelf(u8, char) = -3,
    Named { name: Box<str>, path: Vec<Option<String>> },
}

#[derive(Clone, Debug, PartialEq, Data)]
pub struct Measured<T, const N: usize> {
    pub samples: [T; N],
    pub best: Option<T>,
    pub unit: PhantomData<Place>,
}

#[derive(Clone, Debug, PartialEq, Data)]
pub struct Parcel {
    pub serial: Option<u128>,
    pub sizes: (usize, bool, isize),
    pub weight: Measured<f32, 2>,
    pub route: VecDeque<Place>,
    pub stock: HashMap<Place, Option<Option<u16>>>,
    pub grid: BTreeMap<(i8, String), Box<[u8]>>,
    pub marks: BTreeSet<char>,
    pub codes: HashSet<Vec<u16>>,
}

/// Builds values from a run of choices, which continues with zeroes.
pub struct Choices<'a>(pub &'a [u8]);

impl Choices<'_> {
    fn byte(&mut self) -> u8 {
        self.0.split_off_first().copied().unwrap_or(0)
    }

    fn option<T>(&mut self, make: impl FnOnce(&mut Self) -> T) -> Option<T> {
        (self.byte() % 2 == 1).then(|| make(self))
    }

    fn some<T, All: FromIterator<T>>(&mut self, mut make: impl FnMut(&mut Self) -> T) -> All {
        (0..self.byte() % 4).map(|_| make(self)).collect()
    }

    fn char(&mut self) -> char {
        ['a', 'b', '\0', 'é', '€', '🦦'][usize::from(self.byte() % 6)]
    }

    fn string(&mut self) -> String {
        self.some(Self::char)
    }

    fn place(&mut self) -> Place {
        match self.byte() % 3 {
            0 => Place::Yard,
            1 => Place::Shelf(self.byte(), self.char()),
            _ => Place::Named {
                name: self.string().into(),
                path: self.some(|c| c.option(Self::string)),
            },
        }
    }

    pub fn parcel(&mut self) -> Parcel {
        Parcel {
            serial: self.option(|c| u128::from(c.byte()) << 100),
            sizes: (self.byte().into(), self.byte() % 2 == 1, self.byte().cast_signed().into()),
            weight: Measured {
                samples: [self.byte().into(), -0.5],
                best: self.option(|c| c.byte().into()),
                unit: PhantomData,
            },
            route: self.some(Self::place),
            stock: self.some(|c| (c.place(), c.option(|c| c.option(|c| c.byte().into())))),
            grid: self.some(|c| ((c.byte().cast_signed() / 64, c.string()), c.some(Self::byte))),
            marks: self.some(Self::char),
            codes: self.some(|c| c.some(|c| u16::from(c.byte()) << 4)),
        }
    }

    /// A value that is nested `depth` deep at most.
    pub fn value(&mut self, depth: usize) -> Value {
        let inner = |c: &mut Self| c.value(depth - 1);
        match self.byte() % if depth > 1 { 6 } else { 3 } {
            0 => Value::Nothing,
            1 => Value::Text(self.string()),
            2 => Value::Parcel(self.parcel().into()),
            3 => Value::Pair { left: inner(self).into(), right: self.option(|c| inner(c).into()) },
            4 => Value::List(self.some(inner)),
            _ => Value::Table(self.some(|c| (c.string(), inner(c)))),
        }
    }

    /// Trucks that refer to each other.
    pub fn fleet(&mut self) -> Bytes {
        let mut w = Writer::<Fleet>::new();
        let ids = [(); 3].map(|()| w.reserve::<Truck>());
        for id in ids {
            let link = |c: &mut Self| ids[usize::from(c.byte() % 3)].link();
            let load = match self.byte() % 3 {
                0 => Load::Empty,
                1 => Load::Loose(self.byte() % 2 == 1, w.str(&self.string())),
                _ => Load::Towed { by: link(self), rope: w.boxed(self.char()) },
            };
            let names: BTreeSet<(Vec<String>, u8)> =
                self.some(|c| (c.some(Self::string), c.byte()));
            let peers = Vec::from_iter(names.iter().rev().map(|(words, number)| {
                let words = Vec::from_iter(words.iter().map(|word| w.str(word)));
                (Tuple2(w.list(words), *number), self.option(link).into())
            }));
            let truck = Truck { load, peers: w.map(peers) };
            w.fill(id, truck);
        }
        w.finish(ids[0]).unwrap()
    }
}

#[derive(Debug, Freeze)]
#[repr(u8)]
pub enum Load<T: frozen::Target> {
    Empty,
    Loose(bool, Str) = 7,
    Towed { by: Link<T>, rope: Boxed<char> },
}

#[derive(Debug, Freeze)]
#[repr(C)]
pub struct Truck {
    pub load: Load<Truck>,
    pub peers: Map<Tuple2<List<Str>, u8>, Optional<Link<Truck>>>,
}

frozen::schema!(pub Fleet { Truck });

/// A value with every variant and every kind of field.
pub fn sample() -> Value {
    let named = Place::Named { name: "dock".into(), path: vec![Some("é".into()), None] };
    let parcel = Parcel {
        serial: Some(1 << 100),
        sizes: (7, true, -7),
        weight: Measured { samples: [1.5, -0.0], best: None, unit: PhantomData },
        route: [Place::Yard, Place::Shelf(4, '€')].into(),
        stock: [(Place::Yard, None), (named, Some(None)), (Place::Shelf(1, 'a'), Some(Some(9)))]
            .into(),
        grid: [((-1, "z".into()), [1, 2].into()), ((1, "a".into()), [].into())].into(),
        marks: ['b', 'a'].into(),
        codes: [vec![256], vec![1, 2], vec![1]].into(),
    };
    let pair = Value::Pair {
        left: Value::Text("Zoë".into()).into(),
        right: Some(Value::List(vec![Value::Nothing, Value::List(Vec::new())]).into()),
    };
    Value::Table([("pair".into(), pair), ("parcel".into(), Value::Parcel(parcel.into()))].into())
}

fn every_key_is_found<K: Key, V>(map: &Map<K, V>) {
    assert!(map.iter().all(|(key, value)| std::ptr::eq(&map[key], value)));
}

fn print(value: &impl Debug) -> String {
    let text = format!("{value:?}");
    assert!(str::from_utf8(text.as_bytes()).is_ok());
    text
}

/// Reads all of a frozen `Value`, thaws it, and requires that freezing that again loses nothing.
pub fn round_trip(bytes: &[u8]) -> Result<Value, frozen::Error> {
    let view = frozen::view::<Value>(bytes)?;
    match view {
        FrozenValue::Table(table) => every_key_is_found(table),
        FrozenValue::Parcel(parcel) => {
            every_key_is_found(&parcel.stock);
            every_key_is_found(&parcel.grid);
            every_key_is_found(&parcel.codes);
        }
        _ => {}
    }
    let value = Value::thaw(view);
    let again = frozen::freeze(&value).unwrap();
    assert!(again.len() <= bytes.len() + 16);
    // Damage can make a number NaN, which only its text equals.
    assert_eq!(print(frozen::view::<Value>(&again).unwrap()), print(view));
    Ok(value)
}

/// Opens a fleet and reads every field of every truck that can be reached, once.
pub fn inspect(bytes: &[u8]) -> Result<Vec<String>, frozen::Error> {
    let mut waiting = vec![frozen::open::<Truck>(bytes)?];
    let (mut seen, mut lines) = (HashSet::new(), Vec::new());
    while let Some(truck) = waiting.pop() {
        assert!(Link::address(truck) - bytes.as_ptr().addr() < bytes.len());
        if seen.insert(Link::address(truck)) {
            lines.push(print(&**truck));
            every_key_is_found(&truck.peers);
            waiting.extend(truck.peers.values().filter_map(Optional::as_ref));
            if let Load::Towed { by, .. } = &truck.load {
                waiting.push(by);
            }
        }
    }
    Ok(lines)
}
