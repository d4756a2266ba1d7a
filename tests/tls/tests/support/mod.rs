//! What the TLS tests and the benchmark share: one host program, and plugins in every access model.

#![allow(dead_code, reason = "each binary uses a part")]

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use xtask::paths::Scratch;
use xtask::{Fixture, Run, dist, fixture_path};

/// How compiled code reaches its variables.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Model {
    /// `__tls_get_addr` for each variable.
    GeneralDynamic,
    /// `__tls_get_addr` for the module's block.
    LocalDynamic,
    /// A constant offset from the thread pointer.
    InitialExec,
    /// A TLS descriptor, in a module small enough for static TLS.
    Descriptor,
    /// A TLS descriptor, in a module that is not.
    LargeDescriptor,
}

impl Model {
    /// Every one.
    pub const ALL: [Self; 5] = [
        Self::GeneralDynamic,
        Self::LocalDynamic,
        Self::InitialExec,
        Self::Descriptor,
        Self::LargeDescriptor,
    ];

    /// A library from a file of `fixtures/plugins/`.
    pub fn library(self, source: &str) -> Fixture {
        let (calls, descriptors) = if cfg!(target_arch = "x86_64") {
            ("-mtls-dialect=gnu", "-mtls-dialect=gnu2")
        } else {
            ("-mtls-dialect=trad", "-mtls-dialect=desc")
        };
        let flags = match self {
            Self::GeneralDynamic => [calls, "-ftls-model=global-dynamic"],
            Self::LocalDynamic => [calls, "-ftls-model=local-dynamic"],
            Self::InitialExec => [calls, "-ftls-model=initial-exec"],
            Self::Descriptor => [descriptors, "-ftls-model=global-dynamic"],
            Self::LargeDescriptor => [descriptors, "-DZEROS=2000"],
        };
        let name = format!("lib{}.so", source.split('.').next().unwrap_or(source));
        Fixture::library(&name)
            .source(fixture_path!("plugins").join(source))
            .flag("-O2")
            .flags(flags)
    }

    /// `variables.c`, with some macros defined.
    pub fn variables(self, definitions: &[&str]) -> PathBuf {
        let flags = definitions.iter().map(|definition| format!("-D{definition}"));
        self.library("variables.c").flags(flags).build()
    }

    /// `importer.c`, referring to the variable `name`.
    pub fn importer(self, name: &str) -> Fixture {
        self.library("importer.c").flag(format!("-DNAME={name}"))
    }
}

/// Which loader the host uses, and how it got it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loader {
    /// glibc's.
    System,
    /// Ours, linked into the program.
    Linked,
    /// Ours, opened by glibc's `dlopen`.
    Opened,
    /// The same, after other libraries have taken all of glibc's static TLS.
    Starved,
    /// Ours, as the program's interpreter, where it owns the thread pointer.
    #[cfg(target_arch = "x86_64")]
    Interpreter,
}

impl Loader {
    /// Runs one of the host's cases.
    pub fn case(self, name: &str, libraries: &[impl AsRef<OsStr>]) -> Run {
        static PLAIN: LazyLock<PathBuf> = LazyLock::new(|| host().build());
        static LINKED: LazyLock<PathBuf> = LazyLock::new(|| host().needs(dist::capi()).build());
        self.case_of(if self == Self::Linked { &LINKED } else { &PLAIN }, name, libraries)
    }

    /// The same, with another build of the host.
    pub fn case_of(self, host: &Path, name: &str, libraries: &[impl AsRef<OsStr>]) -> Run {
        let run = Run::new(host).arg(name).args(libraries);
        match self {
            Self::System => run,
            Self::Linked | Self::Opened => run.env("LOADER", dist::capi()),
            Self::Starved => run.env("LOADER", dist::capi()).env("BALLAST", ballast()),
            #[cfg(target_arch = "x86_64")]
            Self::Interpreter => Run::new(dist::interpreter()).arg(host).arg(name).args(libraries),
        }
    }
}

/// The host program, not yet linked to any loader.
pub fn host() -> Fixture {
    let sources = ["main.c", "access.c", "lifetime.c", "reserve.c", "timing.c"];
    let program = Fixture::program("host").flags(["-O2", "-pthread"]).link_arg("-rdynamic");
    sources.into_iter().fold(program, |host, file| host.source(fixture_path!("host").join(file)))
}

/// A library that takes `size` bytes of static TLS.
pub fn static_tls(size: usize) -> Fixture {
    Model::InitialExec.library("ballast.c").flag(format!("-DSIZE={size}"))
}

/// Libraries of falling sizes which, opened in turn, leave glibc under 8 bytes and then fail.
fn ballast() -> &'static OsStr {
    static LIST: LazyLock<std::ffi::OsString> = LazyLock::new(|| {
        let sizes = [1024, 512, 256, 128, 64, 32, 16, 8, 9];
        std::env::join_paths(sizes.map(|size| static_tls(size).build())).expect("no colons")
    });
    &LIST
}

/// Copies of a library, which a loader takes for different ones.
pub fn copies(library: &Path, count: usize, folder: &Scratch) -> Vec<PathBuf> {
    let bytes = fs::read(library).expect("the library was built");
    (0..count).map(|index| folder.write(format!("libcopy{index}.so"), &bytes)).collect()
}
