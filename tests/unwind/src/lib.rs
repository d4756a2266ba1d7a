//! Runs the Rust in the manual's page on unwinding.

#[cfg(doctest)]
#[doc = include_str!("../../../docs/unwinding.md")]
struct Manual;
