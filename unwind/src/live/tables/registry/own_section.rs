//! The `.eh_frame` that a static program's start-up code registers.
//!
//! It has every function of the program in it, and most programs never throw. So registering only
//! sets memory aside, and the first look-up builds an index there.

use core::alloc::{GlobalAlloc, Layout};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};
use core::{ptr, slice};

use crate::cfi::EhFrame;
use crate::live::memory;
use crate::live::tables::image;

/// The smallest FDE that compilers emit.
const MIN_FDE_SIZE: usize = 20;

/// The distances from the section to a function and to its FDE.
type Entry = (i32, u32);

/// It is used once, and its memory is kept: the section goes only when the program does.
pub(super) struct OwnSection {
    claimed: AtomicBool,
    /// Zero unless the section is registered. Storing it publishes the next three.
    start: AtomicUsize,
    token: AtomicUsize,
    entries: AtomicPtr<Entry>,
    capacity: AtomicUsize,
    /// Whether someone has set out to build the index.
    building: AtomicBool,
    /// Zero until the index is whole. Until then, and if it does not fit, look-ups are linear.
    len: AtomicUsize,
}

impl OwnSection {
    pub(super) const fn new() -> Self {
        // SAFETY: every field is an atomic integer, flag or pointer.
        unsafe { core::mem::zeroed() }
    }

    /// Takes the section at `start`, if it is the first to be offered from the unwinder's own image.
    ///
    /// # Safety
    ///
    /// The section is well formed, and does not change.
    pub(super) unsafe fn adopt(
        &self,
        start: usize,
        token: usize,
        allocator: &impl GlobalAlloc,
    ) -> Option<()> {
        let header = Some(weak_address!("__ehdr_start")).filter(|&header| header != 0)?;
        // SAFETY: the linker defines the symbol only if the header is mapped.
        let capacity =
            image::constant_bytes_from(&unsafe { image::at(header) }?, start)? / MIN_FDE_SIZE + 1;
        let layout = Layout::array::<Entry>(capacity).ok()?;
        (!self.claimed.swap(true, Relaxed)).then_some(())?;
        // SAFETY: the layout is not empty.
        let entries = unsafe { allocator.alloc(layout) };
        self.entries.store(entries.cast(), Relaxed);
        self.capacity.store(if entries.is_null() { 0 } else { capacity }, Relaxed);
        self.token.store(token, Relaxed);
        self.start.store(start, Release);
        Some(())
    }

    /// Forgets the section if it is the one at `start`, and gives its token.
    pub(super) fn remove(&self, start: usize) -> Option<usize> {
        let removed = start != 0 && self.start.compare_exchange(start, 0, Acquire, Relaxed).is_ok();
        removed.then(|| self.token.load(Relaxed))
    }

    /// The address of the FDE that covers `pc`.
    #[inline(never)]
    pub(super) fn find(&self, pc: usize) -> Option<u64> {
        let start = Some(self.start.load(Acquire) as u64).filter(|&start| start != 0)?;
        // SAFETY: the caller of `adopt` vouched for the section, and the image is never unloaded.
        let section = EhFrame::at(unsafe { memory() }, start);
        if !self.building.swap(true, Relaxed) {
            self.len.store(self.build(&section, start).unwrap_or(0), Release);
        }
        let len = self.len.load(Acquire);
        if len == 0 {
            return section.scan(pc as u64).ok();
        }
        // SAFETY: that many entries have been written, and never will be again.
        let entries = unsafe { slice::from_raw_parts(self.entries.load(Relaxed), len) };
        let distance = (pc as u64).wrapping_sub(start) as i64;
        let after = entries.partition_point(|&(function, _)| i64::from(function) <= distance);
        let fde = start + u64::from(entries.get(after.checked_sub(1)?)?.1);
        section.covering(fde, pc as u64).ok()
    }

    #[inline(never)]
    fn build(&self, section: &EhFrame<'_>, start: u64) -> Option<usize> {
        let (entries, capacity) = (self.entries.load(Relaxed), self.capacity.load(Relaxed));
        let mut len = 0;
        for fde in section.fdes() {
            let fde = fde.ok().filter(|_| len < capacity)?;
            let function = (fde.range().start.wrapping_sub(start) as i64).try_into().ok()?;
            // SAFETY: there is room, and only the one builder touches the entries until it is done.
            unsafe {
                ptr::write(entries.add(len), (function, (fde.address() - start).try_into().ok()?))
            };
            len += 1;
        }
        // SAFETY: as above; with any entries written, the pointer is not null.
        sort(unsafe { slice::from_raw_parts_mut(Some(entries).filter(|_| len > 0)?, len) });
        Some(len)
    }
}

/// Heapsort: unlike the standard library's sort, it is tiny and needs no stack.
fn sort(entries: &mut [Entry]) {
    let sift_down = |heap: &mut [Entry], mut parent: usize| {
        while let Some(left) = heap.get(2 * parent + 1) {
            let right_is_greater = heap.get(2 * parent + 2).is_some_and(|right| right.0 > left.0);
            let child = 2 * parent + 1 + usize::from(right_is_greater);
            if heap[parent].0 >= heap[child].0 {
                break;
            }
            heap.swap(parent, child);
            parent = child;
        }
    };
    (0..entries.len() / 2).rev().for_each(|parent| sift_down(entries, parent));
    for end in (1..entries.len()).rev() {
        entries.swap(0, end);
        sift_down(&mut entries[..end], 0);
    }
}

#[cfg(test)]
proptest::proptest! {
    #[test]
    fn entries_are_sorted_by_function(functions: std::vec::Vec<i32>) {
        let mut entries: std::vec::Vec<Entry> = functions.iter().map(|&f| (f, f as u32)).collect();
        let mut expected = entries.clone();
        expected.sort_unstable();
        sort(&mut entries);
        assert_eq!(entries, expected);
    }
}
