//! Memory for exceptions: the thread's slot, which is quicker than the heap; the heap; then a reserve.
//!
//! Only a slot's owner fills it, so that needs no atomic update. Any thread may empty it, because an
//! `exception_ptr` can travel. The owner is the address of a [`ThreadState`]. So nothing has to be freed
//! when a thread ends, and a later thread that gets the same address inherits the slot.

use core::alloc::Layout;
use core::cell::UnsafeCell;
use core::mem::MaybeUninit;
use core::ptr::{self, NonNull};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, AtomicUsize};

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

const SLOT_COUNT: usize = 64;

static SLOTS: [Slot; SLOT_COUNT] =
    [const { Slot { bytes: Bytes::new(), is_taken: AtomicBool::new(false) } }; _];

/// Zero until the slot is claimed, and then never changed. They are kept apart from the slots, so that a
/// thread which looks for one does not disturb those that are throwing.
static OWNERS: [AtomicUsize; SLOT_COUNT] = [const { AtomicUsize::new(0) }; _];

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
    own_slot::<S>(size).unwrap_or_else(|| allocate_elsewhere::<S>(size))
}

#[inline(always)]
fn own_slot<S: System>(size: usize) -> Option<NonNull<u8>> {
    let thread = ThreadState::current::<S>();
    let number = thread.slot.get() as usize % SLOT_COUNT;
    let (owner, slot) = (OWNERS[number].load(Relaxed), &SLOTS[number]);
    if size > SLOT_SIZE || owner != ptr::from_ref(thread).addr() || slot.is_taken.load(Acquire) {
        return None;
    }
    slot.is_taken.store(true, Relaxed);
    Some(slot.bytes.start())
}

/// Unless the thread has a slot, it claims the one that it has come to, or moves on to the next. Taking
/// one step for each exception keeps this cheap when all the slots have owners.
fn look_for_a_slot(thread: &ThreadState) {
    let (number, address) = (thread.slot.get(), ptr::from_ref(thread).addr());
    let claim = |owner| (owner == 0).then_some(address);
    let claimed = OWNERS[number as usize % SLOT_COUNT].fetch_update(Relaxed, Relaxed, claim);
    if claimed.is_err_and(|owner| owner != address) {
        thread.slot.set(number.wrapping_add(1));
    }
}

#[cold]
#[inline(never)]
fn allocate_elsewhere<S: System>(size: usize) -> NonNull<u8> {
    look_for_a_slot(ThreadState::current::<S>());
    if let Some(block) = own_slot::<S>(size) {
        return block;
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
    // SAFETY: a block among the slots is the start of one. Any other is as the caller promises.
    unsafe {
        match offset < size_of_val(&SLOTS) {
            true => (*SLOTS.as_ptr().byte_add(offset)).is_taken.store(false, Release),
            false => free_elsewhere::<S>(block),
        }
    }
}

/// # Safety
///
/// The block is from [`allocate`], is no slot, and is not used again.
#[inline(never)]
unsafe fn free_elsewhere<S: System>(block: NonNull<u8>) {
    if !RESERVE.free(block) {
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
