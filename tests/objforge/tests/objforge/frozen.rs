//! Frozen segments: writing, opening, and every way in which the bytes can be wrong.

use std::hint::black_box;
use std::panic::catch_unwind;

use crate::support::segments::{assert_error, from_hex, h};
use crate::support::zoo::{self, Animal, Ghost, Herd, Keeper, Otter, Zoo};
use crate::support::{allocations, museum};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use underpin_objforge::frozen::{self, Bytes, Error, Freeze, Link, Schema, Writer};
use xtask::fixture_path;

const TOUR: [&str; 4] = [
    r#"herd ["river", ""] [Meal(1, Fish, [6, 12, 18]), Meal(2, Grass, [])]"#,
    "otter é 7.5 true, kept by Zoë 1267650600228229401496703205376",
    "ghost",
    "otter b 7.5 true, kept by Zoë 1267650600228229401496703205376",
];

/// Offsets in the sample, as its annotated bytes give them.
const ROOT: usize = 0x18;
const TABLE: usize = 0x2c;
const OTTER: usize = 0x50;
const HERD: usize = 0xa0;
const GHOST: usize = 0xc0;
const KEEPER: usize = 0xd0;
const TEXT: usize = 0xf0;
const MEALS: usize = 0xfc;
const MEMBERS: usize = 0x120;
const LENGTH: usize = 0x140;

fn version_1() -> Bytes {
    from_hex(&fixture_path!("version1.hex"))
}

fn patched(at: usize, bytes: &[u8]) -> Error {
    let mut segment = zoo::sample();
    segment[at..at + bytes.len()].copy_from_slice(bytes);
    zoo::tour(&segment).unwrap_err()
}

fn relinked(at: usize, target: usize) -> Error {
    patched(at, &(target.wrapping_sub(at) as i32).to_le_bytes())
}

#[test]
fn version_1_opens_for_ever() {
    assert_eq!(zoo::tour(&version_1()).unwrap(), TOUR);
}

#[test]
fn every_feature_of_the_first_release_opens_whole() {
    let expected = std::fs::read_to_string(fixture_path!("museum.txt")).unwrap();
    assert_eq!(museum::catalogue(&from_hex(&fixture_path!("museum.hex"))).unwrap(), expected);
}

/// The format allows this, though our writer never does it.
#[test]
fn strings_may_overlap() {
    let mut bytes = version_1();
    let whole_text = [(TEXT - (HERD + 8)) as u32, 9].map(u32::to_le_bytes);
    bytes[HERD + 8..][..8].copy_from_slice(whole_text.as_flattened());
    assert_eq!(*frozen::open::<Herd>(&bytes).unwrap().names[1], *"Zoëriver");
}

#[test]
fn output_is_the_same_bytes_every_time() {
    assert_eq!(*zoo::sample(), *version_1());
    assert_eq!(*museum::sample(), *from_hex(&fixture_path!("museum.hex")));
}

#[test]
fn fingerprint_of_version_1_is_the_one_that_the_format_describes() {
    let negative = (-2_i64).cast_unsigned();
    let diet = h!("enum" "Diet" h!("i16") "Grass" negative "Fish" 7);
    let meal = h!("struct" "Meal" 12 4 "0" 0 h!("u8") "1" 2 diet "2" 4 h!("list" h!("u16")));
    let otter = h!("struct" "Otter" 40 8 "awake" 0 h!("bool") "weight" 8 h!("f64")
        "initial" 16 h!("char") "keeper" 24 h!("link" "Keeper")
        "mate" 32 h!("optional link" "Animal"));
    let herd = h!("struct" "Herd" 32 4 "names" 0 h!("array" h!("str") 2)
        "meals" 16 h!("list" meal) "members" 24 h!("list" h!("link" "Animal")));
    let ghost = h!("struct" "Ghost" 0 1);
    let keeper = h!("struct" "Keeper" 32 16 "name" 0 h!("str") "badge" 16 h!("u128"));
    let zoo = h!("schema" 4 otter herd ghost keeper "Animal" 3 1 2 3);
    assert_eq!(version_1()[16..24], zoo.to_le_bytes());
}

#[test]
fn padding_of_the_source_value_is_not_written() {
    #[derive(Freeze)]
    #[repr(C)]
    struct Gappy(u8, u64);
    frozen::schema!(Gaps { Gappy });
    // SAFETY: any bytes are a `Gappy`.
    let dirty = black_box(unsafe { std::mem::transmute::<[u8; 16], Gappy>([0xaa; 16]) });
    let mut writer = Writer::new();
    let root = writer.add(dirty);
    assert_eq!(writer.finish(root).unwrap()[56..65], [0xaa, 0, 0, 0, 0, 0, 0, 0, 0xaa]);
}

#[test]
fn objects_are_shared_and_used_in_place_with_no_allocation() {
    let bytes = zoo::sample();
    let count = allocations::during(|| {
        let root = frozen::open::<Herd>(&bytes).unwrap();
        let [second, herd, ghost, first] = &*root.members else { panic!() };
        let keeper = |otter: &Link<dyn Animal>| {
            Link::address(&otter.downcast_ref::<Otter>().unwrap().keeper)
        };
        assert_eq!([keeper(first), keeper(second)], [bytes.as_ptr().addr() + KEEPER; 2]);
        assert_eq!(Link::address(herd), Link::address(root));
        assert!(ghost.downcast_ref::<Otter>().is_none());
    });
    assert_eq!(count, 0);
}

#[test]
fn long_chain_validates_on_a_small_stack() {
    let mut writer = Writer::<Zoo>::new();
    let name = writer.str("");
    let keeper = writer.add(Keeper { name, badge: 0 });
    let otter =
        |mate| Otter { awake: false, weight: 0.0, initial: 'a', keeper: keeper.link(), mate };
    let mut last = writer.add(otter(None));
    for _ in 0..100_000 {
        last = writer.add(otter(Some(last.link())));
    }
    let bytes = writer.finish(last).unwrap();
    let small = std::thread::Builder::new().stack_size(128 << 10);
    let tour = small.spawn(move || zoo::tour(&bytes).unwrap().len());
    assert_eq!(tour.unwrap().join().unwrap(), 100_001);
}

#[test]
fn every_truncation_is_reported_by_both_opens() {
    let bytes = zoo::sample();
    for length in 0..bytes.len() {
        let needed = if length < TABLE { TABLE } else { bytes.len() };
        // SAFETY: the header is not right.
        let unchecked = unsafe { frozen::open_unchecked::<Herd>(&bytes[..length]) };
        for error in [zoo::tour(&bytes[..length]).unwrap_err(), unchecked.unwrap_err()] {
            let message = format!("the segment is truncated: {length} bytes of {needed}");
            assert_eq!(error.to_string(), message);
        }
    }
}

#[test]
fn bad_headers_are_named() {
    assert_eq!(patched(0, b"\x7fELF"), Error::NotASegment);
    assert_error!(patched(8, &[2]), Version { found: 2 });
    assert_eq!(patched(32, &[0xff; 8]), Error::Header);
    assert_eq!(patched(40, &[9]), Error::Header);
    let shifted = Bytes::from(&*[&[0; 4], &*zoo::sample()].concat());
    assert_eq!(zoo::tour(&shifted[4..]), Err(Error::Unaligned));
}

#[test]
fn bad_links_are_named() {
    let link = OTTER + 24;
    assert_error!(relinked(link, 1 << 20), WildLink { at: link });
    assert_error!(relinked(link, usize::MAX - 3), WildLink { at: link });
    assert_error!(relinked(link, TEXT), WildLink { at: link });
    assert_error!(relinked(link, KEEPER + 2), MisalignedLink { at: link });
    assert_error!(relinked(link, KEEPER + 16), InteriorLink { at: link });
    assert_error!(patched(link, &[0; 8]), UnknownClass { at: link, class: 0 });
    assert_error!(patched(link + 7, &[0x80]), UnknownClass { at: link, class: 0x8000_0004 });
    let wrong = relinked(link, GHOST).to_string();
    assert_eq!(wrong, "the link at 0x68 leads to class Ghost, not to Keeper");

    for (error, link, class, wanted) in [
        (relinked(MEMBERS, KEEPER), MEMBERS, "Keeper", "Animal"),
        (relinked(MEMBERS, HERD), MEMBERS, "Herd", "Otter"),
        (frozen::open::<Ghost>(&zoo::sample()).unwrap_err(), ROOT, "Herd", "Ghost"),
    ] {
        assert_error!(error, WrongClass { at: link, found: class, expected: wanted });
    }
}

#[test]
fn link_is_accepted_only_at_the_start_of_an_object() {
    let accepted = (0..LENGTH).filter(|&target| {
        let mut bytes = zoo::sample();
        bytes[MEMBERS..][..4].copy_from_slice(&(target as i32 - MEMBERS as i32).to_le_bytes());
        zoo::tour(&bytes).is_ok()
    });
    assert_eq!(Vec::from_iter(accepted), [OTTER, OTTER + size_of::<Otter>()]);
}

#[test]
fn class_table_cannot_overlap_misalign_or_cut_objects() {
    assert_error!(patched(TABLE, &[0x28]), BadClassTable { class: "Otter" });
    assert_error!(patched(TABLE, &[0x4c, 0, 0, 0, 0x9c]), BadClassTable { class: "Otter" });
    assert_error!(patched(TABLE + 4, &[0x98]), BadClassTable { class: "Otter" });
    assert_error!(patched(TABLE + 8, &[0x80]), BadClassTable { class: "Herd" });
    assert_error!(patched(TABLE + 28, &[0x10, 0x01]), BadClassTable { class: "Keeper" });
}

#[test]
fn interface_with_many_classes_reaches_each() {
    trait Named {
        fn name(&self) -> &'static str;
    }
    #[derive(Freeze)]
    #[repr(C)]
    struct All(frozen::List<Link<dyn Named>>);
    macro_rules! check {
        ($($class:ident)*) => {
            $(#[derive(Freeze)]
            #[repr(C)]
            struct $class;
            impl Named for $class {
                fn name(&self) -> &'static str {
                    stringify!($class)
                }
            })*
            frozen::schema!(Many { All; dyn Named: $($class),* });
            let mut writer = Writer::new();
            let links = [$(writer.add($class).link()),*];
            let all = All(writer.list(links));
            let root = writer.add(all);
            let bytes = writer.finish(root).unwrap();
            let all = frozen::open::<All>(&bytes).unwrap();
            assert_eq!(String::from_iter(all.0.iter().map(|link| link.name())), "ABCDEFGHIJ");
        };
    }
    check!(A B C D E F G H I J);
}

#[test]
fn bad_lists_strings_and_values_are_named() {
    assert_error!(relinked(HERD + 24, MEALS), BadList { at: HERD + 24 });
    assert_error!(patched(HERD + 28, &[0xff, 0xff, 0xff, 0x7f]), BadList { at: HERD + 24 });
    assert_error!(patched(TEXT + 3, &[0xff]), BadUtf8 { at: TEXT + 2 });
    assert_error!(patched(KEEPER + 4, &[3]), BadString { at: KEEPER });
    assert_error!(relinked(KEEPER, KEEPER), BadString { at: KEEPER });
    assert_error!(patched(OTTER, &[2]), BadValue { at: OTTER, expected: "bool" });
    assert_error!(patched(OTTER + 16, &[0, 0xd8]), BadValue { at: OTTER + 16, expected: "char" });
    assert_error!(patched(MEALS + 2, &[8]), BadValue { at: MEALS + 2, expected: "Diet" });
}

#[test]
fn any_change_to_the_classes_changes_the_fingerprint() {
    macro_rules! fingerprint {
        ($class:ident $fields:tt) => {{
            #[derive(Freeze)]
            #[repr(C)]
            struct $class $fields
            frozen::schema!(Only { $class });
            let error = frozen::open::<$class>(&zoo::sample()).unwrap_err();
            assert_error!(error, Schema { found: Zoo::FINGERPRINT, expected: Only::FINGERPRINT });
            Only::FINGERPRINT
        }};
    }
    let all = std::collections::HashSet::from([
        fingerprint!(A { x: u32, y: u32 }),
        fingerprint!(B { x: u32, y: u32 }),
        fingerprint!(A { y: u32, x: u32 }),
        fingerprint!(A { x: u32, y: i32 }),
        fingerprint!(A { x: u32, y: [u32; 1] }),
        fingerprint!(A { x: u32, y: u32, z: u8 }),
    ]);
    assert_eq!(all.len(), 6);
}

#[test]
fn writer_reports_its_misuse() {
    let mut writer = Writer::<Zoo>::new();
    let root = writer.reserve::<Ghost>();
    assert_eq!(writer.finish(root).unwrap_err(), Error::Reservation);

    let mut writer = Writer::<Zoo>::new();
    let root = writer.add(Ghost);
    writer.fill(root, Ghost);
    assert_eq!(writer.finish(root).unwrap_err(), Error::Reservation);
    assert_eq!(Writer::new().finish(root).unwrap_err(), Error::ForeignDraft);

    let mut writer = Writer::new();
    writer.add(Ghost);
    assert_eq!(writer.finish(root).unwrap_err(), Error::ForeignDraft);

    let mut writer = Writer::new();
    writer.str("long enough to hold the other");
    let root = writer.add(Keeper { name: Writer::<Zoo>::new().str("elsewhere"), badge: 0 });
    assert_eq!(writer.finish(root).unwrap_err(), Error::ForeignDraft);
}

#[test]
fn following_a_draft_panics() {
    let writer = Writer::<Zoo>::new;
    assert!(catch_unwind(|| writer().add(Ghost).link::<dyn Animal>().describe()).is_err());
    assert!(catch_unwind(|| writer().str("").len()).is_err());
    assert!(catch_unwind(|| writer().list([1_u8]).len()).is_err());
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000,
        rng_seed: RngSeed::Fixed(6),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn damaged_segment_is_refused_or_can_be_walked(
        damage in prop::collection::vec((0_usize..LENGTH, any::<u8>()), 1..4),
    ) {
        let mut bytes = zoo::sample();
        damage.iter().for_each(|&(at, byte)| bytes[at] = byte);
        match zoo::tour(&bytes) {
            Ok(lines) => prop_assert!((1..=5).contains(&lines.len())),
            Err(_) => prop_assert_ne!(&*bytes, &*zoo::sample()),
        }
    }
}
