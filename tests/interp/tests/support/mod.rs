//! What the suites for `ld-underpin.so` share.

#![allow(dead_code, unused_imports, reason = "each test binary uses a part")]

pub mod case;
pub mod cases;
pub mod debugger;
pub mod glibc;
pub mod installed;
pub mod requests;

use std::path::{Path, PathBuf};

use underpin_elf::{Elf, Name, Wanted};
pub use xtask::debian;
use xtask::{Fixture, Outcome, Run, dist, fixture_path};

pub use self::glibc::Glibc;

/// `ld-underpin.so`, with our `libgcc_s.so.1` beside it.
pub fn interpreter() -> &'static Path {
    dist::libgcc_s();
    dist::interpreter()
}

/// The interpreter as a command, still without its arguments.
pub fn directly() -> Run {
    Run::new(interpreter())
}

/// A program made from one file of `fixtures/`. It names its loader on its standard error.
pub fn program(source: &str) -> Fixture {
    let name = source.split('.').next().expect("a name");
    let program = Fixture::program(name).flags(["-O1", "-pthread"]).source(fixture_path!(source));
    program.source(fixture_path!("witness.c"))
}

/// A library made from one file of `fixtures/`.
pub fn library(name: &str, source: &str) -> Fixture {
    Fixture::library(name).flag("-O1").source(fixture_path!(source))
}

/// `libanswer.so`, whose one function is called `function` and returns `answer`.
pub fn answer(function: &str, answer: u8) -> Fixture {
    let flags = [format!("-DANSWER_NAME={function}"), format!("-DANSWER={answer}")];
    library("libanswer.so", "answer.c").flags(flags)
}

/// Builds `program` with `interpreter` as its `PT_INTERP`.
pub fn naming(interpreter: &Path, program: Fixture) -> PathBuf {
    program.link_args(["-Xlinker", "--dynamic-linker", "-Xlinker"]).link_arg(interpreter).build()
}

/// The folder that a file is in.
pub fn folder(file: &Path) -> &Path {
    file.parent().expect("a file is in a folder")
}

/// Checks that a [`program`] ran on the loader in the file `loader`, and takes the proof out.
#[track_caller]
pub fn witnessed(loader: &str, mut outcome: Outcome) -> Outcome {
    let proof = format!("loader: {loader}\n");
    assert!(outcome.stderr.contains(&proof), "{loader} was not in charge: {outcome:?}");
    outcome.stderr = outcome.stderr.replacen(&proof, "", 1);
    outcome
}

/// Checks that the interpreter refused to start a program, with a message that has each of `parts`.
#[track_caller]
pub fn assert_refused(run: &Run, parts: &[&str]) {
    let outcome = run.outcome();
    assert_eq!((outcome.status.code(), &*outcome.stdout), (Some(127), ""), "{outcome:?}");
    assert!(parts.iter().all(|part| outcome.stderr.contains(part)), "{parts:?} in {outcome:?}");
}

/// The bytes of a symbol in the bytes of its file.
pub fn contents<'a>(file: &'a mut [u8], name: &str) -> &'a mut [u8] {
    let elf = Elf::parse(file).unwrap();
    let symbols = elf.dynamic().unwrap().unwrap().symbols().unwrap();
    let (_, symbol) = symbols.find(&Name::new(name.as_bytes()), Wanted::Default).expect(name);
    let bytes = elf.bytes(symbol.address(), symbol.size()).unwrap();
    let (start, length) = (bytes.as_ptr().addr() - file.as_ptr().addr(), bytes.len());
    &mut file[start..][..length]
}
