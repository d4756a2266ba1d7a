//! Boots `examples/hobby-os` in QEMU, once for each program.

mod support;

use std::fs;
use std::path::Path;
use std::sync::LazyLock;

use crate::support::cases::{demo_files, demo_output};
use crate::support::hobby_os::HOBBY_OS;
use crate::support::{Ended, Linking, System, code_size, example};
use xtask::{Run, fixture_path, paths, tool};

crate::support::cases::test_every_case!([&*HOBBY_OS]);

#[test]
fn demo_runs_and_shows_its_serial_output() {
    let os = &*HOBBY_OS;
    let (demo, [plugin, forged]) = demo_files(&os);
    let libraries = [&os.userland().libraries()[..], &[&plugin, &forged]].concat();
    let serial = os.boot(&demo, &[], &libraries);
    print!("{serial}");
    assert_eq!(serial, demo_output() + "kernel: exit status 0\n");
}

#[test]
fn platform_passes_the_kit() {
    let os = &*HOBBY_OS;
    let Ended { output, status } = os.run(&os.checks(), &[], &[]);
    print!("{output}");
    assert!(status == 0 && output.ends_with("14 passed, 0 failed, 4 skipped\n"));
}

#[test]
fn commands_of_the_porting_guide_catch_an_exception() {
    tool::require("qemu-system-x86_64", "qemu-system-x86");
    // Cargo then has nothing left to build, and does not replace files that other tests are reading.
    LazyLock::force(&HOBBY_OS);
    let guide = fs::read_to_string(paths::root().join("docs/porting.md")).unwrap();
    let blocks = |kind| guide.split("```").filter_map(move |block| block.strip_prefix(kind));
    let script: String = blocks("sh\n").collect();
    let shell = Run::host("sh").args(["-ec", &script]).env("CARGO_ENCODED_RUSTFLAGS", "");
    let output = shell.dir(paths::root()).stdout();
    assert!(blocks("text\n").all(|shown| output.contains(shown)), "{output}");
    assert_eq!(output.matches("\ncaught 42\n").count(), 2, "{output}");
}

#[test]
fn rust_in_the_porting_guide_is_the_examples() {
    let guide = fs::read_to_string(paths::root().join("docs/porting.md")).unwrap();
    let crates = ["checks", "glue/ld", "glue/static", "glue/cxxabi", "panics", "unikernel"];
    let sources = crates.map(|name| fs::read_to_string(example(name).join("src/lib.rs")).unwrap());
    let blocks = guide.split("```").filter_map(|block| block.strip_prefix("rust\n"));
    let lines: Vec<_> = blocks.flat_map(str::lines).collect();
    assert!(!lines.is_empty());
    for line in lines {
        assert!(sources.iter().any(|source| source.contains(line)), "{line}");
    }
}

#[test]
fn warm_throw_takes_the_unwinders_shortcuts() {
    let os = &*HOBBY_OS;
    let program = os
        .userland()
        .program("shortcuts", Linking::Dynamic)
        .source(fixture_path!("shortcuts.cpp"))
        // Otherwise the throw moves to a cold part of its function, which has another table.
        .flag("-fno-reorder-blocks-and-partition")
        .build();
    assert_eq!(os.run(&program, &[], &[]), Ended { output: "caught 60\n".to_owned(), status: 0 });
    let cold = os.run(&program, &["cold"], &[]).output;
    assert!(cold.starts_with("cannot read an exception table"), "{cold}");
}

#[test]
fn programs_run_in_ring_3() {
    let os = &*HOBBY_OS;
    let program =
        os.userland().program("ring", Linking::Static).source(fixture_path!("ring.c")).build();
    for (attempt, fault) in [("halt", 13), ("read", 14)] {
        let serial = os.boot(&program, &[attempt], &[]);
        assert!(serial.starts_with(&format!("ring 3\nkernel: fault {fault} at ")), "{serial}");
    }
}

#[test]
fn kernel_names_a_missing_interpreter() {
    let os = &*HOBBY_OS;
    let serial = os.boot(&demo_files(&os).0, &[], &[]);
    assert!(serial.ends_with(": /lib/ld.so is not in the archive\n"), "{serial}");
}

#[test]
fn loader_fits_its_budget() {
    let size = code_size(&(&*HOBBY_OS).userland().ld);
    assert!(size <= 128 << 10, "ld.so has {size} bytes of code");
}

#[test]
fn unwinder_and_cxx_runtime_fit_their_budget() {
    let size = code_size(&(&*HOBBY_OS).userland().cxx);
    assert!(size <= 112 << 10, "libcxxabi.so has {size} bytes of code");
}

#[test]
fn glue_is_under_100_lines() {
    fn lines(path: &Path) -> usize {
        match fs::read_dir(path) {
            Ok(folder) => folder.map(|entry| lines(&entry.unwrap().path())).sum(),
            Err(_) if path.ends_with("Cargo.toml") => 0,
            Err(_) => fs::read_to_string(path).unwrap().lines().count(),
        }
    }
    let lines = lines(&example("glue"));
    assert!((50..100).contains(&lines), "the glue has {lines} lines");
}
