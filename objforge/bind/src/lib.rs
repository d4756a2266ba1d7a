#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

// In the order of the work: ask clang, plan the traits, compile the inline code, print.
mod assembly;
mod clang;
mod declarations;
mod error;
mod glue;
mod metadata;
mod names;
mod plan;
mod print;
mod probe;
mod types;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{env, fs};

use crate::clang::Clang;
pub use crate::error::Error;
use crate::probe::Probe;

/// What to bind, and how the header is compiled.
#[derive(Clone, Debug)]
#[must_use]
pub struct Bind {
    header: PathBuf,
    classes: Vec<String>,
    flags: Vec<OsString>,
    skipped: Vec<String>,
    one_thread: bool,
    clang: Option<PathBuf>,
}

impl Bind {
    /// Starts with a header: a path, or a name that `#include` would find.
    pub fn new(header: impl Into<PathBuf>) -> Self {
        Bind {
            header: header.into(),
            classes: Vec::new(),
            flags: Vec::new(),
            skipped: Vec::new(),
            one_thread: false,
            clang: None,
        }
    }

    /// Adds a class and its bases. It is named as in C++: `std::streambuf` or `Box<int>`.
    pub fn class(mut self, name: impl Into<String>) -> Self {
        self.classes.push(name.into());
        self
    }

    /// Adds compiler flags, such as `-I`, `-D`, `-std=` and `-stdlib=`.
    pub fn flags(mut self, flags: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        self.flags.extend(flags.into_iter().map(Into::into));
        self
    }

    /// Leaves the functions of this name out of the traits. A virtual one keeps its slot, and is
    /// always inherited. For one overload, add its parameters as an error shows them.
    pub fn skip(mut self, function: impl Into<String>) -> Self {
        self.skipped.push(function.into());
        self
    }

    /// Promises that C++ uses an object only on the thread that made it, so that the traits need not
    /// demand `Send + Sync`.
    pub fn one_thread(self) -> Self {
        Bind { one_thread: true, ..self }
    }

    /// Chooses the compiler. Otherwise it is the one that `UNDERPIN_CLANG` names, or `clang++`, or
    /// the newest `clang++-N` on `PATH`.
    pub fn clang(self, program: impl Into<PathBuf>) -> Self {
        Bind { clang: Some(program.into()), ..self }
    }

    /// The Rust source, for `include!` or as a module's file.
    pub fn generate(&self) -> Result<String, Error> {
        self.generate_with(&Clang::new(self, None)?)
    }

    /// For a build script: writes the source for Cargo's target to `file` in `OUT_DIR`, and has Cargo
    /// run the script again when any header that was read changes.
    pub fn build(&self, file: impl AsRef<Path>) -> Result<(), Error> {
        let (Some(folder), Ok(target)) = (env::var_os("OUT_DIR"), env::var("TARGET")) else {
            return Err(Error::new(&self.header, "`build` is for build scripts: use `generate`"));
        };
        let clang = Clang::new(self, Some(&target))?;
        let (source, path) = (self.generate_with(&clang)?, Path::new(&folder).join(file));
        println!("cargo::rerun-if-env-changed={}", clang::VARIABLE);
        for header in clang.headers()? {
            println!("cargo::rerun-if-changed={header}");
        }
        fs::write(&path, source).map_err(|error| Error::new(&path, error))
    }

    fn generate_with(&self, clang: &Clang) -> Result<String, Error> {
        let mut probe = Probe::default();
        let mut plan = probe.settle(clang, |probe| plan::read(probe, self))?;
        declarations::complete(&mut plan, clang, &probe)?;
        if !plan.refusals.is_empty() {
            return Err(Error::list(&self.header, &plan.refusals));
        }
        let glue = glue::compile(&plan, clang)?;
        Ok(print::source(&plan, &glue, self))
    }
}
