//! `ld.so` and static programs with no libc but the example's, with every page size.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use crate::support::Linking::{Dynamic, Static};
use crate::support::cases::{demo_files, demo_output};
use crate::support::linux::Linux;
use crate::support::{Ended, System, example};
use underpin_elf::Header;
use xtask::paths::{self, Scratch};
use xtask::{Fixture, Run, Target, fixture_path};

crate::support::cases::test_every_case!(Linux::all());

fn demo_succeeded() -> Ended {
    Ended { output: demo_output(), status: 0 }
}

#[test]
fn demo_runs_with_each_page_size() {
    let (demo, libraries) = demo_files(&Linux::PLAIN);
    let probe = Linux::PLAIN.userland().program("probe", Dynamic);
    let probe = probe.source(fixture_path!("page_size.c")).build();
    for linux in Linux::all() {
        assert_eq!(linux.run(&probe, &[], &[]).output, format!("{}\n", linux.page_size));
        assert_eq!(linux.run(&demo, &[], &libraries), demo_succeeded(), "{linux:?}");
    }
}

#[test]
fn library_linked_for_other_pages_is_loaded() {
    let (demo, [_, forged]) = demo_files(&Linux::PLAIN);
    for size in [4 << 10, 64 << 10] {
        let plugin = Linux::PLAIN.userland().library("plugin.so");
        let plugin = plugin.link_arg(format!("-Wl,-z,max-page-size={size}"));
        let libraries = [plugin.source(example("programs/plugin.cpp")).build(), forged.clone()];
        for linux in Linux::all() {
            assert_eq!(linux.run(&demo, &[], &libraries), demo_succeeded(), "{size}, {linux:?}");
        }
    }
}

#[test]
fn order_of_destructors_is_that_of_glibc() {
    let includes = [example("libc/include"), paths::root().join("rtld/src/libc_support")];
    let hosted = Fixture::program("program").source(fixture_path!("exit_order.cpp"));
    let hosted = hosted.flags(includes.map(|folder| format!("-I{}", folder.display())));
    let expected = Run::new(hosted.build()).arg("word").outcome().stdout;
    let ours = Linux::PLAIN.userland().program("program", Dynamic);
    let ours = ours.source(fixture_path!("exit_order.cpp")).build();
    assert_eq!(Linux::PLAIN.run(&ours, &["word"], &[]).output, expected);
}

#[test]
fn interpreter_with_no_options_starts_a_program() {
    let userland = Linux::PLAIN.userland();
    let plain =
        format!("-Wl,--dynamic-linker={}", userland.port().interpreter("plain_ld").display());
    let hello = userland.program("hello", Dynamic).link_arg(plain);
    let hello = hello.source(example("programs/hello.cpp")).build();
    // The usual one has a hook, which would act on this.
    let ended = Linux { failing_call: Some(1), ..Linux::PLAIN }.run(&hello, &[], &[]);
    assert_eq!(ended, Ended { output: "unwinding\ncaught 42\n".to_owned(), status: 0 });
}

#[test]
fn what_cannot_be_placed_is_not_started() {
    const PT_PHDR: u8 = 6;
    let (userland, scratch) = (Linux::PLAIN.userland(), Scratch::new("no-phdr"));
    let hello = userland.program("hello", Dynamic).link_arg("-pie");
    let mut bytes = paths::read(hello.source(example("programs/hello.cpp")).build());
    let first_segment = Header::parse(&bytes).unwrap().program_headers().unwrap().start;
    assert_eq!(std::mem::take(&mut bytes[first_segment as usize]), PT_PHDR);
    for (bytes, cause) in
        [(bytes, "its PT_PHDR is missing"), (paths::read(&userland.ld), "not a program")]
    {
        let file = scratch.write("written", bytes);
        fs::set_permissions(&file, fs::Permissions::from_mode(0o755)).unwrap();
        let Ended { output, status } = Linux::PLAIN.run(&scratch.copy(file, "program"), &[], &[]);
        assert!(status == 127 && output.contains(cause), "{output}");
    }
}

#[test]
fn static_program_holds_no_loader() {
    let userland = Linux::PLAIN.userland();
    let hello = userland.program("hello", Static).source(example("programs/hello.cpp")).build();
    let relocates = |file: &Path| {
        let symbols = Run::host(Target::tested().gnu_tool("nm")).arg("-C").arg(file).stdout();
        symbols.contains("underpin_rtld::link::relocate")
    };
    assert!(relocates(&userland.ld) && !relocates(&hello));
}

fn small_library() -> PathBuf {
    let library = Linux::PLAIN.userland().library("small.so").flag("-DPADDING=300");
    library.source(fixture_path!("library.cpp")).build()
}

fn opener_of_small_library() -> PathBuf {
    let program = Linux::PLAIN.userland().program("program", Dynamic);
    program.source(fixture_path!("extensions.c")).build()
}

#[test]
fn further_dl_functions_are_exported() {
    let ended = Linux::PLAIN.run(&opener_of_small_library(), &[], &[small_library()]);
    assert_eq!(ended, Ended { output: "run\n".to_owned(), status: 0 });
}

#[test]
fn interpreter_takes_the_constants_of_another_system() {
    let userland = Linux::PLAIN.userland();
    let ld = userland.port().interpreter("freebsd_ld");
    let program = userland.program("program", Dynamic).link_arg("-rdynamic");
    let program = program.link_arg(format!("-Wl,--dynamic-linker={}", ld.display()));
    let program = program.source(fixture_path!("freebsd/constants.c")).build();
    let ended = Linux::PLAIN.run(&program, &[], &[small_library()]);
    assert_eq!(ended, Ended { output: "all as on FreeBSD\n".to_owned(), status: 0 });
}

#[test]
fn signal_handler_may_interrupt_a_first_access_to_a_variable() {
    let (userland, source) = (Linux::PLAIN.userland(), fixture_path!("signal.c"));
    let library = userland.library("large.so").flag("-DLIBRARY").source(&source).build();
    let program = userland.program("program", Dynamic).source(source).build();
    let ended = Linux { signals: true, ..Linux::PLAIN }.run(&program, &[], &[library]);
    assert_eq!(ended, Ended { output: "handled with 0\n".to_owned(), status: 0 });
}

#[test]
fn hooks_choose_where_to_search() {
    let program = opener_of_small_library();
    assert_eq!(Linux::PLAIN.run(&program, &[], &[]).status, 1);
    let library_path = small_library().parent().map(|folder| &*folder.to_owned().leak());
    let ended = Linux { library_path, ..Linux::PLAIN }.run(&program, &[], &[]);
    assert_eq!(ended, Ended { output: "run\n".to_owned(), status: 0 });
}

// qemu-user cannot be relied on to fork a process that has threads.
#[cfg(target_arch = "x86_64")]
#[test]
fn child_of_a_fork_finds_no_lock_held() {
    for linking in [Dynamic, Static] {
        let program = Linux::PLAIN.userland().program("program", linking);
        let program = program.source(fixture_path!("fork.cpp")).build();
        let ended = Linux::PLAIN.run(&program, &[], &[small_library()]);
        assert_eq!(ended, Ended { output: "every child worked\n".to_owned(), status: 0 });
    }
}

#[test]
fn kit_passes_with_no_libc() {
    let checks = Linux::checks();
    for linux in Linux::all() {
        let Ended { output, status } = linux.run(&checks, &["ld.so", "libc.so"], &[]);
        // qemu-user maps each block after the last, so that check can say nothing there.
        let passed = if linux.maps { 17 } else { 14 } - u8::from(output.contains("used twice"));
        let summary = format!("{passed} passed, 0 failed");
        assert!(status == 0 && output.contains(&summary), "{linux:?}:\n{output}");
    }
}

#[test]
fn start_up_survives_or_reports_the_failure_of_any_call() {
    let hello = Linux::PLAIN.userland().program("hello", Dynamic);
    let hello = hello.source(example("programs/hello.cpp")).build();
    for maps in [false, true] {
        let runs = (1..).map(|n| Linux { maps, failing_call: Some(n), ..Linux::PLAIN });
        let runs = runs.map(|linux| linux.run(&hello, &[], &[]));
        let mut refusals = 0;
        for Ended { output, status } in runs.take_while(|run| run.output.contains("a call fails")) {
            let output = output.replace("a call fails\n", "");
            if status == 0 {
                assert_eq!(output, "unwinding\ncaught 42\n");
                continue;
            }
            let (_, cause) = output.split_once(": error while loading shared libraries: ").unzip();
            assert!(
                status == 127 && cause.is_some_and(|cause| cause.contains("memory")),
                "{output}"
            );
            refusals += 1;
        }
        assert!(refusals >= 15, "only {refusals} failures were injected");
    }
}
