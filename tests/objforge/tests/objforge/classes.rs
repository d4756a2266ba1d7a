//! Classes defined in Rust, under g++.

use crate::support::rust::Panic;
use crate::support::{classes, hierarchies};
use xtask::{Compiler, Run, dist};

fn run(flags: &[&str], panic: Panic) {
    let outcome = Run::new(classes::program(Compiler::Gcc, flags, panic)).outcome();
    assert_eq!((&*outcome.stdout, &*outcome.stderr), (&*classes::expected(panic), ""));
    assert!(outcome.status.success());
}

#[test]
fn gcc_calls_casts_destroys_and_catches_rust_classes() {
    run(&["-O0"], Panic::Unwind);
    run(&["-O2"], Panic::Unwind);
}

#[test]
fn exceptions_pass_rust_frames_under_panic_abort() {
    run(&["-O2"], Panic::Abort);
}

#[test]
fn forged_rtti_works_on_our_own_runtime() {
    let program = classes::fixture(Compiler::Gcc, &["-O2"], Panic::Unwind);
    let program = program.link_arg(dist::cxxabi()).link_arg("-static-libstdc++").build();
    assert_eq!(Run::new(program).stdout(), classes::expected(Panic::Unwind));
}

#[test]
fn vptr_sanitizer_accepts_forged_rtti() {
    run(&["-O1", "-fsanitize=vptr", "-fno-sanitize-recover=all"], Panic::Unwind);
}

#[test]
fn random_hierarchies_agree_with_gcc() {
    let description = hierarchies::compare(200, Compiler::Gcc);
    // The seeds reach repeated bases, failing casts, several tables and virtual destructors.
    for feature in ["  flags 1", "cast -1", "table for offset 32", "destructor 77"] {
        assert!(description.matches(feature).count() >= 20, "{feature}");
    }
}
