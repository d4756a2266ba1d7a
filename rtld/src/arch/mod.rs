//! What differs between processors. Each module provides the same few items:
//!
//! - `prefetch`, `code_was_written` and `is_under_valgrind`;
//! - `call_resolver`, which calls an IFUNC resolver with the arguments that its ABI promises;
//! - `lazy_trampoline`, where the PLT goes to bind a function, and `PLT_WORDS`: in which words of
//!   the GOT the PLT finds the object, and the trampoline;
//! - `call_beneath`, which makes a call from a frame that has a given personality routine;
//! - `HWCAPS`, the `glibc-hwcaps` subdirectories that the processor can use;
//! - the macro `pass_caller!`, which adds the return address to a function's arguments, and
//!   `pass_own_address!`.

#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86", path = "i386.rs")]
#[cfg_attr(target_arch = "riscv64", path = "riscv64.rs")]
mod native;

use core::ffi::c_int;

pub(crate) use self::native::*;

/// What `lazy_trampoline` calls, with the object from the GOT and the index of a relocation.
pub(crate) trait FirstCall {
    extern "C" fn bind(&self, relocation: usize) -> usize;
}

/// What an unwinder calls as it passes the frame of `call_beneath`.
pub(crate) trait Personality {
    unsafe extern "C" fn personality(version: c_int, actions: c_int) -> c_int;
}
