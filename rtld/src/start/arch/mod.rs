//! The first and the last instructions of an interpreter, for each architecture.

#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
mod native;

pub(super) use native::jump;
