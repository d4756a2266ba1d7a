//! The crate's public interface. This program's own panics go through the exported unwinder.

mod lsda;
mod registry;
#[cfg(feature = "linux")]
mod stamps;
mod walks;
