//! Binds references to definitions: while a library is loaded, and later for `dlsym`.

pub(crate) mod bind;
pub(crate) mod dlsym;
pub(crate) mod index;
pub(crate) mod lazy;
mod needs;
pub(crate) mod relocate;
