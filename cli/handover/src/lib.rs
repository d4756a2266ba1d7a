#![doc = include_str!("../README.md")]
#![no_std]

pub mod protocol;

/// Where this crate's source is, for the build script that compiles and links it.
pub const PACKAGE_DIR: &str = env!("CARGO_MANIFEST_DIR");

// Only the recipe compiles with `panic = "abort"`. In any other build, an allocator and a `memcpy`
// would take over the program that links this crate.
#[cfg(panic = "abort")]
extern crate alloc;

#[cfg(panic = "abort")]
mod takeover;
