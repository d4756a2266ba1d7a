//! `underpin deps`, against the system's loader.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use crate::support::{files_in_list, files_in_report, items, json, underpin, whose_runtime};
use serde_json::{Value, json};
use xtask::paths::Scratch;
use xtask::{Fixture, Run, Target, dist, fixture_path};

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

/// Compares with the list that the program's own interpreter prints, and returns that.
#[track_caller]
fn assert_files_are_those_loaded(program: &Path, preload: &Path) -> String {
    let list = Run::host(program).env("LD_TRACE_LOADED_OBJECTS", "1");
    let list = list.env("LD_PRELOAD", preload).stdout();
    let report = underpin(&["deps", "--json"]).arg(program).env("LD_PRELOAD", preload).stdout();
    assert_eq!(files_in_report(&report), files_in_list(&list));
    list
}

#[test]
fn files_are_those_that_glibc_loads() {
    let scratch = Scratch::new("deps");
    for program in [whose_runtime(), application(&scratch, "--disable-new-dtags"), "/bin/ls".into()]
    {
        assert_files_are_those_loaded(&program, "".as_ref());
        assert!(underpin(&["deps"]).arg(&program).stdout().contains("libc.so.6 => /"));
    }
}

#[test]
fn files_are_those_that_our_interpreter_loads() {
    let scratch = Scratch::new("our-interpreter");
    let linked = scratch.join("ld-underpin.so");
    symlink(dist::interpreter(), &linked).unwrap();
    let alone = scratch.copy(dist::interpreter(), "alone/ld-underpin.so");
    let ours = dist::libgcc_s().canonicalize().unwrap();
    for (interpreter, has_unwinder) in
        [(dist::interpreter(), true), (&linked, true), (&alone, false)]
    {
        let program = Fixture::program("whose").source(fixture_path!("whose_runtime.cc"));
        let program = program.link_arg(format!("-Wl,--dynamic-linker={}", interpreter.display()));
        let list = assert_files_are_those_loaded(&program.build(), "".as_ref());
        assert_eq!(files_in_list(&list).contains(&ours), has_unwinder, "{list}");
    }
}

#[test]
fn preloaded_library_comes_first() {
    let preload = library("libfirst.so", "thread_local int first = 1;").build();
    let list = assert_files_are_those_loaded(&whose_runtime(), &preload);
    assert!(list.contains("libfirst.so"), "{list}");
    let tls = underpin(&["tls", "--json"]).arg(whose_runtime()).env("LD_PRELOAD", &preload);
    let report: Value = serde_json::from_str(&tls.stdout()).unwrap();
    assert_eq!(report["modules"][0]["name"], "libfirst.so");
}

#[test]
fn another_glibc_is_said_to_have_folders_of_its_own() {
    let scratch = Scratch::new("another-glibc");
    let system = Target::CURRENT.system_library("ld-linux-x86-64.so.2");
    let (copy, link) = (scratch.copy(&system, "copy.so"), scratch.join("link.so"));
    symlink(system, &link).unwrap();
    for (interpreter, is_another) in [(copy, true), (link, false)] {
        let program = Fixture::program("moved").generated("moved.cc", "int main() {}");
        let program = program.link_arg(format!("-Wl,--dynamic-linker={}", interpreter.display()));
        assert_files_are_those_loaded(&program.build(), "".as_ref());
        let warning = underpin(&["deps"]).arg(program.build()).outcome().stderr;
        assert_eq!(warning.contains("system directories of its own"), is_another, "{warning}");
    }
}

#[test]
fn damaged_library_is_told_from_a_missing_one() {
    let scratch = Scratch::new("damaged-library");
    let (app, leaf) =
        (application(&scratch, "--disable-new-dtags"), scratch.join("lib/libleaf.so"));
    let good = fs::read(&leaf).unwrap();
    let told = |is_damaged: bool, in_deps: &str, in_tls: &str| {
        assert!(!Run::new(&app).outcome().status.success());
        let outcome = underpin(&["deps"]).arg(&app).outcome();
        let summary = if is_damaged { "cannot load 1 library" } else { "missing 1 library" };
        assert!(
            outcome.stdout.contains(in_deps) && outcome.stderr.contains(summary),
            "{outcome:?}"
        );
        assert_eq!(need(&json("deps", &app, &[]), "libleaf.so")["damaged"], is_damaged);
        let warnings = json("tls", &app, &[])["warnings"].to_string();
        assert!(warnings.contains(in_tls), "{warnings}");
    };
    let program = fs::read(whose_runtime()).unwrap();
    for (bytes, why) in
        [(&good[..999], "truncated"), (b"", "is empty"), (&program, "a program, not")]
    {
        scratch.write("lib/libleaf.so", bytes);
        told(true, why, why);
    }
    fs::remove_file(&leaf).unwrap();
    told(false, "not found", "libleaf.so is missing");
    symlink("absent", &leaf).unwrap();
    told(false, "a link to nothing", "libleaf.so is missing");
    fs::remove_file(&leaf).unwrap();
    fs::create_dir(&leaf).unwrap();
    told(true, "not a regular file", "not a regular file");
}

#[test]
fn damaged_interpreter_is_named() {
    let scratch = Scratch::new("damaged-interpreter");
    let interpreter = scratch.write("ld.so", &fs::read(dist::interpreter()).unwrap()[..999]);
    let program = Fixture::program("orphan").generated("orphan.cc", "int main() {}");
    let program = program.link_arg(format!("-Wl,--dynamic-linker={}", interpreter.display()));
    let outcome = underpin(&["deps"]).arg(program.build()).outcome();
    assert!(outcome.stdout.contains("ld.so: truncated"), "{outcome:?}");
    assert!(outcome.stderr.ends_with("cannot load 1 interpreter\n"), "{outcome:?}");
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
