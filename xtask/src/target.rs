//! The architecture under test.
//!
//! A test binary that was cross-compiled for aarch64 runs under qemu-user; from there it starts the
//! build machine's own cross tools, and qemu for each fixture. For i386 and riscv64 there is no
//! standard library to hand, so the build machine's own test binaries are told what to build and run.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use crate::{Run, tool};

/// An architecture, with the tools that build for it on an x86-64 machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Target {
    /// The build machine's own.
    X86_64,
    /// Built by Debian's cross compiler and run by qemu-user.
    Aarch64,
    /// Built by Debian's cross compiler and run natively, on that compiler's own C library.
    I386,
    /// Built by Debian's cross compiler and run by qemu-user.
    Riscv64,
}

impl Target {
    /// The one that this binary was compiled for.
    pub const CURRENT: Self =
        if cfg!(target_arch = "aarch64") { Self::Aarch64 } else { Self::X86_64 };

    /// The environment variable that names one of [`Self::PORTS`] to test.
    pub const VARIABLE: &str = "UNDERPIN_TEST_TARGET";

    /// Those that have neither the hosted loader, nor the interpreter, nor the shared unwinders.
    pub const PORTS: [Self; 2] = [Self::I386, Self::Riscv64];

    /// The one that fixtures are built for: [`Self::CURRENT`], unless [`Self::VARIABLE`] is set.
    pub fn tested() -> Self {
        let Some(name) = env::var_os(Self::VARIABLE) else { return Self::CURRENT };
        let port = Self::PORTS.into_iter().find(|port| name == port.name());
        port.unwrap_or_else(|| panic!("{} is {name:?}, not i386 or riscv64", Self::VARIABLE))
    }

    /// Whether it is one of [`Self::PORTS`].
    pub fn is_port(self) -> bool {
        Self::PORTS.contains(&self)
    }

    /// Its name.
    pub fn name(self) -> &'static str {
        match self {
            Self::X86_64 => "x86_64",
            Self::Aarch64 => "aarch64",
            Self::I386 => "i386",
            Self::Riscv64 => "riscv64",
        }
    }

    /// Its Rust target.
    pub fn triple(self) -> String {
        match self {
            Self::Riscv64 => "riscv64gc-unknown-linux-gnu".to_owned(),
            _ => self.gnu_triple().replace("-linux", "-unknown-linux"),
        }
    }

    /// Its name to C compilers.
    pub fn gnu_triple(self) -> String {
        format!("{}-linux-gnu", if self == Self::I386 { "i686" } else { self.name() })
    }

    /// The Cargo that builds for it, and what that needs in its environment.
    pub fn cargo(self) -> (PathBuf, Vec<(&'static str, OsString)>) {
        if !self.is_port() {
            return (env::var_os("CARGO").map_or("cargo".into(), PathBuf::from), Vec::new());
        }
        let bin = tool::minimum_rust();
        let settings = vec![
            ("RUSTC", bin.join("rustc").into()),
            // Only building `core` from source is unstable; our crates use no feature.
            ("RUSTC_BOOTSTRAP", "1".into()),
            ("CARGO_UNSTABLE_BUILD_STD", "core,alloc".into()),
        ];
        (bin.join("cargo"), settings)
    }

    /// One of its GNU tools: `gcc`, `g++`, `objcopy`, `strip` and so on.
    pub fn gnu_tool(self, name: &str) -> PathBuf {
        match (self, name) {
            (Self::X86_64, "gcc") => tool::require("cc", "gcc"),
            (Self::X86_64, "g++") => tool::require("c++", "g++"),
            (Self::X86_64, _) => tool::require(name, "binutils"),
            _ => {
                let triple = self.gnu_triple();
                tool::require(&format!("{triple}-{name}"), &format!("g++-{triple}"))
            }
        }
    }

    /// A library of its toolchain, such as `libstdc++.so.6`.
    pub fn system_library(self, name: &str) -> PathBuf {
        let found =
            Run::host(self.gnu_tool("g++")).arg(format!("-print-file-name={name}")).stdout();
        let path = PathBuf::from(found.trim_end());
        assert!(path.is_absolute(), "the {} toolchain has no {name}", self.name());
        path
    }

    /// The command that runs its programs, if the build machine cannot.
    pub fn emulator(self) -> Option<[PathBuf; 3]> {
        matches!(self, Self::Aarch64 | Self::Riscv64).then(|| {
            let qemu = tool::require(&format!("qemu-{}", self.name()), "qemu-user");
            [qemu, "-L".into(), self.root()]
        })
    }

    /// Where its C library is, if the build machine runs its programs but would not look there.
    pub(crate) fn private_libraries(self) -> Option<PathBuf> {
        (self == Self::I386).then(|| self.root().join("lib"))
    }

    /// What stands for `/` to its cross compiler.
    fn root(self) -> PathBuf {
        Path::new("/usr").join(self.gnu_triple())
    }
}
