//! Runs the Rust in the manual's page on the loader.

#[cfg(doctest)]
#[doc = include_str!("../../../docs/loader.md")]
struct Manual;
