//! Everything that depends on the processor. Each architecture's module has the same items:
//!
//! - `VARIANT`, `MIN_THREAD_BLOCK` and `init_control_block`: what lies at the thread pointer;
//! - `thread_pointer`;
//! - `get_addr` and `get_addr_slowly`: `__tls_get_addr`, with and without its fast path;
//! - four `resolve_*` functions for TLS descriptors, and `prepare_slow_path`;
//! - `linux`: how to make a system call.

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
compile_error!("underpin-tls supports only x86-64 and aarch64");

#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
mod current;

pub use current::thread_pointer;
pub(crate) use current::{
    MIN_THREAD_BLOCK, VARIANT, get_addr, get_addr_slowly, init_control_block, prepare_slow_path,
    resolve_dynamic, resolve_slowly, resolve_static, resolve_undefined,
};

#[cfg(all(feature = "linux", target_os = "linux"))]
pub(crate) use current::linux;
