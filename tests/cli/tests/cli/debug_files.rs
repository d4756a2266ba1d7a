//! The inspectors take a stripped file's names from its separate debug file, and from no other.

use std::fs;
use std::path::{Path, PathBuf};

use crate::support::{bare_library, binutils, underpin};
use xtask::fixture_path;
use xtask::paths::Scratch;

/// A library in which only the full symbol table has names, stripped, and its debug file.
fn split(scratch: &Scratch, name: &str, flags: &[&str]) -> (PathBuf, PathBuf) {
    let library = bare_library("classes.cc", &["-fvisibility=hidden"]).flags(flags);
    let library = library.source(fixture_path!("thread_locals.c")).build();
    let [file, debug] = ["so", "debug"].map(|it| scratch.copy(&library, format!("{name}.{it}")));
    binutils("objcopy", &["--only-keep-debug"], &debug);
    binutils("strip", &[], &file);
    (file, debug)
}

fn link(file: &Path, debug: &Path) {
    binutils("objcopy", &[&format!("--add-gnu-debuglink={}", debug.display())], file);
}

/// Whether the inspectors know the hidden names, and what they warn of. All must agree.
fn has_names(file: &Path, folder: &Path) -> (bool, String) {
    let wanted = [("vtables", "Square::area"), ("tls", "counter"), ("eh", "Counted::retain")];
    let answers = wanted.map(|(inspector, name)| {
        let run = underpin(&[inspector, "--debug-dir"]).arg(folder).arg(file);
        let outcome = run.args((inspector == "eh").then_some("--all")).outcome();
        assert!(outcome.status.success(), "{outcome:?}");
        (outcome.stdout.contains(name), outcome.stderr)
    });
    assert!(answers.iter().all(|answer| *answer == answers[0]), "{answers:?}");
    answers[0].clone()
}

#[test]
fn debug_link_is_followed_to_each_of_its_places() {
    for flags in [&["-Wl,--build-id"][..], &["-Wl,--build-id=none"], &["-m32"]] {
        let scratch = Scratch::new("debug-link");
        let ((file, debug), root) = (split(&scratch, "lib", flags), scratch.join("root"));
        assert_eq!(has_names(&file, &root), (false, String::new()));
        link(&file, &debug);
        let kept = scratch.copy(&debug, "kept");
        let under_root = format!("root{}/lib.debug", scratch.canonicalize().unwrap().display());
        for place in ["lib.debug", ".debug/lib.debug", &under_root] {
            let placed = scratch.copy(&kept, place);
            assert_eq!(has_names(&file, &root), (true, String::new()), "{place}");
            fs::remove_file(placed).unwrap();
            assert_eq!(has_names(&file, &root), (false, String::new()));
        }
    }
}

#[test]
fn debug_file_is_found_by_build_id() {
    let scratch = Scratch::new("build-id");
    let (file, debug) = split(&scratch, "lib", &["-Wl,--build-id=0x0123456789abcdef"]);
    scratch.copy(debug, "root/.build-id/01/23456789abcdef.debug");
    assert_eq!(has_names(&file, &scratch.join("root")), (true, String::new()));
}

#[test]
fn debug_file_of_another_build_or_a_damaged_one_is_ignored_with_a_warning() {
    for id in ["-Wl,--build-id", "-Wl,--build-id=none"] {
        let scratch = Scratch::new("stale");
        let (file, debug) = split(&scratch, "lib", &[id]);
        link(&file, &debug);
        let good = fs::read(&debug).unwrap();
        let other = fs::read(split(&scratch, "other", &[id, "-O0"]).1).unwrap();
        for (bytes, why) in [(&other[..], "it is of another build"), (&good[..999], "truncated")] {
            scratch.write("lib.debug", bytes);
            let (found, warning) = has_names(&file, &scratch);
            assert!(!found && warning.contains(&format!("lib.debug: {why}")), "{warning}");
        }
    }
}
