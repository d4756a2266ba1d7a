//! Classes defined in Rust, under clang and valgrind.

mod support;

use support::rust::Panic;
use support::{classes, diamonds, hierarchies};
use xtask::{Compiler, Run, tool};

#[test]
fn clang_calls_casts_destroys_and_catches_rust_classes() {
    for (level, panic) in [("-O0", Panic::Abort), ("-O2", Panic::Unwind)] {
        let program = classes::program(Compiler::Clang, &[level], panic);
        assert_eq!(Run::new(program).stdout(), classes::expected(panic));
    }
}

#[test]
fn random_hierarchies_agree_with_clang() {
    hierarchies::compare(200, Compiler::Clang);
}

#[test]
fn clangs_construction_vtable_never_passes_for_the_classs_own() {
    for level in ["-O0", "-O2"] {
        diamonds::compare(Compiler::Clang, &[level]);
    }
}

#[test]
fn valgrind_finds_no_bad_access_free_or_leak() {
    let valgrind = Run::host(tool::require("valgrind", "valgrind"));
    let valgrind = valgrind.args(["-q", "--error-exitcode=9", "--leak-check=full"]);
    let program = classes::program(Compiler::Gcc, &["-O2"], Panic::Unwind);
    assert_eq!(valgrind.arg(program).stdout(), classes::expected(Panic::Unwind));
}
