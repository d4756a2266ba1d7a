//! The architecture under test. A test binary that was cross-compiled for aarch64 runs under
//! qemu-user; from there it starts the build machine's own cross tools, and qemu for each fixture.

use std::path::PathBuf;

use crate::{Run, tool};

/// An architecture, with the tools that build for it on an x86-64 machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Target {
    /// The build machine's own.
    X86_64,
    /// Built by Debian's cross compiler and run by qemu-user.
    Aarch64,
}

impl Target {
    /// The one that this binary was compiled for.
    pub const CURRENT: Self =
        if cfg!(target_arch = "aarch64") { Self::Aarch64 } else { Self::X86_64 };

    /// Its name, as in `target_arch`.
    pub fn name(self) -> &'static str {
        match self {
            Self::X86_64 => "x86_64",
            Self::Aarch64 => "aarch64",
        }
    }

    /// Its Rust target.
    pub fn triple(self) -> String {
        format!("{}-unknown-linux-gnu", self.name())
    }

    /// One of its GNU tools: `gcc`, `g++`, `objcopy`, `strip` and so on.
    pub fn gnu_tool(self, name: &str) -> PathBuf {
        match (self, name) {
            (Self::X86_64, "gcc") => tool::require("cc", "gcc"),
            (Self::X86_64, "g++") => tool::require("c++", "g++"),
            (Self::X86_64, _) => tool::require(name, "binutils"),
            (Self::Aarch64, _) => {
                tool::require(&format!("aarch64-linux-gnu-{name}"), "g++-aarch64-linux-gnu")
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
        (self == Self::Aarch64).then(|| {
            [
                tool::require("qemu-aarch64", "qemu-user"),
                "-L".into(),
                "/usr/aarch64-linux-gnu".into(),
            ]
        })
    }
}
