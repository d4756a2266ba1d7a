//! What differs between processors. Each module provides the same few items:
//!
//! - `thread_pointer`, `prefetch`, `code_was_written` and `is_under_valgrind`;
//! - `call_resolver`, which calls an IFUNC resolver with the arguments that its ABI promises;
//! - `lazy_trampoline`, where the PLT goes to bind a function;
//! - `HWCAPS`, the `glibc-hwcaps` subdirectories that the processor can use;
//! - the macro `pass_caller!`, which adds the return address to a function's arguments.

#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
mod native;

pub(crate) use self::native::*;
