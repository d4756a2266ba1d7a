//! Tells one load of a library from the next by leaving a mark in its memory.
//!
//! A module's last segment ends in the middle of a page, and the rest of that page belongs to nobody.
//! Each load maps it afresh, with zeros or with bytes of the file. So a stamp that is written there
//! is found again for exactly as long as that load lasts.
//!
//! A mark is two words: the stamp, and a seal that tells it from whatever the page started with.
//! Threads, signal handlers and other copies of the unwinder may all write one at once. That needs no
//! order, because each writes a stamp that is new: a mark that is torn or overwritten costs a miss.

use core::mem::MaybeUninit;
use core::ptr;
use core::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use super::Stamp;
use super::image::FIRST_PAGE as PAGE;
use super::stamp::{Kind, mix};
use crate::live::os;

#[repr(C)]
struct Mark {
    stamp: AtomicU64,
    seal: AtomicU64,
}

impl Mark {
    /// The last bytes of the page that a module ends in, if the module leaves them free.
    ///
    /// # Safety
    ///
    /// A module that stays loaded for `'a` ends at `end`.
    #[inline(always)]
    unsafe fn after<'a>(end: usize) -> Option<&'a Self> {
        let place = (end.wrapping_sub(1) | (PAGE - 1)) + 1 - size_of::<Self>();
        // SAFETY: the page is the module's, and nothing but marks uses this part of it.
        (place >= end).then(|| unsafe { &*ptr::with_exposed_provenance(place) })
    }

    fn address(&self) -> usize {
        ptr::from_ref(self).expose_provenance()
    }

    fn seal_for(&self, stamp: Stamp) -> u64 {
        mix(stamp.0, self.address() as u64)
    }

    /// The stamp, if this is a whole mark.
    fn sealed(&self) -> Option<Stamp> {
        let stamp = Stamp(self.stamp.load(Relaxed));
        stamp.payload(Kind::Mark)?;
        (self.seal.load(Relaxed) == self.seal_for(stamp)).then_some(stamp)
    }
}

/// What the kernel last said of a mark's page. A system call on every visit would cost more than
/// reading the FDE, so a page that has been refused is asked about again only after many visits.
struct Page {
    address: usize,
    /// The address of a page, plus [`Self::WRITABLE`] or the number of visits to wait.
    memo: &'static AtomicUsize,
}

impl Page {
    const WRITABLE: usize = 256;

    fn of(mark: &Mark) -> Self {
        static MEMOS: [AtomicUsize; 32] = [const { AtomicUsize::new(0) }; _];
        let address = mark.address() & !(PAGE - 1);
        Self { address, memo: &MEMOS[mix(0, address as u64) as usize % MEMOS.len()] }
    }

    fn was_writable(&self) -> bool {
        self.memo.load(Relaxed) == self.address + Self::WRITABLE
    }

    fn is_writable(&self, mark: &Mark) -> bool {
        let wait = self.memo.load(Relaxed).wrapping_sub(self.address);
        let news = match wait {
            1..Self::WRITABLE => wait - 1,
            _ if os::is_writable(mark.address()) => Self::WRITABLE,
            _ => Self::WRITABLE - 1,
        };
        self.memo.store(self.address + news, Relaxed);
        news == Self::WRITABLE
    }
}

/// Whether the module that ends at `end` is the one that was given `stamp`.
///
/// # Safety
///
/// The module stays loaded during the call.
#[inline(always)]
pub(super) unsafe fn is_on(end: usize, stamp: Stamp) -> bool {
    // SAFETY: the caller's promise is the same.
    unsafe { Mark::after(end) }.is_some_and(|mark| mark.stamp.load(Relaxed) == stamp.0)
}

/// The stamp of the module that ends at `end`, which is marked if it has not been. It is
/// [`Stamp::UNKNOWN`] if there is no room for a mark, or if the page is protected.
///
/// # Safety
///
/// The module stays loaded during the call. Neither it nor its loader uses the memory after its end.
#[inline(never)]
pub(super) unsafe fn stamp(end: usize) -> Stamp {
    // SAFETY: the caller's promise is the same.
    let Some(mark) = (unsafe { Mark::after(end) }) else { return Stamp::UNKNOWN };
    let page = Page::of(mark);
    // The program may have protected the page, so it is not even read until the kernel has been asked.
    if page.was_writable()
        && let Some(stamp) = mark.sealed()
    {
        return stamp;
    } else if !page.is_writable(mark) {
        return Stamp::UNKNOWN;
    }
    mark.sealed().unwrap_or_else(|| {
        let stamp = new_stamp();
        mark.stamp.store(stamp.0, Relaxed);
        mark.seal.store(mark.seal_for(stamp), Relaxed);
        stamp
    })
}

/// Stamps are counted, so none repeats. The count starts from a scrambled 61-bit number, which keeps
/// them apart from the bytes of any file and from the stamps of another copy of the unwinder.
#[cold]
fn new_stamp() -> Stamp {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    if NEXT.load(Relaxed) == 0 {
        let mut now = MaybeUninit::<libc::timespec>::zeroed();
        // SAFETY: the call writes only the `timespec`, for which zeros are valid too.
        let now = unsafe {
            libc::clock_gettime(libc::CLOCK_MONOTONIC, now.as_mut_ptr());
            now.assume_init()
        };
        // The time tells this copy from an earlier one that was loaded at the same address.
        let parts = [NEXT.as_ptr().addr() as u64, now.tv_sec as u64, now.tv_nsec as u64];
        _ = NEXT.compare_exchange(0, parts.into_iter().fold(0, mix) | 1, Relaxed, Relaxed);
    }
    Stamp::new(Kind::Mark, NEXT.fetch_add(1, Relaxed))
}
