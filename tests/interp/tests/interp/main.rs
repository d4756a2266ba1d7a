//! `ld-underpin.so` on the installed glibc.

#![cfg(target_arch = "x86_64")]

#[path = "../support/mod.rs"]
mod support;

mod command;
mod errors;
mod secure;

use std::fs;
use std::path::PathBuf;

use crate::support::case::Case;
use crate::support::{Glibc, answer, cases, directly, interpreter, naming, program, witnessed};
use underpin_elf::Elf;
use xtask::paths::{self, Scratch};
use xtask::{Fixture, Run, fixture_path};

crate::test_each_case!(Glibc::installed());

#[test]
fn interpreter_depends_on_nothing() {
    let bytes = paths::read(interpreter());
    let dynamic = Elf::parse(&bytes).unwrap().dynamic().unwrap().unwrap();
    assert_eq!(dynamic.needed().count(), 0);
    assert!(dynamic.relocations().unwrap().all(|relocation| relocation.symbol == 0));
    assert_eq!(dynamic.plt_relocations().unwrap().len(), 0);
}

#[test]
fn program_without_libc_starts_and_has_its_initialisers_run() {
    let library = answer("answer", 7).link_arg("-nostdlib").build();
    let program = Fixture::program("no_libc").source(fixture_path!("no_libc.c")).needs(library);
    let program = naming(interpreter(), program.link_arg("-nostdlib"));
    assert_eq!(Run::new(&program).outcome().status.code(), Some(107));
    assert_eq!(directly().arg(&program).outcome().status.code(), Some(107));
}

/// glibc makes no such promise, so there is nothing to compare with.
#[test]
fn child_can_load_although_another_thread_was_loading() {
    let libraries = [cases::plugin().build(), answer("answer", 1).build()];
    let outcome = directly().arg(program("fork.c").build()).args(libraries).outcome();
    assert_eq!(witnessed("ld-underpin.so", outcome).stdout, "every child loaded\n");
}

#[test]
fn child_can_start_threads_although_another_thread_was_doing_so() {
    let outcome = directly().arg(program("busy_fork.c").build()).outcome();
    assert_eq!(witnessed("ld-underpin.so", outcome).stdout, "every child started threads\n");
}

#[test]
fn exception_from_a_constructor_terminates_as_on_glibc() {
    let plugin = support::library("libkeyed.so", "keyed_plugin.cpp").flag("-DTHROWS").build();
    let program = program("exiting.c").build();
    let ours = witnessed("ld-underpin.so", directly().arg(&program).arg(&plugin).outcome());
    assert!(ours.stderr.contains("from a constructor"), "{ours:?}");
    let expected = witnessed(support::glibc::LOADER, Run::new(program).arg(plugin).outcome());
    assert!(ours.status == expected.status && ours.stderr.ends_with(&expected.stderr), "{ours:?}");
}

#[test]
fn tunable_makes_room_for_more_initial_exec_variables() {
    let text = "__thread char large[20000] __attribute__((tls_model(\"initial-exec\")));
        char *address(void) { return large; }";
    let library = Fixture::library("liblarge.so").generated("large.c", text).build();
    let run = directly().arg(program("stacks.c").build()).arg(library);
    assert!(run.stdout().contains("refused"));
    let run = run.env("GLIBC_TUNABLES", "glibc.rtld.optional_static_tls=20000");
    assert!(run.stdout().contains("opened"));
}

/// The kernel leaves its stack as it is, but glibc gives its threads executable ones.
#[test]
fn program_that_says_nothing_of_its_stack_gets_what_glibc_gives() {
    let scratch = Scratch::new("no-stack-header");
    let stacks = |loader, program: PathBuf| {
        let mut bytes = paths::read(&program);
        let kind = 0x6474_e551_u32.to_le_bytes();
        let header = bytes.chunks_mut(4).find(|word| *word == kind).expect("PT_GNU_STACK");
        header.fill(0);
        let copy = scratch.copy(program, loader);
        fs::write(&copy, bytes).unwrap();
        witnessed(loader, Run::host("env").arg(copy).outcome()).stdout
    };
    let ours = stacks("ld-underpin.so", naming(interpreter(), program("stacks.c")));
    assert_eq!(ours, stacks(support::glibc::LOADER, program("stacks.c").build()));
    assert!(ours.starts_with("first thread rwxp\n"), "{ours}");
}

/// Relocation is the last step that can fail, and the thread has its area by then. glibc lets a
/// relocation write just past a segment, in the rest of its page.
#[test]
fn restartable_sequences_survive_giving_the_process_back() {
    let text = "static char cell; void *pointers[] = {0, &cell};";
    let mut bytes = paths::read(Fixture::library("libodd.so").generated("odd.c", text).build());
    let elf = Elf::parse(&bytes).unwrap();
    let end = elf.segments().extent().unwrap().end.0;
    let relocations = elf.dynamic().unwrap().unwrap().relocations().unwrap();
    let last = relocations.filter(|it| it.symbol == 0).map(|it| it.address.0).max().unwrap();
    let entry = [last, 8].map(u64::to_le_bytes).concat();
    let at = bytes.windows(16).rposition(|it| it == entry).unwrap();
    bytes[at..at + 8].copy_from_slice(&end.to_le_bytes());

    let scratch = Scratch::new("given-back");
    let case = Case::new(program("rseq.c")).with("LD_PRELOAD", scratch.write("libodd.so", bytes));
    let outcome = case.refused_by_ours(&Glibc::installed(), "libodd.so");
    assert_eq!(outcome.stdout.matches(": registered\n").count(), 4);
}

#[test]
fn what_only_glibcs_loader_can_do_is_named_when_it_is_ignored() {
    let complaints = |run: Run| witnessed("ld-underpin.so", run.outcome()).stderr;
    let line = |what| format!("ld-underpin.so: ignoring {what}, which needs glibc's loader\n");
    let plain = directly().arg(program("opens.c").build());
    for name in ["LD_AUDIT", "LD_DEBUG", "LD_DYNAMIC_WEAK", "LD_PROFILE"] {
        assert_eq!(complaints(plain.clone().env(name, "value")), line(name));
        assert_eq!(complaints(plain.clone().env(name, "")), "");
    }
    let audited = program("opens.c").link_arg("-Wl,--audit,libauditor.so").build();
    assert_eq!(complaints(directly().arg(audited)), line("the program's auditor"));
}
