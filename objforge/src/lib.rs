#![doc = include_str!("../README.md")]
#![no_std]

#[cfg(feature = "alloc")]
extern crate alloc;
#[cfg(feature = "std")]
extern crate std;
// The derives name this crate, and `frozen` uses them itself.
#[cfg(all(feature = "frozen", target_endian = "little"))]
extern crate self as underpin_objforge;

#[cfg(all(
    feature = "cxx",
    any(target_arch = "x86_64", target_arch = "aarch64"),
    target_endian = "little",
    target_pointer_width = "64",
    not(any(windows, target_vendor = "apple")),
))]
pub mod cxx;
#[cfg(all(feature = "dotnet", target_pointer_width = "64"))]
pub mod dotnet;
// Segments are little-endian, and are read in place.
#[cfg(all(feature = "frozen", target_endian = "little"))]
pub mod frozen;
#[cfg(feature = "rtti")]
pub mod rtti;
#[cfg(feature = "stack")]
pub mod stack;

#[cfg(feature = "stack")]
pub use stack::{Arena, Own, Slot};
