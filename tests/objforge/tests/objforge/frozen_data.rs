//! Owned values: freezing, viewing, thawing, and the limits on hostile segments.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::fmt::Debug;

use crate::support::allocations;
use crate::support::depot::{self, Choices, FrozenPlace, FrozenValue, Parcel, Place, Value};
use crate::support::segments::{assert_error, from_hex, h};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use underpin_objforge::frozen::{self, Bytes, Data, Error, Freeze, Key, List, Str, Writer};
use xtask::fixture_path;

fn survives<T: Data + Debug + PartialEq>(value: T) {
    assert_eq!(frozen::thaw(&frozen::freeze(&value).unwrap()), Ok(value));
}

#[test]
fn stored_value_thaws_for_ever_and_is_written_the_same_every_time() {
    let stored = from_hex(&fixture_path!("depot.hex"));
    assert_eq!(depot::round_trip(&stored), Ok(depot::sample()));
    // Each sample's hash maps have seeds of their own.
    (0..20).for_each(|_| assert_eq!(*frozen::freeze(&depot::sample()).unwrap(), *stored));
}

#[test]
fn fingerprint_is_the_one_that_the_format_describes() {
    #[derive(Data)]
    enum Tree {
        Leaf,
        Fork { size: usize, next: Box<Tree> },
        Names(BTreeSet<String>, Option<u16>),
    }
    let entry = h!("struct" "Tuple2" 8 4 "0" 0 h!("str") "1" 8 h!("unit"));
    let optional =
        h!("enum with fields" "Optional" h!("u8") 4 2 "None" 0 0 "Some" 1 1 "0" 2 h!("u16"));
    let tree = h!("enum with fields" "Tree" h!("u8") 24 8 "Leaf" 0 0
        "Fork" 1 2 "size" 8 h!("usize") "next" 16 h!("box" h!("itself" "Tree"))
        "Names" 2 2 "0" 4 h!("map" entry) "1" 12 optional);
    assert_eq!(frozen::freeze(&Tree::Leaf).unwrap()[16..24], h!("schema" 1 tree).to_le_bytes());
}

#[test]
fn view_is_read_in_place_with_no_allocation() {
    let bytes = frozen::freeze(&depot::sample()).unwrap();
    let count = allocations::during(|| {
        let FrozenValue::Table(table) = frozen::view::<Value>(&bytes).unwrap() else { panic!() };
        let FrozenValue::Parcel(parcel) = &table["parcel"] else { panic!() };
        assert_eq!(parcel.serial, Some(1 << 100));
        assert!(parcel.weight.best.is_none() && parcel.sizes.0 == 7 && parcel.sizes.2.get() == -7);
        assert_eq!(parcel.route, [FrozenPlace::Yard, FrozenPlace::Shelf(4, '€')]);
        assert_eq!(parcel.stock[&Place::Shelf(1, 'a')], Some(Some(9)));
        assert_eq!(parcel.stock.get(&Place::Shelf(1, 'b')), None);
        assert_eq!(parcel.grid[&(-1, "z")], [1, 2]);
        assert!(parcel.codes.contains_key(&[1, 2]) && !parcel.codes.contains_key(&[2][..]));
        // SAFETY: `freeze` made these bytes.
        let unchecked = unsafe { frozen::view_unchecked::<Value>(&bytes) }.unwrap();
        assert!(matches!(unchecked, FrozenValue::Table(same) if std::ptr::eq(same, table)));
    });
    assert_eq!(count, 0);
}

#[test]
fn part_of_a_view_thaws_alone_and_prints_as_the_owned_value() {
    let bytes = frozen::freeze(&depot::sample()).unwrap();
    let FrozenValue::Table(frozen) = frozen::view::<Value>(&bytes).unwrap() else { panic!() };
    let Value::Table(owned) = depot::sample() else { panic!() };
    assert_eq!(Value::thaw(&frozen["pair"]), owned["pair"]);
    assert_eq!(format!("{:?}", frozen["pair"]), format!("{:?}", owned["pair"]));
    assert!(frozen["pair"] == frozen["pair"] && frozen["pair"] != frozen["parcel"]);
}

#[test]
fn any_data_can_be_the_root() {
    #[derive(Debug, PartialEq, Data)]
    struct Unit;
    #[derive(Debug, PartialEq, Data)]
    enum Wide {
        Far = 1000,
        Near = -1,
    }
    survives(Unit);
    survives([Wide::Far, Wide::Near]);
    survives((u128::MAX, (), String::from("é"), [[usize::MAX; 2]; 0]));
    survives(Vec::<String>::new());
    survives(HashMap::from([((1_usize, -1_isize), ()), ((1, -2), ())]));
    let mut wrapped = VecDeque::from([String::from("b"), "c".into()]);
    wrapped.push_front("a".into());
    assert!(!wrapped.as_slices().1.is_empty());
    survives(wrapped);
}

#[test]
fn generic_types_may_hold_themselves_and_have_keys() {
    #[derive(Debug, PartialEq, Data)]
    struct Edge<T>(u8, T);
    #[derive(Debug, PartialEq, Data)]
    struct Tree<T = u8> {
        r#type: T,
        children: Vec<Edge<Tree<T>>>,
    }
    #[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Data)]
    #[frozen(key)]
    struct Id<T>(T);
    #[derive(Debug, PartialEq, Data)]
    struct Index<K, V>(BTreeMap<Id<K>, V>);
    #[derive(Debug, PartialEq, Data)]
    struct Trie<K: Data<Frozen: Key> + Key + Ord>(BTreeMap<K, Self>);

    let leaf = Tree { r#type: String::from("leaf"), children: Vec::new() };
    survives(Tree { r#type: String::new(), children: vec![Edge(1, leaf)] });
    survives(Trie([('a', Trie([].into()))].into()));
    let bytes = frozen::freeze(&Index([(Id(String::from("a")), 1_u8)].into())).unwrap();
    assert_eq!(frozen::view::<Index<String, u8>>(&bytes).unwrap().0[&Id(String::from("a"))], 1);
}

#[test]
fn derive_needs_no_name_in_scope_and_no_leave_to_be_unsafe() {
    #[forbid(unsafe_code)]
    #[no_implicit_prelude]
    mod bare {
        #[derive(Debug, PartialEq, ::underpin_objforge::frozen::Data)]
        #[frozen(key)]
        pub enum Names<T> {
            Frozen(T),
            Ok { r#fn: u8 },
            Some(),
        }
    }
    survives([bare::Names::Frozen(1_u8), bare::Names::Ok { r#fn: 2 }, bare::Names::Some()]);
}

#[test]
fn map_with_an_order_of_its_own_is_still_searched_rightly() {
    #[derive(Debug, PartialEq, Eq, Data)]
    #[frozen(key)]
    struct Backwards(u8);
    impl Ord for Backwards {
        fn cmp(&self, other: &Self) -> Ordering {
            other.0.cmp(&self.0)
        }
    }
    impl PartialOrd for Backwards {
        fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
            Some(self.cmp(other))
        }
    }
    let owned = BTreeMap::from_iter((0..20).map(|number| (Backwards(number), number)));
    let bytes = frozen::freeze(&owned).unwrap();
    let map = frozen::view::<BTreeMap<Backwards, u8>>(&bytes).unwrap();
    assert!((0..20).all(|number| map[&Backwards(number)] == number));
    survives(owned);
}

#[test]
fn keys_with_the_same_contents_are_refused() {
    #[derive(Data)]
    #[frozen(key)]
    struct Unique(u8);
    impl PartialEq for Unique {
        fn eq(&self, _: &Self) -> bool {
            false
        }
    }
    impl Eq for Unique {}
    impl std::hash::Hash for Unique {
        fn hash<H: std::hash::Hasher>(&self, _: &mut H) {}
    }
    let map = HashMap::from([(Unique(1), 1), (Unique(1), 2)]);
    assert_eq!(frozen::freeze(&map).unwrap_err(), Error::DuplicateKey);
}

#[test]
fn segment_of_one_class_from_a_writer_thaws_into_the_type_of_that_name() {
    mod stored {
        use super::*;
        #[derive(Freeze)]
        #[repr(C)]
        pub struct Stop(pub Str, pub List<u16>);
        frozen::schema!(pub Line { Stop });
    }
    #[derive(Debug, PartialEq, Data)]
    struct Stop(String, Vec<u16>);
    let mut writer = Writer::new();
    let stop = stored::Stop(writer.str("Zürich"), writer.list([3, 4]));
    let root = writer.add(stop);
    let (bytes, owned) = (writer.finish(root).unwrap(), Stop("Zürich".into(), vec![3, 4]));
    assert_eq!(*frozen::freeze(&owned).unwrap(), *bytes);
    assert_eq!(frozen::thaw(&bytes), Ok(owned));
}

#[test]
fn segment_of_another_const_argument_is_refused() {
    #[derive(Data, Debug, PartialEq)]
    struct Fixed<const DIGITS: usize>(i64);
    let bytes = frozen::freeze(&Fixed::<2>(150)).unwrap();
    assert_eq!(frozen::thaw(&bytes), Ok(Fixed::<2>(150)));
    assert!(matches!(frozen::thaw::<Fixed<3>>(&bytes), Err(Error::Schema { .. })));
}

#[test]
fn segment_of_another_type_is_refused() {
    let bytes = frozen::freeze(&depot::sample()).unwrap();
    assert!(matches!(frozen::thaw::<Parcel>(&bytes), Err(Error::Schema { .. })));
    let bytes = frozen::freeze(&vec![1_u8]).unwrap();
    assert!(matches!(frozen::thaw::<Box<u8>>(&bytes), Err(Error::Schema { .. })));
}

#[test]
fn box_holds_exactly_one_value() {
    for count in [0, 2] {
        let mut bytes = frozen::freeze(&(Box::new(1_u8), vec![2_u8])).unwrap();
        bytes[56] = count;
        assert_error!(frozen::thaw::<(Box<u8>, Vec<u8>)>(&bytes).unwrap_err(), BadList { at: 52 });
    }
}

/// If each of many strings were the whole text, thawing would take quadratic memory.
#[test]
fn strings_that_add_up_to_more_than_the_text_are_refused() {
    let mut bytes = frozen::freeze(&[String::new(), "text".into()]).unwrap();
    bytes[56] = 4;
    assert_eq!(frozen::thaw::<[String; 2]>(&bytes), Err(Error::OverlappingStrings));
}

fn nested(depth: usize) -> Value {
    let wrap = |inner, level| match level % 3 {
        0 => Value::List(vec![Value::Nothing, inner]),
        1 => Value::Table([(String::new(), inner)].into()),
        _ => Value::Pair { left: Value::Nothing.into(), right: Some(inner.into()) },
    };
    (1..depth).fold(Value::Parcel(Choices(&[]).parcel().into()), wrap)
}

fn on_a_small_stack(job: impl FnOnce() + Send + 'static) {
    std::thread::Builder::new().stack_size(512 << 10).spawn(job).unwrap().join().unwrap();
}

#[test]
fn value_is_frozen_and_thawed_up_to_the_limit_of_depth() {
    on_a_small_stack(|| {
        assert_eq!(depot::round_trip(&frozen::freeze(&nested(128)).unwrap()), Ok(nested(128)));
        let error = frozen::freeze(&nested(129)).unwrap_err();
        assert_eq!(error.to_string(), "the value is nested more than 128 deep");
    });
}

#[test]
fn enum_with_many_variants_fits_a_default_stack_at_the_limit_of_depth() {
    macro_rules! syntax {
        ($($variant:ident)*) => {
            #[derive(Data)]
            enum Syntax {
                Leaf,
                $($variant(Option<String>, Vec<Self>, Option<Box<Self>>, (u8, bool, char))),*
            }
        };
    }
    syntax!(A B C D E F G H I J K L M N O P Q R S T U V W X Y Z);
    let wrap = |inner, _| Syntax::Z(None, vec![inner], None, (0, true, 'a'));
    let thread = std::thread::Builder::new().stack_size(2 << 20).spawn(move || {
        let bytes = frozen::freeze(&(1..128).fold(Syntax::Leaf, wrap)).unwrap();
        assert_eq!(*frozen::freeze(&frozen::thaw::<Syntax>(&bytes).unwrap()).unwrap(), *bytes);
    });
    thread.unwrap().join().unwrap();
}

#[test]
fn large_elements_count_as_several_levels() {
    #[derive(Data)]
    struct Page<const N: usize>([u8; N], Option<Box<Self>>);
    fn check<const N: usize>(deepest: usize) {
        let wrap = |inner, _| Page([1; N], Some(Box::new(inner)));
        let chain = |depth| (1..depth).fold(Page([1; N], None), wrap);
        assert_eq!(frozen::freeze(&chain(deepest + 1)).unwrap_err(), Error::TooDeep);
        let mut bytes = frozen::freeze(&chain(deepest)).unwrap().to_vec();
        assert!(frozen::thaw::<Page<N>>(&Bytes::from(&*bytes)).is_ok());

        // The last page gains another.
        let (end, size) = (bytes.len(), size_of::<FrozenPage<N>>());
        bytes[end - 12..].copy_from_slice([1, 8, 1].map(u32::to_le_bytes).as_flattened());
        bytes.resize(end + size, 0);
        bytes[12..16].copy_from_slice(&((end + size) as u32).to_le_bytes());
        assert_eq!(frozen::thaw::<Page<N>>(&Bytes::from(&*bytes)).err(), Some(Error::TooDeep));
    }
    on_a_small_stack(|| {
        check::<240>(128);
        check::<244>(64);
        check::<8192>(4);
    });
}

#[test]
fn segment_that_is_too_deep_or_holds_itself_is_refused() {
    #[derive(Debug, Data)]
    struct Chain(Vec<Chain>);
    fn segment(lists: &[[i32; 2]]) -> Bytes {
        let mut bytes = frozen::freeze(&Chain(Vec::new())).unwrap()[..52].to_vec();
        bytes.extend(lists.as_flattened().iter().flat_map(|word| word.to_le_bytes()));
        let length = bytes.len() as u32;
        bytes[12..16].copy_from_slice(&length.to_le_bytes());
        Bytes::from(&*bytes)
    }
    on_a_small_stack(|| {
        let chain = |depth: usize| segment(&[vec![[8, 1]; depth - 1], vec![[8, 0]]].concat());
        assert!(frozen::thaw::<Chain>(&chain(128)).is_ok());
        for depth in [129, 200_000] {
            assert_eq!(frozen::thaw::<Chain>(&chain(depth)).unwrap_err(), Error::TooDeep);
        }
        let cycle = segment(&[[8, 1], [0, 1], [0, 0]]);
        assert_error!(frozen::thaw::<Chain>(&cycle).unwrap_err(), BadList { at: 60 });
        let shared = segment(&[[8, 2], [16, 1], [8, 1], [8, 0], [0, 0]]);
        assert_error!(frozen::thaw::<Chain>(&shared).unwrap_err(), BadList { at: 68 });
    });
}

#[test]
fn value_of_two_gibibytes_is_refused_before_anything_is_allocated() {
    // These pages are never touched.
    let value = vec![0_u8; 1 << 31];
    let count =
        allocations::during(|| assert_eq!(frozen::freeze(&value).unwrap_err(), Error::TooLarge));
    assert_eq!(count, 0);
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1000,
        rng_seed: RngSeed::Fixed(6),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_value_thaws_as_it_was(choices: Vec<u8>) {
        let value = Choices(&choices).value(8);
        prop_assert_eq!(depot::round_trip(&frozen::freeze(&value).unwrap()), Ok(value));
    }

    #[test]
    fn frozen_maps_agree_with_their_owners(choices: Vec<u8>, others: Vec<u8>) {
        let [owned, other] = [choices, others].map(|choices| Choices(&choices).parcel());
        let bytes = frozen::freeze(&owned).unwrap();
        let view = frozen::view::<Parcel>(&bytes).unwrap();
        for key in owned.stock.keys().chain(other.stock.keys()) {
            prop_assert_eq!(view.stock.get(key).map(Data::thaw), owned.stock.get(key).copied());
        }
        for key in owned.grid.keys().chain(other.grid.keys()) {
            prop_assert_eq!(view.grid.get(key).map(Data::thaw), owned.grid.get(key).cloned());
        }
        let sorted = BTreeSet::from_iter(owned.stock.into_keys());
        prop_assert!(view.stock.keys().map(Place::thaw).eq(sorted));
    }

    #[test]
    fn damaged_segment_is_refused_or_can_be_read(
        choices: Vec<u8>,
        damage in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..4),
    ) {
        let whole = [frozen::freeze(&depot::sample()).unwrap(), Choices(&choices).fleet()];
        let [mut value, mut fleet] = whole.clone();
        for (at, byte) in damage {
            *at.get_mut(&mut value) = byte;
            *at.get_mut(&mut fleet) = byte;
        }
        prop_assert!(depot::round_trip(&value).is_ok() || *value != *whole[0]);
        prop_assert!(depot::inspect(&fleet).is_ok() || *fleet != *whole[1]);
    }
}
