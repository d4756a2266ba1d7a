#![doc = include_str!("../README.md")]
#![no_std]
#![deny(unsafe_code)]
#![allow(unexpected_cfgs, reason = "`cargo fuzz` sets `fuzzing`")]

#[cfg(test)]
extern crate std;

pub mod cfi;
mod cursor;
mod error;
pub mod lsda;
#[allow(
    dead_code,
    unused_imports,
    reason = "a build plans for its own architecture; tests, for every one"
)]
mod plan;
#[allow(unsafe_code)]
mod region;

pub use cursor::Pointer;
pub use error::{Error, ErrorKind};
#[cfg(fuzzing)]
#[doc(hidden)]
pub use plan::check::check_recipe;
pub use region::Region;
pub use underpin_elf::Machine;

/// Everything that touches the running process needs ELF and an architecture module.
macro_rules! where_supported {
    ($($item:item)*) => {$(
        #[cfg(all(
            any(
                all(target_arch = "x86_64", target_pointer_width = "64"),
                all(target_arch = "aarch64", target_pointer_width = "64", target_feature = "neon"),
                target_arch = "x86",
                target_arch = "riscv64",
            ),
            target_endian = "little",
            not(any(windows, target_vendor = "apple", target_os = "uefi", target_os = "cygwin")),
        ))]
        $item
    )*};
}

where_supported! {
    #[allow(unsafe_code)]
    mod live;
    #[doc(hidden)]
    pub use live::abi as __private;
    pub use live::{DEFAULT_CACHE_SLOTS, StackFrame, Unwinder, tables};
}
