//! `underpin vtables`, against the offsets that compiled code really uses.

use crate::support::{
    assert_classes_of_fixture, bare_library, binutils, items, json, matrix, underpin,
};
use serde_json::Value;
use xtask::{Compiler, Fixture, Run, Target, fixture_path};

#[test]
fn bases_and_slots_are_named_in_both_classes_of_file() {
    for flags in [&["-m64"][..], &["-m32"], &["-s"]] {
        assert_classes_of_fixture(&bare_library("classes.cc", flags).build());
    }
}

#[test]
fn offsets_are_those_of_a_real_object_even_with_no_symbols() {
    for flags in [&["-pie"][..], &["-s"], &["-no-pie", "-fno-pie"]] {
        let program = Fixture::program("classes").source(fixture_path!("classes.cc"));
        let program = program.flag("-DPROGRAM").flags(flags).build();
        let square = &json("vtables", &program, &["Square"])["classes"][0];
        let offsets = |list: &Value| {
            let offsets: Vec<_> =
                items(list).iter().map(|item| item["offset"].to_string()).collect();
            offsets.join(" ") + "\n"
        };
        let real = Run::new(&program).stdout();
        assert_eq!([offsets(&square["bases"]), offsets(&square["tables"])], [real.clone(), real]);
        assert_eq!(square["inferred"], flags == ["-s"]);
    }
}

#[test]
fn every_vtable_that_libstdcxx_exports_is_listed() {
    let file = Target::CURRENT.system_library("libstdc++.so.6");
    let exported = binutils("nm", &["-D", "--defined-only"], &file).matches(" _ZTV").count();
    let report = json("vtables", &file, &[]);
    let named = items(&report["classes"]).iter().filter(|class| class["inferred"] == false);
    assert_eq!(named.count(), exported);

    let text = underpin(&["vtables"]).arg(&file).arg("bad_alloc").stdout();
    assert!(
        text.contains("0  std::exception") && text.contains("std::bad_alloc::what() const"),
        "{text}"
    );
    let outcome = underpin(&["vtables"]).arg(&file).arg("Absent").outcome();
    assert!(outcome.stderr.contains("no class called Absent"), "{outcome:?}");
}

#[test]
fn stripped_and_static_builds_agree_with_the_plain_one() {
    assert_eq!(matrix::compare(Compiler::Gcc, &["-fuse-ld=bfd"]), 0);
}

#[test]
fn slot_is_not_named_after_another_function_at_its_address() {
    let source = r#"
        struct Own { virtual int named(); virtual int first(); virtual int second(); };
        int Own::named() { return 1; }
        int Own::first() { return 2; }
        int Own::second() __attribute__((alias("_ZN3Own5firstEv")));
        extern "C" int other(Own *) __attribute__((alias("_ZN3Own5namedEv")));"#;
    let library = Fixture::library("libsame.so").generated("same.cc", source);
    let file = library.flags(["-w", "-fvisibility=hidden"]).build();
    let slots = &json("vtables", &file, &["Own"])["classes"][0]["tables"][0]["slots"];
    assert_eq!(slots[0]["name"], "Own::named()");
    for slot in &items(slots)[1..] {
        assert_eq!(slot["name"], Value::Null);
        assert_eq!(items(&slot["shared_by"]), ["Own::first()", "Own::second()"]);
    }
    let function = &json("eh", &file, &["Own::second"])["functions"][0];
    assert!(function["name"] == "Own::second()" && items(&function["aliases"]) == ["Own::first()"]);
}

#[test]
fn destructor_that_is_also_its_bases_keeps_its_own_name() {
    let source = r#"
        struct Base { virtual ~Base(); };
        struct Derived : Base { ~Derived() override; };
        Derived::~Derived() {}
        extern "C" void _ZN4BaseD2Ev(Base *) __attribute__((alias("_ZN7DerivedD2Ev")));"#;
    let library = Fixture::library("libsame.so").generated("same.cc", source);
    let file = library.flags(["-w", "-fno-rtti", "-Wl,-Bsymbolic"]).build();
    let slot = &json("vtables", &file, &["Derived"])["classes"][0]["tables"][0]["slots"][0];
    assert_eq!(slot["name"], "Derived::~Derived()");
}
