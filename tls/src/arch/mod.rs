//! Everything that depends on the processor. Each architecture's module has the same items:
//!
//! - `VARIANT`, `MIN_THREAD_BLOCK` and `init_control_block`: what lies at the thread pointer;
//! - `OFFSET_BIAS`: see [`TlsIndex::OFFSET_BIAS`](crate::TlsIndex::OFFSET_BIAS);
//! - `thread_pointer`, and any other function that is part of the API there;
//! - `get_addr` and `get_addr_slowly`: `__tls_get_addr`, with and without its fast path;
//! - four `resolve_*` functions for TLS descriptors, and `prepare_slow_path`;
//! - `linux`: how to make a system call.

#[cfg(not(any(
    target_arch = "x86_64",
    target_arch = "aarch64",
    target_arch = "x86",
    target_arch = "riscv64"
)))]
compile_error!("underpin-tls supports only x86-64, aarch64, i386 and riscv64");

#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86", path = "i386.rs")]
#[cfg_attr(target_arch = "riscv64", path = "riscv64.rs")]
mod current;

pub use current::*;
