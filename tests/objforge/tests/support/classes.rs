//! The C++ program that uses classes defined in Rust.

use std::path::PathBuf;

use xtask::{Compiler, Fixture, fixture_path};

use super::rust::{self, Panic};

/// What the program prints, whoever compiled it.
pub fn expected(panic: Panic) -> String {
    // With no landing pads, an exception passes a Rust frame but drops nothing in it.
    let guards = match panic {
        Panic::Unwind => 1,
        Panic::Abort => 0,
    };
    format!(
        "calls: area 9, sum 55.5, pair 4 3, wide 10, member pointer 9
typeid: N3geo6SquareE, the same from each base 1, a Shape 0
casts: across 1, back 1, down 1, whole 1, unrelated 0
members: id 7, tag x
hidden pointer: square of 3, a name too long for the small buffer: square of 3, handle 21
forged: square 1, circle 0; downcast: square 1, circle 0
destructor: 1 drop, then 1
delete: 1 drop, then 1
left to Rust: 0 drop, then 1
through Rust: from C++, {guards} guard
from Rust: 7Refusal, code 42, refused, 0 drop, then 1
Rust calls C++: area 12, circle 2, handle 14, id 5, 6Circle, deleted 1
"
    )
}

/// Builds the program.
pub fn program(compiler: Compiler, flags: &[&str], panic: Panic) -> PathBuf {
    fixture(compiler, flags, panic).build()
}

/// The program, still to be built.
pub fn fixture(compiler: Compiler, flags: &[&str], panic: Panic) -> Fixture {
    let forged = rust::library(&fixture_path!("classes.rs"), panic, &["-O"]);
    let program = Fixture::program("classes").compiler(compiler).flags(flags);
    program.source(fixture_path!("classes.cc")).needs(forged)
}
