//! A `libunwind.so.1` in the same process, which is LLVM's or another copy of this unwinder.

use core::mem;
use core::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use underpin_elf::{Elf, Name, Wanted};

use super::{DlFindObject, Found, Stamp, Tables, contains, iterate_phdr};
use crate::error::{ErrorKind, Result};

/// The frames that were registered with a `libunwind.so.1` which comes before us in the search order.
///
/// That library then serves the program's throws and its JITs, but glibc still calls libgcc_s for
/// `backtrace` and to cancel a thread. libgcc sees those frames too, because it calls
/// `_Unwind_Find_FDE` by name. This is for `underpin-libgcc`, and is no part of the API.
#[derive(Clone, Copy, Debug)]
pub struct Libunwind;

type FindFde = unsafe extern "C" fn(usize, *mut [usize; 3]) -> usize;

// SAFETY: whoever registered the tables vouched for them, and nothing is cached.
unsafe impl Tables for Libunwind {
    #[inline]
    unsafe fn find(&self, pc: usize) -> Result<Found> {
        // SAFETY: the function takes any address, and fills in the three bases.
        match Self::find_fde().map_or(0, |find_fde| unsafe { find_fde(pc, &mut [0; 3]) }) {
            0 => Err(ErrorKind::NoModule.at(pc as u64)),
            fde => Ok(Found::at(fde as u64, Stamp::UNKNOWN)),
        }
    }

    #[inline(always)]
    unsafe fn is_current(&self, _pc: usize, _stamp: Stamp) -> bool {
        false
    }
}

impl Libunwind {
    /// Whether the process has one, wherever it comes in the search order.
    pub fn is_loaded() -> bool {
        /// The stamp of the list of modules when it was last searched, then the answer in one bit.
        static LAST: AtomicU64 = AtomicU64::new(0);
        let now = iterate_phdr::first(&mut |_, stamp| Some(stamp)).unwrap_or(Stamp::UNKNOWN).0 << 1;
        let mut last = LAST.load(Relaxed);
        if now == 0 || last & !1 != now {
            let found = iterate_phdr::first(&mut |module, _| {
                // SAFETY: the image does not outlive the callback.
                is_one(&unsafe { module.image() }).then_some(())
            });
            last = now | u64::from(found.is_some());
            LAST.store(last, Relaxed);
        }
        last & 1 != 0
    }

    /// The first `_Unwind_Find_FDE` in the search order, if it is such a library's. Anyone else's
    /// may be a wrapper that leads back here.
    #[inline]
    fn find_fde() -> Option<FindFde> {
        const NOT_ASKED: usize = 0;
        const NONE: usize = 1;
        static ANSWER: AtomicUsize = AtomicUsize::new(NOT_ASKED);
        unsafe extern "C" {
            fn _Unwind_Find_FDE();
        }
        if ANSWER.load(Relaxed) == NOT_ASKED {
            // SAFETY: this only reads the global offset table.
            let first = unsafe { got_address!("", "{name}", name = sym _Unwind_Find_FDE) };
            // SAFETY: the loader keeps a module for as long as we are bound to it.
            let is_theirs = unsafe { is_in_another(first, ANSWER.as_ptr().addr()) };
            ANSWER.store(if is_theirs { first } else { NONE }, Relaxed);
        }
        let answer = ANSWER.load(Relaxed);
        // SAFETY: it is the address of that function.
        (answer != NONE).then(|| unsafe { mem::transmute::<usize, FindFde>(answer) })
    }
}

/// Whether `address` is in a libunwind that does not also hold `own`.
///
/// # Safety
///
/// The module that holds `address` stays loaded.
#[cold]
#[inline(never)]
unsafe fn is_in_another(address: usize, own: usize) -> bool {
    // SAFETY: the caller's promise is the same.
    let module = unsafe { DlFindObject.image(address) };
    module.is_some_and(|(image, _)| !contains(&image, own) && is_one(&image))
}

/// No other unwinder defines this variable, and it does not change when a package renames the file.
#[inline(never)]
fn is_one(image: &Elf<'_>) -> bool {
    let Ok(Some(dynamic)) = &image.dynamic_in_use() else { return false };
    let Ok(symbols) = &dynamic.symbols() else { return false };
    symbols.find(&Name::new(b"unw_local_addr_space"), Wanted::Default).is_some()
}
