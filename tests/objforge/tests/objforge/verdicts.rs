//! A verdict on each slot, in libraries that name only some of them.

use std::path::Path;

use underpin_objforge::cxx::{self, Interface};
use underpin_objforge::rtti::{Elf, Library};
use xtask::{Fixture, fixture_path, paths};

/// Each slot's verdict, and whether `check` shows a difference. That is `None` if it passes.
fn verdicts_in<I: Interface + ?Sized>(file: &Path, class: &str) -> (Vec<String>, Option<bool>) {
    let bytes = paths::read(file);
    let library = Library::new(Elf::parse(&bytes).unwrap()).unwrap().indexed();
    let class = library.class(class).unwrap().unwrap();
    let slots = class.check_slots::<I>().unwrap().map(|slot| slot.to_string());
    (slots.collect(), class.check::<I>().err().map(|error| error.is_difference()))
}

/// The same for a trait with this body, against a class of `partly_named.cc`.
macro_rules! verdicts {
    ($class:literal $body:tt) => {{
        #[cxx::interface($class)]
        trait Declared $body
        let library = Fixture::library("libpartly.so").source(fixture_path!("partly_named.cc"));
        verdicts_in::<dyn Declared>(&library.flags(["-w", "-s", "-Wl,-Bsymbolic"]).build(), $class)
    }};
}

#[test]
fn unnamed_slot_hides_no_other() {
    let (right, is_difference) = verdicts!("Partly" {
        fn hidden(&self); fn pure(&self); fn first(&self); fn second(&self);
    });
    let expected = [
        "slot 0 of 6Partly, hidden: cannot be told: it has no symbol",
        "slot 1 of 6Partly, pure: cannot be told: it is pure, deleted or empty",
        "slot 2 of 6Partly, first: agrees",
        "slot 3 of 6Partly, second: agrees",
    ];
    assert_eq!((right, is_difference), (expected.map(String::from).into(), Some(false)));

    let (swapped, is_difference) = verdicts!("Partly" {
        fn hidden(&self); fn pure(&self); fn second(&self); fn first(&self);
    });
    assert_eq!(swapped[2], "slot 2 of 6Partly, second: differs: it holds _ZN6Partly5firstEv");
    assert_eq!(swapped[3], "slot 3 of 6Partly, first: differs: it holds _ZN6Partly6secondEv");
    assert_eq!(is_difference, Some(true));
}

#[test]
fn slot_that_only_one_side_has_differs() {
    let (short, is_difference) = verdicts!("Partly" {
        fn hidden(&self); fn pure(&self); fn first(&self);
    });
    assert_eq!(short[3], "slot 3 of 6Partly, not declared: differs: it holds _ZN6Partly6secondEv");
    assert_eq!(is_difference, Some(true));

    let (long, is_difference) = verdicts!("Partly" {
        fn hidden(&self); fn pure(&self); fn first(&self); fn second(&self); fn third(&self);
    });
    assert_eq!(long[4], "slot 4 of 6Partly, third: differs: the class has 4 slots");
    assert_eq!(is_difference, Some(true));
}

#[test]
fn folded_functions_neither_agree_nor_differ() {
    let (slots, is_difference) = verdicts!("Folded" {
        fn left(&self); fn right(&self); fn lost(&self);
    });
    assert!(
        slots[..2].iter().all(|it| it.ends_with("another slot holds the same code")),
        "{slots:?}"
    );
    assert!(slots[2].ends_with("and only that is named"), "{slots:?}");
    assert_eq!(is_difference, Some(false));
}

#[test]
fn empty_slots_after_an_inferred_vtable_are_no_difference() {
    let (slots, is_difference) = verdicts!("Abstract" { fn pure(&self); fn drop(&mut self); });
    assert!(slots.iter().all(|it| it.ends_with("it is pure, deleted or empty")), "{slots:?}");
    assert_eq!((slots.len(), is_difference), (3, Some(false)));
}

#[test]
fn every_table_of_a_class_gets_verdicts() {
    let file = crate::rtti::library(&[]);
    let (slots, failure) = verdicts_in::<dyn crate::existing::File>(&file, "File");
    assert!(failure.is_none() && slots.iter().all(|it| it.ends_with(": agrees")), "{slots:?}");
    let count = |class| slots.iter().filter(|it| it.contains(class)).count();
    assert_eq!([count("of 4File"), count("of 6Writer")], [5, 4]);
}

#[test]
fn symbol_of_an_overload_also_names_what_overrides_it() {
    macro_rules! in_order {
        ($($method:ident $symbol:literal)*) => {{
            #[cxx::interface("xml::Visitor")]
            trait Visitor { $(#[cxx(symbol = $symbol)] fn $method(&self);)* }
            let library = Fixture::library("liboverloads.so").source(fixture_path!("overloads.cc"));
            verdicts_in::<dyn Visitor>(&library.build(), "Printer")
        }};
    }
    let (right, is_difference) = in_order! {
        text "_ZN3xml7Visitor5visitERKNS_4TextE"
        comment "_ZN3xml7Visitor5visitERKNS_7CommentE"
        constant "_ZNK3xml7Visitor5visitERKNS_7CommentE"
        twice "_ZN3xml7Visitor5visitERKNS_4TextES3_"
        counted "_ZN3xml7Visitor5visitERKNS_4TextEi"
    };
    assert!(
        right.iter().all(|slot| slot.ends_with("agrees")) && is_difference.is_none(),
        "{right:?}"
    );

    let (rotated, is_difference) = in_order! {
        comment "_ZN3xml7Visitor5visitERKNS_7CommentE"
        constant "_ZNK3xml7Visitor5visitERKNS_7CommentE"
        text "_ZN3xml7Visitor5visitERKNS_4TextE"
        counted "_ZN3xml7Visitor5visitERKNS_4TextEi"
        twice "_ZN3xml7Visitor5visitERKNS_4TextES3_"
    };
    assert!(rotated.iter().all(|slot| slot.contains("differs")), "{rotated:?}");
    assert_eq!((rotated.len(), is_difference), (5, Some(true)));
}
