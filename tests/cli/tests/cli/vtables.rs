//! `underpin vtables`, against the offsets that compiled code really uses.

use crate::support::{assert_classes_of_fixture, bare_library, binutils, items, json, underpin};
use serde_json::Value;
use xtask::{Fixture, Run, Target, fixture_path};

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
