//! The unwinder at work in this process.
//!
//! Each folder uses only those below it:
//!
//! | Folder | Job |
//! |---|---|
//! | [`abi`] | The C functions. An entry point saves its caller's registers |
//! | [`throw`] | The two phases of an exception, and the calls to personality routines |
//! | [`walk`] | Moves up the stack a frame at a time; backtraces |
//! | [`cxx`] | Recognises the C++ runtimes whose answers can be known without asking |
//! | [`tables`], [`cache`], [`paths`] | Where unwind tables come from, and what is remembered of them |

#[macro_use]
mod arch;
pub mod abi;
mod cache;
mod cxx;
mod observer;
#[cfg_attr(all(feature = "linux", target_os = "linux"), path = "os/linux.rs")]
#[cfg_attr(not(all(feature = "linux", target_os = "linux")), path = "os/bare.rs")]
mod os;
mod paths;
pub mod tables;
mod throw;
mod walk;

pub use walk::StackFrame;

use core::fmt;
use core::sync::atomic::AtomicU64;

use crate::{Pointer, Region};
use cache::Cache;
use tables::{Stamp, Tables};

/// The size of an address, and of a register.
const WORD: usize = size_of::<usize>();

/// The slots of an unwinder of a little over 2 MiB.
pub const DEFAULT_CACHE_SLOTS: usize = (2 << 20) / cache::SLOT_SIZE;

/// An unwinder: a source of [`Tables`](tables::Tables), and a cache of what it has learnt from them.
///
/// The cache is stored inline, so keep an unwinder in a `static`. A new one is all zeros if its
/// tables are, as all of this crate's are; it then takes no room in the file, and memory only as
/// it is used.
///
/// `SLOTS` is how many return addresses the cache holds: zero, or a power of two from 32 up. A slot
/// takes 72 bytes on x86-64 and i386, and 136 on aarch64 and riscv64.
#[repr(C)]
pub struct Unwinder<T, const SLOTS: usize = DEFAULT_CACHE_SLOTS> {
    // In this order, a program that throws from few places touches one page.
    tables: T,
    path_usage: paths::Usage,
    cache: Cache<SLOTS>,
    path_words: [AtomicU64; SLOTS],
}

impl<T, const SLOTS: usize> Unwinder<T, SLOTS> {
    /// An unwinder with an empty cache.
    pub const fn new(tables: T) -> Self {
        let path_words = [const { AtomicU64::new(0) }; _];
        Self { tables, path_usage: paths::Usage::new(), cache: Cache::new(), path_words }
    }

    /// The tables that it was made with.
    pub const fn tables(&self) -> &T {
        &self.tables
    }
}

impl<T: Tables, const SLOTS: usize> Unwinder<T, SLOTS> {
    /// Whether what was cached under `stamp` still describes the code or data at `address`.
    ///
    /// # Safety
    ///
    /// What is at `address` stays loaded.
    #[inline(always)]
    unsafe fn is_current(&self, address: usize, stamp: Stamp) -> bool {
        // SAFETY: the caller's promise is the same.
        stamp == Stamp::FOREVER || unsafe { self.ask_tables(address, stamp) }
    }

    /// # Safety
    ///
    /// As for [`Self::is_current`].
    #[inline(never)]
    unsafe fn ask_tables(&self, address: usize, stamp: Stamp) -> bool {
        // SAFETY: the caller's promise is the same.
        stamp.is_known() && unsafe { self.tables.is_current(address, stamp) }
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
/// The word at `address` is readable.
#[inline(always)]
unsafe fn load(address: usize) -> usize {
    // SAFETY: the caller vouches for the address.
    unsafe { core::ptr::with_exposed_provenance::<usize>(address).read_unaligned() }
}

/// The address that a pointer stands for, or zero.
///
/// # Safety
///
/// The pointer is from the tables of code that is loaded.
#[inline(always)]
unsafe fn follow(pointer: Option<Pointer>) -> usize {
    match pointer {
        None => 0,
        Some(Pointer::Direct(address)) => address as usize,
        // SAFETY: the word is part of the loaded module.
        Some(Pointer::Indirect(word)) => unsafe { load(word as usize) },
    }
}
