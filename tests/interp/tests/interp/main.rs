//! `ld-underpin.so` on the installed glibc.

#![cfg(target_arch = "x86_64")]

#[path = "../support/mod.rs"]
mod support;

mod command;
mod errors;
mod secure;

use crate::support::{Glibc, answer, cases, directly, interpreter, naming, program, witnessed};
use underpin_elf::Elf;
use xtask::{Fixture, Run, fixture_path, paths};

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

/// glibc would unmap it under the thread.
#[test]
fn closed_library_stays_until_its_last_thread_is_dead() {
    let plugin = support::library("libkeyed.so", "keyed_plugin.cpp").build();
    let output = directly().arg(program("exiting.c").build()).arg(plugin).stdout();
    assert_eq!(output, "thread_local destroyed\nkey destroyed\n");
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
