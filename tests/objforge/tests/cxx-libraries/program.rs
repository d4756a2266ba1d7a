//! Builds a Rust program from generated traits, with a C++ library that drives it.

use std::path::{Path, PathBuf};

use underpin_bind::Bind;
use xtask::paths::Scratch;
use xtask::{Compiler, Fixture, Run, fixture_path, tool};

use crate::support::rust::{self, Panic};

/// A C++ standard library.
#[derive(Clone, Copy, PartialEq)]
pub enum Standard {
    /// libstdc++, with g++.
    Gnu,
    /// libc++, with clang.
    Llvm,
}

impl Standard {
    pub fn flags(self) -> &'static [&'static str] {
        if self == Standard::Llvm { &["-stdlib=libc++"] } else { &[] }
    }

    /// How rustc links it.
    pub fn libraries(self) -> &'static [&'static str] {
        if self == Standard::Llvm { &["-lc++"] } else { &["-lstdc++"] }
    }

    /// A library of C++ that uses it.
    pub fn driver(self) -> Fixture {
        let compiler = if self == Standard::Llvm { Compiler::Clang } else { Compiler::Gcc };
        Fixture::library("libdriver.so").compiler(compiler).flags(self.flags())
    }
}

pub fn fixture(name: &str) -> PathBuf {
    fixture_path!("bind").join(name)
}

/// Binds with clang 19.
pub fn bind(header: impl Into<PathBuf>, classes: &[&str]) -> Bind {
    let bind = Bind::new(header).clang(tool::require("clang++-19", "clang-19"));
    classes.iter().copied().fold(bind, Bind::class)
}

pub fn generate(bind: &Bind) -> String {
    bind.generate().unwrap_or_else(|error| panic!("{error}"))
}

/// The folder in which a program is built and run.
pub struct Program(Scratch);

impl Program {
    /// `source` includes the `bindings`. It must give no warning.
    pub fn build(source: &Path, bindings: &str, driver: &Path, flags: &[&str]) -> Self {
        let program = Program(Scratch::new("bound"));
        let rustc = program.rustc(source, bindings).arg("-Dwarnings").args(flags);
        rustc.arg(format!("-Clink-arg={}", driver.display())).stdout();
        program
    }

    /// What the compiler says of a program that must not build.
    pub fn errors(source: &str, bindings: &str) -> String {
        let program = Program(Scratch::new("rejected"));
        let source = program.0.write("main.rs", source);
        let outcome = program.rustc(&source, bindings).arg("--emit=obj").outcome();
        assert!(!outcome.status.success());
        outcome.stderr
    }

    fn rustc(&self, source: &Path, bindings: &str) -> Run {
        let rustc = rust::rustc(source, Panic::Unwind).arg("-o").arg(self.0.join("program"));
        rustc.env("BINDINGS", self.0.write("bindings.rs", bindings))
    }

    pub fn run(&self) -> Run {
        Run::new(self.0.join("program")).dir(&*self.0)
    }

    /// The same under valgrind, which must find no bad access, mismatched free or leak.
    pub fn run_checked(&self) -> Run {
        let valgrind = Run::host(tool::require("valgrind", "valgrind")).dir(&*self.0);
        let options =
            ["-q", "--error-exitcode=9", "--leak-check=full", "--errors-for-leak-kinds=definite"];
        valgrind.args(options).arg(self.0.join("program"))
    }
}
