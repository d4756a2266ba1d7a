#![doc = include_str!("../README.md")]
#![no_std]

/// Where this crate's source is, for the build script that compiles and links it.
pub const PACKAGE_DIR: &str = env!("CARGO_MANIFEST_DIR");

// Only the recipe for `ld-underpin.so` compiles with `panic = "abort"`. In any other build, an
// entry point, an allocator and a `memcpy` would take over the program that links this crate.
#[cfg(all(panic = "abort", target_arch = "x86_64"))]
extern crate alloc;

#[cfg(all(panic = "abort", target_arch = "x86_64"))]
mod glibc;
#[cfg(all(panic = "abort", target_arch = "x86_64"))]
mod handover;
#[cfg(all(panic = "abort", target_arch = "x86_64"))]
mod interpreter;
#[cfg(all(panic = "abort", target_arch = "x86_64"))]
mod linux;
#[cfg(all(panic = "abort", target_arch = "x86_64"))]
mod options;
#[cfg(all(panic = "abort", target_arch = "x86_64"))]
mod paths;
#[cfg(all(panic = "abort", target_arch = "x86_64"))]
mod system;
