//! Builds and runs programs that have only the example's tiny libc: on the hobby OS, in QEMU, and on
//! Linux with none of its libraries.

#![allow(dead_code, unused_imports, unused_macros, reason = "each test binary uses a part")]

pub mod cases;
pub mod hobby_os;
pub mod linux;
pub mod rust;
mod userland;

use std::path::{Path, PathBuf};

pub use userland::{Linking, Userland};

/// A file of `examples/hobby-os`.
pub fn example(path: &str) -> PathBuf {
    xtask::paths::root().join("examples/hobby-os").join(path)
}

/// What a program printed, and its exit status.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ended {
    /// All of its output.
    pub output: String,
    /// Its exit status.
    pub status: i32,
}

/// Somewhere for programs to run.
pub trait System {
    /// The libraries that its programs are linked against.
    fn userland(&self) -> &Userland;

    /// Runs `program`, with `libraries` where `dlopen` finds them by name.
    fn run(&self, program: &Path, arguments: &[&str], libraries: &[PathBuf]) -> Ended;
}

/// The bytes in a file's executable segments.
pub fn code_size(file: &Path) -> u64 {
    let bytes = xtask::paths::read(file);
    let segments = underpin_elf::Elf::parse(&bytes).expect("the linker wrote it").segments();
    segments.loads().filter(|load| load.permissions.execute).map(|load| load.mem_size).sum()
}
