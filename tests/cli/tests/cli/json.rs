//! The fields of `--json` are promised, so the manual's tables and the output must agree.

use std::collections::BTreeSet;

use crate::support::{bare_library, counted, json, stat};
use serde_json::Value;
use xtask::paths::{self, Scratch};
use xtask::{Fixture, fixture_path};

/// Adds `key.field` for each field of each object within `value`, which is held by `key`.
fn collect(key: &str, value: &Value, fields: &mut BTreeSet<String>) {
    for (field, value) in value.as_object().into_iter().flatten() {
        fields.insert(format!("{key}.{field}"));
        collect(field, value, fields);
    }
    value.as_array().into_iter().flatten().for_each(|item| collect(key, item, fields));
}

/// The same from the inspector's section, whose rows are ``| `key` | `field`, `field` ... |``.
fn documented(inspector: &str) -> BTreeSet<String> {
    let manual = String::from_utf8(paths::read(paths::root().join("docs/command.md"))).unwrap();
    let section = manual.split("## `underpin ").find(|it| it.starts_with(inspector)).unwrap();
    let section = section.split_once("| JSON |").unwrap().1.split("\n\n").next().unwrap();
    let quoted =
        |cell: &'_ str| Vec::from_iter(cell.split('`').skip(1).step_by(2).map(String::from));
    let mut fields = BTreeSet::from_iter((inspector != "stat").then(|| ".machine".to_owned()));
    for row in section.lines().filter_map(|line| line.strip_prefix("| ")) {
        let (keys, rest) = row.split_once('|').unwrap();
        let keys = if keys == "The report " { vec![String::new()] } else { quoted(keys) };
        // A string in backquotes is a value, not a field.
        for field in quoted(rest).iter().filter(|field| !field.starts_with('"')) {
            fields.extend(keys.iter().map(|key| format!("{key}.{field}")));
        }
    }
    fields
}

#[track_caller]
fn assert_as_documented(inspector: &str, reports: &[Value]) {
    let mut fields = BTreeSet::new();
    reports.iter().for_each(|report| collect("", report, &mut fields));
    assert_eq!(fields, documented(inspector));
    let top = |report: &Value| Vec::from_iter(report.as_object().unwrap().keys().cloned());
    assert!(reports.iter().all(|report| top(report) == top(&reports[0])), "a field comes and goes");
}

#[test]
fn eh_has_the_documented_fields() {
    let file = bare_library("handlers.cc", &["-std=c++14"]).source(fixture_path!("odd_rules.c"));
    let file = file.build();
    let site = &json("eh", &file, &["foo"])["functions"][0]["call_sites"][0];
    let address = format!("{:#x}", site["from"].as_u64().unwrap());
    assert_as_documented("eh", &[json("eh", &file, &["--all"]), json("eh", &file, &[&address])]);
}

#[test]
fn check_has_the_documented_fields() {
    let program = Fixture::program("p").source(fixture_path!("whose_runtime.cc"));
    let file = program.flag("-static-libgcc").build();
    assert_as_documented("check", &[json("check", &file, &[])]);
}

#[test]
fn stat_has_the_documented_fields() {
    assert_as_documented("stat", &[stat(|run| run.arg(counted().build()).arg("slow")).1]);
}

#[test]
fn tls_has_the_documented_fields() {
    let file = bare_library("thread_locals.c", &[]).build();
    assert_as_documented("tls", &[json("tls", &file, &[])]);
}

#[test]
fn vtables_has_the_documented_fields() {
    let file = bare_library("classes.cc", &[]).build();
    assert_as_documented("vtables", &[json("vtables", &file, &[])]);
}

#[test]
fn deps_has_the_documented_fields() {
    let leaf = |soname| {
        let leaf = Fixture::library(soname).generated("leaf.c", "int leaf(void) { return 0; }");
        leaf.link_arg(format!("-Wl,--default-symver,-soname,{soname}")).build()
    };
    let top = Fixture::library("libtop.so")
        .generated("top.c", "int leaf(void); int top(void) { return leaf(); }");
    let top = top.link_arg("-Wl,--no-as-needed,-rpath,$ORIGIN").link_arg(leaf("libleaf.so"));
    let scratch = Scratch::new("json");
    let top = scratch.copy(top.build(), "libtop.so");
    let without_leaf = json("deps", &top, &[]);
    scratch.copy(leaf("libother.so"), "libleaf.so");
    assert_as_documented("deps", &[without_leaf, json("deps", &top, &[])]);
}
