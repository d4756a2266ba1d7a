//! Small tools that know nothing of loading.

pub(crate) mod allocator;
pub(crate) mod byte_string;
pub(crate) mod fallible;
#[cfg(feature = "start")]
pub(crate) mod heap;
pub(crate) mod limits;
pub(crate) mod lock;
pub(crate) mod once;
pub(crate) mod pages;
pub(crate) mod shared;
pub(crate) mod sort;
pub(crate) mod unwinding;
