//! The unwinder's two files, and programs that do not fit the pattern of `tests/cases.rs`.

mod files;
mod mixes;
mod programs;
#[path = "../support/mod.rs"]
mod support;
