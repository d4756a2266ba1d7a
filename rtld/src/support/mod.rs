//! Small tools that know nothing of loading.

pub(crate) mod byte_string;
pub(crate) mod fallible;
pub(crate) mod limits;
pub(crate) mod lock;
pub(crate) mod shared;
pub(crate) mod sort;
