//! The architecture that the crate was built for. A port adds one module with these items, and an
//! [`Abi`](crate::plan::Abi).

#[macro_use]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
mod native;

pub use native::land;
#[allow(unused_imports, reason = "only Linux needs the last two")]
pub(super) use native::{
    ABI, CALLEE_SAVED, EXCEPTION_DATA, RECIPE_WORDS, authenticate, capture, leave_signal_frame,
    pseudo_register, {SIGRETURN, system_call},
};
