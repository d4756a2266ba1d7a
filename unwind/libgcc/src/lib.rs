#![doc = include_str!("../README.md")]
#![no_std]

// In any other build the crate defines no C symbol, so that it cannot take over the unwinding of a
// test or a build script that links it.
#[cfg(panic = "abort")]
mod c;
#[doc(hidden)]
pub mod counts;

/// Where this crate's source is, for the build script that compiles and links it. It is no part of
/// any API.
#[doc(hidden)]
pub const PACKAGE_DIR: &str = env!("CARGO_MANIFEST_DIR");
