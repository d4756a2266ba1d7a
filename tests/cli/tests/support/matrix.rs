//! One program, linked in many ways. Each report must agree with that of the plain build, or say
//! what it cannot know.

use std::path::Path;

use serde_json::{Value, json};
use xtask::paths::Scratch;
use xtask::{Compiler, Fixture, Run, fixture_path};

use super::{binutils, items, json};

/// Checks `linker` with and without the C++ library linked in, at a fixed address and not, and each
/// of those stripped. Returns how many slots and functions were seen to share their code.
pub fn compare(compiler: Compiler, linker: &[&str]) -> usize {
    let program = Fixture::program("linked").source(fixture_path!("linked.cc")).compiler(compiler);
    let program = program.flags(["-O1", "-ffunction-sections"]);
    let plain = Reports::of(&program.build());
    assert_eq!(plain.classes().count(), 8);
    let mut shared = 0;
    for way in [&[][..], &["-no-pie"], &["-static-libstdc++"], &["-static-libstdc++", "-no-pie"]] {
        let context = format!("{compiler:?} {linker:?} {way:?}");
        let file = program.clone().link_args(linker).link_args(way).build();
        Run::new(&file).stdout();
        let named = Reports::of(&file);
        shared += named.agree_with(&plain, &context);

        let scratch = Scratch::new("matrix");
        let copy = scratch.copy(&file, "stripped");
        binutils("strip", &[], &copy);
        Reports::of(&copy).agree_with_unstripped(&named, &context);

        let debug_file = scratch.copy(&file, "names.debug");
        binutils("objcopy", &["--only-keep-debug"], &debug_file);
        binutils("objcopy", &[&format!("--add-gnu-debuglink={}", debug_file.display())], &copy);
        let linked = Reports::of(&copy);
        assert!(linked.vtables == named.vtables && linked.eh == named.eh, "{context}");
        assert_eq!(linked.tls["variables"], named.tls["variables"], "{context}");
    }
    shared
}

struct Reports {
    vtables: Value,
    eh: Value,
    tls: Value,
}

fn is_ours(item: &&Value) -> bool {
    item["name"].as_str().is_some_and(|name| name.starts_with("app::"))
}

fn column<'a>(list: impl IntoIterator<Item = &'a Value>, key: &str) -> Vec<&'a Value> {
    list.into_iter().map(|item| &item[key]).collect()
}

/// The types that a function catches, wherever its call sites are.
fn caught(function: &Value) -> Vec<&Value> {
    column(items(&function["call_sites"]).iter().flat_map(|site| items(&site["actions"])), "type")
}

/// The pairs of slots in two reports of a class. An inferred table may lack empty slots at its end.
fn slots<'a>(class: &'a Value, other: &'a Value, context: &str) -> Vec<(&'a Value, &'a Value)> {
    let [tables, others] = [class, other].map(|it| items(&it["tables"]));
    assert_eq!(column(tables, "offset"), column(others, "offset"), "{context}: {class}");
    let pair = |(table, other): (&'a Value, &'a Value)| {
        let [found, wanted] = [table, other].map(|it| items(&it["slots"]));
        let lacking = wanted.get(found.len()..).unwrap_or_else(|| panic!("{context}: {class}"));
        let is_excused = |slot: &Value| class["inferred"] == true && slot["address"].is_null();
        assert!(lacking.iter().all(is_excused), "{context}: {class}");
        found.iter().zip(wanted)
    };
    tables.iter().zip(others).flat_map(pair).collect()
}

impl Reports {
    fn of(file: &Path) -> Self {
        let (vtables, tls) = (json("vtables", file, &[]), json("tls", file, &[]));
        let mut eh = json("eh", file, &["--all"]);
        // Other tests compare the rules with readelf's.
        for function in eh["functions"].as_array_mut().unwrap() {
            function["rules"].take();
        }
        assert_eq!(json("deps", file, &[])["missing_symbols"], json!([]));
        Self { vtables, eh, tls }
    }

    fn classes(&self) -> impl Iterator<Item = &Value> {
        items(&self.vtables["classes"]).iter().filter(is_ours)
    }

    fn agree_with(&self, plain: &Self, context: &str) -> usize {
        let mut shared = 0;
        assert_eq!(column(self.classes(), "name"), column(plain.classes(), "name"), "{context}");
        for (class, plain) in self.classes().zip(plain.classes()) {
            // With the C++ library linked in, the bases of its classes are known too.
            let bases = |class: &Value| {
                let known = items(&class["bases"]).iter().filter(|b| b["depth"] == 1 || is_ours(b));
                Vec::from_iter(known.map(|it| json!([it["name"], it["offset"], it["virtual"]])))
            };
            assert_eq!(bases(class), bases(plain), "{context}");
            for (slot, plain) in slots(class, plain, context) {
                let is_shared = slot["name"].is_null() && !items(&slot["shared_by"]).is_empty();
                shared += usize::from(is_shared);
                assert_eq!(slot["pure"], plain["pure"], "{context}: {class}");
                let agrees = slot["name"] == plain["name"] || slot["pure"] == true;
                assert!(agrees || is_shared, "{context}: {slot} for {plain}");
            }
        }
        let function = |reports: &Self, name: &str| {
            let mut all = items(&reports.eh["functions"]).iter();
            let found =
                all.find(|it| it["name"] == name || items(&it["aliases"]).contains(&json!(name)));
            found.unwrap_or_else(|| panic!("{context}: no {name}")).clone()
        };
        let [found, wanted] = [self, plain].map(|it| function(it, "app::recover()"));
        assert_eq!(caught(&found), caught(&wanted), "{context}");
        assert!(caught(&found).contains(&&json!("app::Failure")));
        shared += items(&function(self, "app::first_twin(int)")["aliases"]).len();

        let variables = |reports: &Self| {
            let ours = items(&reports.tls["variables"]).iter().filter(is_ours);
            Vec::from_iter(ours.map(|it| json!([it["name"], it["size"]])))
        };
        assert_eq!((variables(self), variables(self).len()), (variables(plain), 2), "{context}");
        shared
    }

    fn agree_with_unstripped(&self, named: &Self, context: &str) {
        assert!(self.vtables["stripped"] == true && named.vtables["stripped"] == false);
        assert_eq!(column(self.classes(), "name"), column(named.classes(), "name"), "{context}");
        for class in items(&self.vtables["classes"]) {
            let mut all = items(&named.vtables["classes"]).iter();
            // Classes in anonymous namespaces may have the same name.
            match all.find(|it| it["tables"][0]["address"] == class["tables"][0]["address"]) {
                _ if class["maybe_construction"] == true => assert!(!is_ours(&class), "{context}"),
                None => panic!("{context}: there is no {class}"),
                Some(named) => {
                    assert_eq!(class["bases"], named["bases"], "{context}");
                    assert_eq!(class["mangled"], named["mangled"], "{context}");
                    for (slot, named) in slots(class, named, context) {
                        assert_eq!(slot["address"], named["address"], "{context}: {class}");
                        assert!(slot["name"].is_null() || slot["name"] == named["name"], "{slot}");
                    }
                }
            }
        }
        let [found, wanted] = [self, named].map(|it| items(&it.eh["functions"]));
        assert!(column(found, "call_sites") == column(wanted, "call_sites"), "{context}");
        assert_eq!(self.tls["static_size"], named.tls["static_size"], "{context}");
        assert!(self.tls["stripped"] == true && named.tls["stripped"] == false);
    }
}
