#![doc = include_str!("../README.md")]
#![no_std]
#![allow(clippy::missing_safety_doc, reason = "`__private` states the contract of its functions")]
#![cfg(all(
    any(
        all(target_arch = "x86_64", target_pointer_width = "64"),
        all(target_arch = "aarch64", target_pointer_width = "64", target_feature = "neon"),
        target_arch = "x86",
        target_arch = "riscv64",
    ),
    target_endian = "little",
    not(any(windows, target_vendor = "apple", target_os = "uefi", target_os = "cygwin")),
))]

#[cfg(test)]
extern crate std;

#[macro_use]
mod rtti;

#[cfg_attr(target_arch = "x86_64", path = "arch/x86_64.rs")]
#[cfg_attr(target_arch = "aarch64", path = "arch/aarch64.rs")]
#[cfg_attr(target_arch = "x86", path = "arch/i386.rs")]
#[cfg_attr(target_arch = "riscv64", path = "arch/riscv64.rs")]
mod arch;
mod array;
mod exception;
#[macro_use]
mod export;
mod flavour;
mod guard;
mod hash;
mod new;
mod system;

pub use system::{System, ThreadState};

/// What the macros expand to. Each `unsafe extern "C"` function is the body of a symbol that
/// `export/` names, and has the contract that the Itanium C++ ABI or the C++ standard gives that.
#[doc(hidden)]
pub mod __private {
    pub use crate::exception::{catch, memory, personality, pointer, terminate, throw, unexpected};
    pub use crate::flavour::*;
    pub use crate::rtti::{cast, matching};
    pub use underpin_unwind as unwind;

    pub mod support {
        pub use crate::{array::*, guard::*, hash::*, new::*};
    }
}
