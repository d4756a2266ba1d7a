//! Memory for exceptions: a few slots that are quicker than the heap, then the heap, then a reserve.
//!
//! The slots belong to no thread, so nothing has to be freed when a thread ends. Each thread goes back
//! to the slot that it last got, which keeps threads apart.

use core::alloc::Layout;
use core::cell::UnsafeCell;
use core::mem::MaybeUninit;
use core::ptr::NonNull;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU8, AtomicU64};

use super::{Header, Object, Primary};
use crate::{System, ThreadState};

const ALIGNMENT: usize = align_of::<Primary>();

#[repr(C, align(16))]
struct Bytes<const N: usize>(UnsafeCell<MaybeUninit<[u8; N]>>);

// SAFETY: each part is used only by whoever has claimed it.
unsafe impl<const N: usize> Sync for Bytes<N> {}

impl<const N: usize> Bytes<N> {
    const fn new() -> Self {
        Self(UnsafeCell::new(MaybeUninit::zeroed()))
    }

    fn start(&self) -> NonNull<u8> {
        NonNull::from(&self.0).cast()
    }
}

/// With its flag, a slot fills five cache lines.
const SLOT_SIZE: usize = 304;

#[repr(C, align(64))]
struct Slot {
    bytes: Bytes<SLOT_SIZE>,
    is_taken: AtomicBool,
}

static SLOTS: [Slot; 32] =
    [const { Slot { bytes: Bytes::new(), is_taken: AtomicBool::new(false) } }; _];

const UNIT: usize = 1024;
const UNITS: usize = u64::BITS as usize;

/// For when the heap is full. A block is a run of units.
struct Reserve {
    bytes: Bytes<{ UNIT * UNITS }>,
    /// A bit for each unit that is in use.
    taken: AtomicU64,
    /// How many units the block has that starts at each.
    lengths: [AtomicU8; UNITS],
}

static RESERVE: Reserve = Reserve {
    bytes: Bytes::new(),
    taken: AtomicU64::new(0),
    lengths: [const { AtomicU8::new(0) }; _],
};

impl Reserve {
    fn run(first: usize, length: usize) -> u64 {
        u64::MAX >> (UNITS - length) << first
    }

    fn allocate(&self, size: usize) -> Option<NonNull<u8>> {
        let length = size.div_ceil(UNIT);
        let first = (0..=UNITS.checked_sub(length)?).find(|&first| {
            let run = Self::run(first, length);
            self.taken
                .fetch_update(Acquire, Relaxed, |taken| (taken & run == 0).then_some(taken | run))
                .is_ok()
        })?;
        self.lengths[first].store(length as u8, Relaxed);
        NonNull::new(self.bytes.start().as_ptr().wrapping_add(first * UNIT))
    }

    /// Says whether the block was from here.
    fn free(&self, block: NonNull<u8>) -> bool {
        let first = block.addr().get().wrapping_sub(self.bytes.start().addr().get()) / UNIT;
        let Some(length) = self.lengths.get(first) else { return false };
        self.taken.fetch_and(!Self::run(first, length.load(Relaxed).into()), Release);
        true
    }
}

/// A block of a size above zero, aligned for any fundamental type. It ends the program if there is none.
#[inline(always)]
pub(crate) fn allocate<S: System>(size: usize) -> NonNull<u8> {
    let slot = &SLOTS[ThreadState::current::<S>().slot.get() as usize % SLOTS.len()];
    if size <= SLOT_SIZE && !slot.is_taken.swap(true, Acquire) {
        slot.bytes.start()
    } else {
        allocate_elsewhere::<S>(size)
    }
}

#[cold]
#[inline(never)]
fn allocate_elsewhere<S: System>(size: usize) -> NonNull<u8> {
    if size <= SLOT_SIZE {
        let number = &ThreadState::current::<S>().slot;
        number.set(number.get().wrapping_add(1));
        let slot = &SLOTS[number.get() as usize % SLOTS.len()];
        if !slot.is_taken.swap(true, Acquire) {
            return slot.bytes.start();
        }
    }
    let from_heap = Layout::from_size_align(size, ALIGNMENT)
        .ok()
        .and_then(|layout| NonNull::new(S::allocate(layout)));
    from_heap
        .or_else(|| RESERVE.allocate(size))
        .unwrap_or_else(|| super::terminate::out_of_memory::<S>(size))
}

/// # Safety
///
/// The block is from [`allocate`], and is not used again.
#[inline(always)]
pub(crate) unsafe fn free<S: System>(block: NonNull<u8>) {
    let offset = block.addr().get().wrapping_sub(SLOTS.as_ptr().addr());
    if let Some(slot) = SLOTS.get(offset / size_of::<Slot>()) {
        slot.is_taken.store(false, Release);
    } else if !RESERVE.free(block) {
        // SAFETY: it can only be the heap's.
        unsafe { S::free(block) };
    }
}

/// `__cxa_allocate_exception`.
pub extern "C" fn allocate_object<S: System>(size: usize) -> Object {
    // SAFETY: the block has room for the header and then the object.
    unsafe { allocate::<S>(size.saturating_add(size_of::<Primary>())).add(size_of::<Primary>()) }
}

/// `__cxa_free_exception`.
#[inline]
pub unsafe extern "C" fn free_object<S: System>(object: Object) {
    // SAFETY: the object is from `allocate_object`.
    unsafe { free::<S>(object.sub(size_of::<Primary>())) }
}

/// `__cxa_allocate_dependent_exception`.
pub extern "C" fn allocate_header<S: System>() -> *mut Header {
    let header = allocate::<S>(size_of::<Header>()).cast::<Header>();
    // SAFETY: the block is that large.
    unsafe { header.write_bytes(0, 1) };
    header.as_ptr()
}

/// `__cxa_free_dependent_exception`.
pub unsafe extern "C" fn free_header<S: System>(header: *mut Header) {
    // SAFETY: the header is from `allocate_header`.
    unsafe { free::<S>(NonNull::new_unchecked(header).cast()) }
}
