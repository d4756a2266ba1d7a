//! How much code and stack the hobby OS's runtime needs.

#[path = "../tests/support/mod.rs"]
mod support;

use std::path::Path;

use crate::support::cases::stack_for_a_throw;
use crate::support::hobby_os::HOBBY_OS;
use crate::support::linux::Linux;
use crate::support::{Linking, System, code_size};
use xtask::bench::figure;

fn row(what: &str, bytes: u64) {
    println!("| {what} | {} |", figure(bytes as f64 / 1024.0));
}

fn main() {
    println!("\n### Size on the hobby OS\n\n| Case | KiB |\n|---|--:|");
    let os = &*HOBBY_OS;
    let code = |what, file: &Path| row(what, code_size(file));
    code("Code of ld.so", &os.userland().ld);
    code("Code of the unwinder and the C++ runtime", &os.userland().cxx);
    // The same sources and profile on Linux's system calls, so that this needs no emulator.
    let stack = |what, linking| row(what, stack_for_a_throw(&Linux::PLAIN, linking) as u64);
    stack("Stack for a first throw, dynamic program, cache of 256", Linking::Dynamic);
    stack("Stack for a first throw, static program, no cache", Linking::Static);
}
