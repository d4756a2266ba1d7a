//! What the loader's tests and benchmarks share: building plugins, and hosts for either loader.

#![allow(dead_code, reason = "each test binary uses a part")]

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};

use xtask::{Fixture, Run, dist, fixture_path};

/// Whose `dlopen` a host calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Whose {
    /// `libunderpin.so`'s.
    Underpin,
    /// The system's.
    Glibc,
    /// The C library's, in a program that `ld-underpin.so` starts.
    Interpreter,
}

impl Whose {
    /// Those that this architecture has.
    pub const ALL: &[Self] = match cfg!(target_arch = "x86_64") {
        true => &[Self::Glibc, Self::Underpin, Self::Interpreter],
        false => &[Self::Glibc, Self::Underpin],
    };
}

/// A program from a source that includes `either.h`.
pub fn host(source: &str, whose: Whose) -> Fixture {
    let program = Fixture::program("host").source(fixture_path!(source)).flags(["-O1", "-pthread"]);
    match whose {
        Whose::Glibc => program,
        Whose::Interpreter => {
            program.link_arg(format!("-Wl,--dynamic-linker={}", dist::interpreter().display()))
        }
        Whose::Underpin => {
            program.flag("-DUNDERPIN").flag("-I").flag(dist::include_dir()).needs(dist::capi())
        }
    }
}

/// `lib{name}.so`, with that `SONAME`.
pub fn library(name: &str, source: &str) -> Fixture {
    let file = format!("lib{name}.so");
    Fixture::library(&file)
        .source(fixture_path!(source))
        .flag("-O1")
        .link_arg(format!("-Wl,-soname,{file}"))
}

/// A library from `node.c`, which reports its life and its bindings under `name`.
pub fn node(name: &str) -> Fixture {
    library(name, "node.c").flag(format!("-DNAME={name}"))
}

/// The same, except that it does not report its life.
pub fn quiet(name: &str) -> Fixture {
    node(name).flag("-DQUIET")
}

/// Whether any of the file at `path` is mapped into this process.
pub fn is_mapped(path: &Path) -> bool {
    let maps = fs::read("/proc/self/maps").expect("Linux lists a process's mappings");
    maps.split(|&byte| byte == b'\n')
        .any(|line| line.ends_with(path.as_os_str().as_encoded_bytes()))
}

/// Commands for `script.c`, one a line, to be run under both loaders.
#[must_use]
pub struct Script {
    commands: String,
    link_args: Vec<String>,
    env: Vec<(String, PathBuf)>,
}

impl Script {
    /// In `commands`, `@name` stands for the path of the one of `libraries` called `libname.so`.
    pub fn new(libraries: &[&Path], commands: &str) -> Self {
        let path = |word: &str| {
            let file = format!("lib{}.so", word.strip_prefix('@')?);
            libraries.iter().find(|path| path.file_name() == Some(OsStr::new(&file)))?.to_str()
        };
        let line = |line: &str| {
            line.split_whitespace()
                .map(|word| path(word).unwrap_or(word))
                .collect::<Vec<_>>()
                .join("\t")
                + "\n"
        };
        Self {
            commands: commands.split([';', '\n']).map(line).collect(),
            link_args: Vec::new(),
            env: Vec::new(),
        }
    }

    /// Adds an argument for linking the host.
    pub fn link_arg(mut self, argument: impl Into<String>) -> Self {
        self.link_args.push(argument.into());
        self
    }

    /// Sets an environment variable for the host.
    pub fn env(mut self, name: &str, value: impl Into<PathBuf>) -> Self {
        self.env.push((name.to_owned(), value.into()));
        self
    }

    /// The host, ready to run the commands.
    pub fn run(&self, whose: Whose) -> Run {
        let program =
            host("script.c", whose).link_arg("-rdynamic").link_args(&self.link_args).build();
        let run = Run::new(program).stdin(self.commands.as_bytes());
        self.env.iter().fold(run, |run, (name, value)| run.env(name, value))
    }

    /// What it prints, with its lines joined by commas. The host checks whose loader did the work.
    pub fn transcript(&self, whose: Whose) -> String {
        self.run(whose).stdout().lines().collect::<Vec<_>>().join(", ")
    }

    /// Requires this transcript of both loaders, and of ours as the plain host's interpreter.
    #[track_caller]
    pub fn both_print(&self, expected: &str) {
        for &whose in Whose::ALL {
            assert_eq!(self.transcript(whose), expected, "{whose:?}");
        }
    }
}
