//! The unwinder at work in this process.
//!
//! An entry point ([`exports`]) saves its caller's registers and starts a [`walk`]. For each frame,
//! the walk asks the [`cache`], which [`describe`] fills from the [`tables`]. The two phases of an
//! exception are in [`throw`], which consults each frame's [`personality`] routine, or what [`cxx`]
//! remembers of it. Backtraces are in [`trace`].

#[macro_use]
mod arch;
mod c_personality;
mod cache;
mod context;
mod cxx;
mod describe;
pub mod exports;
mod frame;
mod itanium;
#[cfg_attr(all(feature = "linux", target_os = "linux"), path = "os/linux.rs")]
#[cfg_attr(not(all(feature = "linux", target_os = "linux")), path = "os/bare.rs")]
mod os;
mod personality;
mod progress;
mod quick;
pub mod tables;
mod throw;
mod trace;
mod walk;

pub use trace::StackFrame;

use core::fmt;
use core::sync::atomic::AtomicUsize;

use crate::Region;
use cache::Cache;

/// As many slots as fit in 2 MiB.
pub const DEFAULT_CACHE_SLOTS: usize = (2 << 20) / cache::SLOT_SIZE;

/// An unwinder: a source of [`Tables`](tables::Tables), and a cache of what it has learnt from them.
///
/// The cache is stored inline, so keep an unwinder in a `static`. A new one is all zeros if its
/// tables are, as all of this crate's are; it then takes no room in the file, and memory only as
/// it is used.
///
/// `SLOTS` is how many return addresses the cache holds: zero, or a power of two from 32 up. A slot
/// has 64 bytes on x86-64 and 128 on aarch64.
#[repr(C)]
pub struct Unwinder<T, const SLOTS: usize = DEFAULT_CACHE_SLOTS> {
    // In this order, a program that throws from few places touches one page.
    tables: T,
    /// The address of the C++ personality routine, once it is found in a module that stays.
    cxx_personality: AtomicUsize,
    layouts: cxx::Layouts,
    cache: Cache<SLOTS>,
}

impl<T, const SLOTS: usize> Unwinder<T, SLOTS> {
    /// An unwinder with an empty cache.
    pub const fn new(tables: T) -> Self {
        Self {
            tables,
            cxx_personality: AtomicUsize::new(0),
            layouts: cxx::Layouts::new(),
            cache: Cache::new(),
        }
    }

    /// The tables that it was made with.
    pub const fn tables(&self) -> &T {
        &self.tables
    }
}

impl<T: fmt::Debug, const SLOTS: usize> fmt::Debug for Unwinder<T, SLOTS> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut unwinder = f.debug_struct("Unwinder");
        unwinder.field("tables", &self.tables).field("slots", &SLOTS).finish_non_exhaustive()
    }
}

/// The memory that tables are read from.
///
/// # Safety
///
/// Only well-formed tables of code that stays loaded, and what they point to, are read through it.
#[inline(always)]
unsafe fn memory() -> Region<'static> {
    // SAFETY: the caller's promise is the one that `live` asks for.
    unsafe { Region::live() }
}

/// # Safety
///
/// The eight bytes at `address` are readable.
#[inline(always)]
unsafe fn load(address: u64) -> u64 {
    // SAFETY: the caller vouches for the address.
    unsafe { core::ptr::with_exposed_provenance::<u64>(address as usize).read_unaligned() }
}
