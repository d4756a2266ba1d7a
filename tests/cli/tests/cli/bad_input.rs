//! What all the inspectors do with odd files, odd names and odd places to write to.

use std::fs::File;
use std::io::Read;
use std::os::fd::{FromRawFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;
use std::ptr;

use crate::support::{assert_classes_of_fixture, assert_handlers_of_fixture};
use crate::support::{bare_library, binutils, items, json, underpin};
use xtask::paths::{self, Scratch};
use xtask::{Fixture, Run, Target, fixture_path};

const INSPECTORS: [&str; 4] = ["eh", "tls", "vtables", "deps"];

/// A library with something for every inspector.
fn everything() -> Vec<u8> {
    let library = bare_library("handlers.cc", &["-std=c++14", "-w", "-Wl,-soname,libsoname.so"]);
    let library =
        library.source(fixture_path!("classes.cc")).source(fixture_path!("thread_locals.c"));
    paths::read(library.build())
}

#[test]
fn other_files_are_refused_with_what_to_pass_instead() {
    let scratch = Scratch::new("other-files");
    let system = |name| Target::CURRENT.system_library(name);
    let debug_file = |name, layout| {
        let copy = scratch.copy(bare_library("classes.cc", &[layout]).build(), name);
        binutils("objcopy", &["--only-keep-debug"], &copy);
        copy
    };
    for (file, advice) in [
        (debug_file("apart", "-Wl,-z,separate-code"), "pass the file that it was split from"),
        (debug_file("joined", "-Wl,-z,noseparate-code"), "pass the file that it was split from"),
        (
            Fixture::object().source(fixture_path!("classes.cc")).build(),
            "pass the result of linking it",
        ),
        (system("libgcc.a"), "pass a program or a shared library linked with it"),
        (system("libc.so"), "pass one of the libraries that it names"),
        (scratch.write("script", "#!/bin/sh\n"), "pass the program on its #! line"),
        (scratch.write("empty", ""), "the file is empty; pass a program"),
        ("/dev/zero".into(), "not an ELF file; pass a program"),
        (scratch.write("cut", &everything()[..2000]), "truncated"),
        (scratch.join("absent"), "No such file"),
        (scratch.to_path_buf(), "Is a directory"),
    ] {
        for inspector in INSPECTORS {
            let outcome = underpin(&[inspector]).arg(&file).outcome();
            let named = outcome.stderr.starts_with(&format!("underpin: {}: ", file.display()));
            assert!(named && outcome.stderr.contains(advice), "{inspector}: {outcome:?}");
            assert_eq!((outcome.status.code(), outcome.stdout.as_str()), (Some(1), ""));
        }
    }
}

#[test]
fn damaged_files_end_in_a_report_or_a_message() {
    let (scratch, good) = (Scratch::new("damaged"), everything());
    let used: Vec<_> = (0..good.len()).filter(|&at| good[at] != 0).collect();
    let mut state = 1_u64;
    let mut random = move || {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (state >> 33) as usize
    };
    let mut refused = 0;
    for round in 0..150 {
        let mut bytes = good.clone();
        (0..12).for_each(|_| bytes[used[random() % used.len()]] = random() as u8);
        let file = scratch.write("damaged.so", bytes);
        for inspector in [&["eh", "--all"][..], &["tls"], &["vtables"], &["deps"]] {
            let outcome = underpin(inspector).arg(&file).outcome();
            let explained =
                outcome.status.code() == Some(1) && outcome.stderr.contains("damaged.so: ");
            assert!(
                outcome.status.success() || explained,
                "round {round}, {inspector:?}: {outcome:?}"
            );
            refused += u32::from(explained && inspector != ["deps"]);
        }
    }
    assert!(refused > 20, "the damage reached the checks only {refused} times");
}

#[test]
fn control_characters_in_names_are_escaped() {
    let (scratch, mut bytes) = (Scratch::new("controls"), everything());
    for name in [b"Square", b"buffer", b"severa", b"_Z3bar"] {
        for at in 0..bytes.len() - 6 {
            if bytes[at..].starts_with(name) {
                bytes[at + 3..at + 6].copy_from_slice("\x1b\u{9b}".as_bytes());
            }
        }
    }
    let file = scratch.write("new\nline.so", bytes);
    for inspector in INSPECTORS {
        let text = underpin(&[inspector]).arg(&file).outcome();
        assert!(text.stdout.contains(r"\x1b\u{9b}"), "{inspector}: {text:?}");
        let data = underpin(&[inspector, "--json"]).arg(&file).outcome();
        let printed = [text.stdout, text.stderr, data.stdout].concat();
        assert!(
            !printed.contains(['\x1b', '\u{9b}']) && !printed.contains("new\nline"),
            "{printed}"
        );
    }
    let variables = &json("tls", &file, &[])["variables"];
    assert!(
        items(variables).iter().any(|variable| variable["name"] == "buf\x1b\u{9b}"),
        "{variables}"
    );
}

#[test]
fn closed_pipe_ends_the_output_quietly() {
    let file = Target::CURRENT.system_library("libstdc++.so.6");
    for disposition in ["--default-signal=PIPE", "--ignore-signal=PIPE"] {
        for inspector in INSPECTORS {
            let run =
                Run::host("env").arg(disposition).arg(xtask::dist::cli()).arg(inspector).arg(&file);
            let (_, writer) = std::io::pipe().unwrap();
            let output = run.command().stdout(writer).output().unwrap();
            let quiet = output.status.success() || output.status.signal() == Some(libc::SIGPIPE);
            assert!(quiet && output.stderr.is_empty(), "{inspector}: {output:?}");
        }
    }
}

#[test]
fn colour_appears_only_on_a_terminal() {
    let run = underpin(&["deps", "/bin/sh"]).env("TERM", "xterm").env("NO_COLOR", "");
    let on_terminal = |run: &Run| {
        let (mut screen, mut terminal) = (0, 0);
        // SAFETY: `openpty` accepts null for its options, and on success gives two new descriptors.
        let (mut screen, terminal) = unsafe {
            assert_eq!(
                libc::openpty(
                    &mut screen,
                    &mut terminal,
                    ptr::null_mut(),
                    ptr::null(),
                    ptr::null()
                ),
                0
            );
            (File::from_raw_fd(screen), OwnedFd::from_raw_fd(terminal))
        };
        let kept_open = terminal.try_clone().unwrap();
        assert!(run.command().stdout(Stdio::from(terminal)).status().unwrap().success());
        let mut first = [0];
        screen.read_exact(&mut first).unwrap();
        drop(kept_open);
        first
    };
    assert_eq!(on_terminal(&run), *b"\x1b");
    assert_eq!(on_terminal(&run.clone().env("NO_COLOR", "1")), *b"/");
    assert!(!run.stdout().contains('\x1b'));
}

#[test]
fn damaged_section_table_costs_only_names() {
    let (scratch, mut bytes) = (Scratch::new("sections"), everything());
    // The table's offset, in the ELF header.
    bytes[40..44].fill(0x7f);
    let file = scratch.write("damaged.so", bytes);
    assert_handlers_of_fixture(&file);
    assert_classes_of_fixture(&file);
}

#[test]
fn truncated_file_does_not_pass_for_a_stripped_one() {
    let scratch = Scratch::new("truncated");
    for link in ["-pie", "-static"] {
        let program = Fixture::program("handlers").source(fixture_path!("handlers.cc"));
        let whole = program.flags(["-std=c++14", "-DPROGRAM"]).link_arg(link).build();
        let (bytes, stripped) = (paths::read(&whole), scratch.copy(&whole, "stripped"));
        let cut = scratch.write("cut", &bytes[..bytes.len() - 1000]);
        binutils("strip", &[], &stripped);
        for inspector in INSPECTORS.into_iter().chain(["check"]) {
            let told = |file| underpin(&[inspector]).arg(file).outcome().stderr;
            assert!(told(&cut).contains("cut: truncated"), "{inspector}: {}", told(&cut));
            assert!(!told(&cut).contains("no unwind tables"), "{}", told(&cut));
            assert!(!told(&stripped).contains("warning"), "{inspector}: {}", told(&stripped));
        }
    }
}
