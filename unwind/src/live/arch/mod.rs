//! The architecture that the crate was built for. A port adds one module with these items, and an
//! [`Abi`](crate::plan::Abi).

#[macro_use]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
mod native;

pub use native::land;
pub(super) use native::{
    ABI, EXCEPTION_DATA, authenticate, capture, leave_signal_frame, pseudo_register,
};
#[allow(unused_imports, reason = "only Linux needs them")]
pub(super) use native::{SIGRETURN, system_call};

pub(super) const RECIPE_WORDS: usize = ABI.callee_saved.len().div_ceil(8);

/// The address of a symbol, or zero if nothing defines it.
macro_rules! weak_address {
    ($symbol:literal) => {
        // SAFETY: this only reads the global offset table.
        unsafe { got_address!(concat!(".weak ", $symbol), $symbol) }
    };
}
