//! `underpin deps`, against the system's loader.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use crate::support::{items, json, underpin, whose_runtime};
use serde_json::{Value, json};
use xtask::paths::Scratch;
use xtask::{Fixture, Run};

fn library(name: &str, source: &str) -> Fixture {
    Fixture::library(name).generated("library.cc", source).link_arg(format!("-Wl,-soname,{name}"))
}

fn link_with(fixture: Fixture, library: &Path) -> Fixture {
    fixture.link_arg("-Wl,--no-as-needed").link_arg(library).link_arg("-Wl,--as-needed")
}

/// `bin/app` needs `lib/libtop.so`, which needs `lib/libleaf.so` but names no folder for it.
fn application(scratch: &Scratch, tags: &str) -> PathBuf {
    let leaf =
        library("libleaf.so", "int leaf(int) { return 0; }").link_arg("-Wl,--default-symver");
    let leaf = leaf.build();
    let top = library("libtop.so", "int leaf(int); int top() { return leaf(1); }");
    let top = link_with(top, &leaf).build();
    let app =
        Fixture::program("app").generated("app.cc", "int top(); int main() { return top(); }");
    let flags = format!("-Wl,{tags},-rpath,$ORIGIN/../lib,--allow-shlib-undefined");
    scratch.copy(leaf, "lib/libleaf.so");
    scratch.copy(&top, "lib/libtop.so");
    scratch.copy(link_with(app, &top).link_arg(flags).build(), "bin/app")
}

fn need<'a>(report: &'a Value, name: &str) -> &'a Value {
    let mut needs = items(&report["modules"]).iter().flat_map(|module| items(&module["needs"]));
    needs.find(|need| need["name"] == name).unwrap()
}

#[test]
fn files_are_those_that_glibc_loads() {
    let scratch = Scratch::new("deps");
    for program in [whose_runtime(), application(&scratch, "--disable-new-dtags"), "/bin/ls".into()]
    {
        let listed = Run::host(&program).env("LD_TRACE_LOADED_OBJECTS", "1").stdout();
        let real = |path: &str| fs::canonicalize(path).unwrap();
        let expected = listed.lines().filter_map(|line| line.find('/').map(|at| &line[at..]));
        let expected: BTreeSet<_> =
            expected.map(|rest| real(rest.rsplit_once(" (").unwrap().0)).collect();
        let report = json("deps", &program, &[]);
        let found =
            items(&report["modules"])[1..].iter().map(|m| real(m["path"].as_str().unwrap()));
        assert_eq!(found.collect::<BTreeSet<_>>(), expected);
        assert!(underpin(&["deps"]).arg(&program).stdout().contains("libc.so.6 => /"));
    }
}

#[test]
fn each_choice_has_its_reason() {
    let scratch = Scratch::new("reasons");
    let report = json("deps", &application(&scratch, "--disable-new-dtags"), &[]);
    let reasons =
        ["libtop.so", "libleaf.so", "libc.so.6"].map(|name| &need(&report, name)["reason"]);
    assert_eq!(reasons, ["RPATH", "inherited RPATH", "ld.so.cache"]);

    // A RUNPATH is not inherited, so now the leaf is found only through the environment.
    let app = application(&scratch, "--enable-new-dtags");
    let outcome = underpin(&["deps"]).arg(&app).outcome();
    assert_eq!(Run::new(&app).outcome().status.code(), Some(127));
    assert_eq!(outcome.status.code(), Some(1));
    for part in
        ["(RUNPATH)", "libleaf.so => not found", "tried /usr/lib/libleaf.so (system directory)"]
    {
        assert!(outcome.stdout.contains(part), "{outcome:?}");
    }
    let text = underpin(&["deps"]).arg(&app).env("LD_LIBRARY_PATH", scratch.join("lib")).stdout();
    assert!(text.contains("libleaf.so (LD_LIBRARY_PATH)"), "{text}");
}

#[test]
fn missing_symbols_versions_and_damaged_libraries_are_named() {
    let scratch = Scratch::new("missing");
    let app = application(&scratch, "--disable-new-dtags");
    let other =
        library("libother.so", "int leaf(int) { return 0; }").link_arg("-Wl,--default-symver");
    scratch.copy(other.build(), "lib/libleaf.so");
    let report = json("deps", &app, &[]);
    assert_eq!(report["missing_versions"][0]["version"], "libleaf.so");
    let symbol = json!({
        "name": "leaf(int)", "symbol": "_Z4leafi", "version": "libleaf.so", "needed_by": "libtop.so"
    });
    assert_eq!(report["missing_symbols"], json!([symbol]));

    scratch.write("lib/libleaf.so", b"\x7fELF\x02\x01\x01");
    let report = json("deps", &app, &[]);
    assert!(
        need(&report, "libleaf.so")["error"].as_str().unwrap().contains("libleaf.so: truncated")
    );
}

#[test]
fn missing_interpreter_is_named() {
    let program = Fixture::program("orphan").generated("orphan.cc", "int main() {}");
    let program = program.link_arg("-Wl,--dynamic-linker=/absent/ld.so").build();
    let outcome = underpin(&["deps"]).arg(&program).outcome();
    assert!(outcome.stdout.ends_with("missing interpreter /absent/ld.so\n"), "{outcome:?}");
    assert_eq!(outcome.status.code(), Some(1));
}

#[test]
fn file_is_never_run() {
    let scratch = Scratch::new("never-run");
    let source = "#include <stdio.h>\nstatic FILE *mark = fopen(\"ran\", \"w\"); int main() {}";
    let program = Fixture::program("marks").generated("marks.cc", source).build();
    for inspector in ["eh", "tls", "vtables", "deps"] {
        underpin(&[inspector]).arg(&program).dir(&*scratch).stdout();
    }
    assert!(!scratch.join("ran").exists());
    Run::new(&program).dir(&*scratch).stdout();
    assert!(scratch.join("ran").exists());
}
