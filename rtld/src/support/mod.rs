//! Small tools that know nothing of loading.

mod allocator;
mod byte_string;
mod exports;
mod fallible;
#[cfg(feature = "start")]
mod heap;
mod limits;
mod lock;
mod once;
mod pages;
mod shared;
pub(crate) mod sort;
pub(crate) mod unwinding;

pub(crate) use self::allocator::LockSafe;
#[cfg(feature = "hosted")]
pub(crate) use self::allocator::pool::{TABLES_LOCK, free_what_waited};
pub use self::byte_string::{ByteString, directory, file_name};
pub use self::fallible::OutOfMemory;
pub(crate) use self::fallible::{
    Box, HashTable, List, TryVec, try_box, try_filled, try_with_capacity,
};
#[cfg(feature = "start")]
pub use self::heap::Heap;
pub use self::limits::Limit;
pub use self::lock::{CMutex, LongLock};
pub(crate) use self::lock::{Held, Lock};
pub use self::once::Once;
pub(crate) use self::once::Slot;
pub(crate) use self::pages::{PageSize, Pages, unmappable};
pub(crate) use self::shared::Shared;
