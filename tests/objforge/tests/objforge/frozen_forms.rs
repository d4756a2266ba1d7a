//! Maps, options, enums with fields, generic types and comparisons, in graphs that a writer builds.

use std::cmp::Ordering;
use std::hash::{BuildHasher, RandomState};
use std::hint::black_box;
use std::path::Path;

use crate::support::allocations;
use crate::support::depot::{self, Choices};
use crate::support::segments::assert_error;
use crate::support::zoo::{self, Herd};
use underpin_objforge::frozen::{self, Bytes, Error, Freeze, Link, List, Map, Optional, Schema};
use underpin_objforge::frozen::{Str, Writer};

#[derive(Debug, PartialEq, Freeze)]
#[frozen(key)]
#[repr(C)]
struct Pair<A, B = u8>(A, B);

#[derive(Freeze)]
#[repr(C)]
struct Words(Map<Str, u32>);

frozen::schema!(Dictionary { Words });

/// Where the text of a `Dictionary` starts.
const TEXT: usize = 60;

fn dictionary(words: &[&str]) -> Result<Bytes, Error> {
    let mut writer = Writer::new();
    let entries = Vec::from_iter(words.iter().map(|word| writer.str(word)).zip(0..));
    let words = Words(writer.map(entries));
    let root = writer.add(words);
    writer.finish(root)
}

#[test]
fn map_is_sorted_and_searched_in_place_with_no_allocation() {
    let (bytes, owned) = (dictionary(&["pear", "", "fig", "é"]).unwrap(), String::from("fig"));
    let count = allocations::during(|| {
        let map = &frozen::open::<Words>(&bytes).unwrap().0;
        assert_eq!([map["pear"], map[""], map[&owned], map["é"]], [0, 1, 2, 3]);
        assert_eq!([map.get("pea"), map.get("pears"), map.get("z")], [None; 3]);
        assert!(map.keys().eq(["", "fig", "pear", "é"]) && map.values().eq(&[1, 2, 0, 3]));
        assert_eq!(map.entries().partition_point(|entry| entry.0 < "g"), 2);
    });
    assert_eq!(count, 0);
    let map = &frozen::open::<Words>(&bytes).unwrap().0;
    assert_eq!(format!("{map:?}"), r#"{"": 1, "fig": 2, "pear": 0, "é": 3}"#);
    assert!(frozen::open::<Words>(&dictionary(&[]).unwrap()).unwrap().0.is_empty());
}

#[test]
fn writer_refuses_a_repeated_key_and_the_list_of_another_writer() {
    assert_eq!(dictionary(&["a", "b", "a"]).unwrap_err(), Error::DuplicateKey);

    let (mut writer, mut other) = (Writer::new(), Writer::<Dictionary>::new());
    let entries = [&mut writer, &mut other].map(|writer| (writer.str("a"), 1));
    let [ours, theirs] = entries;
    writer.map([ours]);
    let root = writer.add(Words(other.map([theirs])));
    assert_eq!(writer.finish(root).unwrap_err(), Error::ForeignDraft);
}

#[test]
fn keys_out_of_order_or_repeated_are_refused() {
    for text in [b"acbd", b"abbd"] {
        let mut bytes = dictionary(&["a", "b", "c", "d"]).unwrap();
        bytes[TEXT..][..4].copy_from_slice(text);
        assert_error!(frozen::open::<Words>(&bytes).unwrap_err(), UnorderedKey { at: TEXT + 28 });
    }
}

/// Comparing all the prefixes of one long text would take quadratic time.
#[test]
fn keys_that_add_up_to_more_than_the_text_are_refused() {
    let mut bytes = dictionary(&["a", "aaa"]).unwrap();
    let second = TEXT + 16;
    bytes[second..][..4].copy_from_slice(&(-16_i32).to_le_bytes());
    assert!(frozen::open::<Words>(&bytes).unwrap().0.contains_key("aaa"));
    bytes[second + 4] = 4;
    assert_eq!(frozen::open::<Words>(&bytes).unwrap_err(), Error::OverlappingStrings);
}

#[test]
fn enums_and_maps_hold_links_that_form_cycles() {
    let bytes = Choices(&[2, 1, 5, 0, 1, 1, 1, 3, 1, 0, 9, 1, 0]).fleet();
    let lines = depot::inspect(&bytes).unwrap();
    assert_eq!(lines.len(), 2);
    assert!(lines[0].starts_with("Truck { load: Towed { by: Link<Truck>"), "{lines:?}");
    assert!(lines[0].ends_with("rope: '🦦' }, peers: {} }"), "{lines:?}");
    let second = r#"Truck { load: Loose(true, "é"), peers: {([], 9): Some(Link<Truck>"#;
    assert!(lines[1].starts_with(second), "{lines:?}");
}

#[derive(Debug, PartialEq, Freeze)]
#[repr(i16)]
enum Mixed<T> {
    Bare = -2,
    Small(u8, T),
    Large { flag: bool, wide: u128, last: [char; 1] } = 300,
    Empty {},
}

type Mixture = Pair<[Mixed<u32>; 4], Optional<Optional<u64>>>;
frozen::schema!(Mixtures { Mixture });

fn mixture() -> Mixture {
    let large = Mixed::Large { flag: true, wide: u128::MAX - 1, last: ['é'] };
    Pair([Mixed::Bare, Mixed::Small(1, 2), large, Mixed::Empty {}], Some(Some(7).into()).into())
}

fn frozen_mixture() -> Bytes {
    let mut writer = Writer::new();
    let root = writer.add(black_box(mixture()));
    writer.finish(root).unwrap()
}

#[test]
fn variants_are_written_where_the_compiler_reads_them_with_zero_padding() {
    let bytes = frozen_mixture();
    assert_eq!(**frozen::open::<Mixture>(&bytes).unwrap(), mixture());
    let padded = |start: &[u8]| [start, &[0; 48][start.len()..]].concat();
    assert_eq!(bytes[64..][..48], padded(&[0xfe, 0xff]));
    assert_eq!(bytes[112..][..48], padded(&[0xff, 0xff, 1, 0, 2]));
    assert_eq!(bytes[208..][..48], padded(&[0x2d, 1]));
}

#[test]
fn bad_tags_and_bad_fields_of_a_variant_are_named() {
    for (offset, name) in [(64, "Mixed"), (162, "bool"), (256, "Optional"), (264, "Optional")] {
        let mut bytes = frozen_mixture();
        bytes[offset] = 2;
        let error = frozen::open::<Mixture>(&bytes).unwrap_err();
        assert_error!(error, BadValue { at: offset, expected: name });
    }
}

#[test]
fn generic_class_can_link_to_itself_and_be_a_key() {
    #[derive(Freeze)]
    #[repr(C)]
    struct Node<T: Freeze<Chain>, const N: usize>
    where
        T: frozen::Key,
    {
        names: Map<T, [u8; N]>,
        next: Option<Link<Self>>,
    }
    type Named = Node<Pair<Str>, 2>;
    frozen::schema!(Chain { Named });

    let mut writer = Writer::new();
    let id = writer.reserve::<Named>();
    let entries = [("b", 1), ("a", 2), ("a", 1)].map(|(s, n)| (Pair(writer.str(s), n), [n; 2]));
    let node = Node { names: writer.map(entries), next: Some(id.link()) };
    writer.fill(id, node);
    let bytes = writer.finish(id).unwrap();
    let names = &frozen::open::<Named>(&bytes).unwrap().next.as_ref().unwrap().names;
    let expected = r#"{Pair("a", 1): [1, 1], Pair("a", 2): [2, 2], Pair("b", 1): [1, 1]}"#;
    assert_eq!(format!("{names:?}"), expected);
}

#[test]
fn type_arguments_are_part_of_the_fingerprint() {
    type Signed = Pair<i8>;
    type Unsigned = Pair<u8>;
    frozen::schema!(First { Signed });
    frozen::schema!(Second { Unsigned });
    assert_ne!(First::FINGERPRINT, Second::FINGERPRINT);
}

#[test]
fn strings_and_lists_compare_and_hash_by_their_contents() {
    let (first, second) = (zoo::sample(), zoo::sample());
    let [herd, copy] = [&first, &second].map(|bytes| frozen::open::<Herd>(bytes).unwrap());
    let ([river, empty], owned) = (&herd.names, String::from("river"));
    assert!(*river == copy.names[0] && river != empty && empty < river);
    assert!(river == "river" && *river == "river" && *river == owned && *river != "rivet");
    assert!("river" == river && "river" == *river && owned == *river);
    assert!(river < "s" && *river > "ri" && *river <= owned);
    assert_eq!([river, empty].into_iter().min().unwrap(), "");

    let [full, none]: [&List<u16>; 2] = [0, 1].map(|index| &herd.meals[index].2);
    let owned = vec![6, 12, 18];
    assert!(*full == copy.meals[0].2 && full != none && none < full);
    assert!(*full == [6, 12, 18] && *full == owned && *full == owned[..] && *full != [6, 12]);
    assert!([6, 12, 18] == *full && owned == *full && owned[..] == *full);
    assert!(*full < [7] && *full > [6, 12] && *full >= owned);
    assert_eq!([full, none].into_iter().max().unwrap(), &owned);

    let hasher = RandomState::new();
    assert_eq!(hasher.hash_one(river), hasher.hash_one("river"));
    assert_eq!(hasher.hash_one(full), hasher.hash_one(&owned));
}

#[test]
fn methods_of_the_contents_still_take_their_own_arguments() {
    let bytes = zoo::sample();
    let herd = frozen::open::<Herd>(&bytes).unwrap();
    let (name, list) = (&herd.names[0], &herd.meals[0].2);
    assert_eq!([name.cmp("s"), herd.names[1].cmp(name), list.cmp(&[7])], [Ordering::Less; 3]);
    assert!(name.eq("river") && name.lt("s") && list.eq(&[6, 12, 18]) && list.gt(&[6][..]));
    let path: &Path = name.as_ref();
    assert_eq!(path, Path::new("river"));
}
