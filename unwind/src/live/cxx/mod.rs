//! What the unwinder knows of C++ runtimes.
//!
//! A personality routine is any function at all, and in general must be called for every frame in
//! both phases. Those of libstdc++ and libc++abi do a known job, so most of the calls can be left
//! out. [`runtime`] establishes that a routine is one of the two, [`types`] that matching a type runs
//! none of the program's code, and [`header`] does to an exception what the routine would.

mod header;
mod runtime;
mod symbols;
mod types;

pub(super) use header::{Catch, Thrown};
pub(super) use runtime::{Family, Runtime};
pub(super) use types::Watched;
