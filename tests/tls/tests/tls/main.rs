//! Thread-local storage through `libunderpin.so`. Each case checks its own results, and that glibc
//! did not load the library. Where glibc can run a case, it runs it too.

#[path = "../support/mod.rs"]
mod support;

mod access;
mod layout;
mod lifetime;
#[cfg(target_arch = "x86_64")]
mod process;
mod reserve;
mod rust_host;
mod signals;

use std::ffi::OsStr;
use support::Loader;

/// Runs a case under each loader, and returns what all of them printed.
#[track_caller]
fn agreed(loaders: &[Loader], case: &str, libraries: &[impl AsRef<OsStr>]) -> String {
    let first = loaders[0].case(case, libraries).stdout();
    for loader in &loaders[1..] {
        assert_eq!(loader.case(case, libraries).stdout(), first, "{loader:?}");
    }
    first
}

/// glibc, and ours wherever it has some static TLS.
const USUAL: &[Loader] = &[
    Loader::System,
    Loader::Opened,
    Loader::Linked,
    #[cfg(target_arch = "x86_64")]
    Loader::Interpreter,
];
/// Only ours.
const OURS: &[Loader] = USUAL.split_at(1).1;
/// Ours, where it has a reserve of its own.
const RESERVED: &[Loader] = USUAL.split_at(2).1;
