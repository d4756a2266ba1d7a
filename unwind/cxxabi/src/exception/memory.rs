//! Memory for exceptions: the thread's spare block, which is quicker than the heap; the heap; then a reserve.
//!
//! A spare block is itself from the heap. That matters when a library has a C++ runtime of its own, which
//! frees the block if it drops the last `exception_ptr`.
//!
//! A thread keeps its spare block in a slot that no other uses, so that needs no atomic update. The owner
//! is the address of a [`ThreadState`]. So nothing has to be freed when a thread ends, and a later thread
//! that gets the same address inherits the slot.

use core::alloc::Layout;
use core::cell::UnsafeCell;
use core::mem::{MaybeUninit, offset_of};
use core::ptr::{self, NonNull};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicPtr, AtomicU8, AtomicU64, AtomicUsize};

use super::{Header, Object, Primary};
use crate::{System, ThreadState};

/// The size of a spare block. Every smaller exception gets as much, so that its block can become one.
const SPARE_SIZE: usize = 304;

/// A spare block, or null. It has a cache line to itself.
#[repr(align(64))]
struct Slot(AtomicPtr<Primary>);

const SLOT_COUNT: usize = 64;

static SLOTS: [Slot; SLOT_COUNT] = [const { Slot(AtomicPtr::new(ptr::null_mut())) }; _];

/// Zero until the slot is claimed, and then never changed. They are kept apart from the slots, so that a
/// thread which looks for one does not disturb those that are throwing.
static OWNERS: [AtomicUsize; SLOT_COUNT] = [const { AtomicUsize::new(0) }; _];

const UNITS: usize = u64::BITS as usize;

/// For when the heap is full. A block is a run of units, each of `UNIT` bytes.
#[repr(C, align(16))]
struct Reserve<const UNIT: usize> {
    bytes: UnsafeCell<MaybeUninit<[[u8; UNIT]; UNITS]>>,
    /// A bit for each unit that is in use.
    taken: AtomicU64,
    /// How many units the block has that starts at each.
    lengths: [AtomicU8; UNITS],
}

// SAFETY: each unit is used only by whoever has taken it.
unsafe impl<const UNIT: usize> Sync for Reserve<UNIT> {}

static SMALL_RESERVE: Reserve<SPARE_SIZE> = Reserve::new();
static RESERVE: Reserve<1024> = Reserve::new();

impl<const UNIT: usize> Reserve<UNIT> {
    const fn new() -> Self {
        assert!(UNIT.is_multiple_of(align_of::<Primary>()));
        Self {
            bytes: UnsafeCell::new(MaybeUninit::zeroed()),
            taken: AtomicU64::new(0),
            lengths: [const { AtomicU8::new(0) }; _],
        }
    }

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
        NonNull::new(self.bytes.get().cast::<u8>().wrapping_add(first * UNIT))
    }

    /// Says whether the block was from here.
    fn free(&self, block: NonNull<u8>) -> bool {
        let first = block.addr().get().wrapping_sub(self.bytes.get().addr()) / UNIT;
        let Some(length) = self.lengths.get(first) else { return false };
        self.taken.fetch_and(!Self::run(first, length.load(Relaxed).into()), Release);
        true
    }
}

#[inline(always)]
fn own_slot<S: System>() -> Option<&'static AtomicPtr<Primary>> {
    let thread = ThreadState::current::<S>();
    let number = thread.slot.get() as usize % SLOT_COUNT;
    (OWNERS[number].load(Relaxed) == ptr::from_ref(thread).addr()).then_some(&SLOTS[number].0)
}

#[inline(always)]
fn take_spare<S: System>(size: usize) -> Option<NonNull<Primary>> {
    let slot = own_slot::<S>().filter(|_| size <= SPARE_SIZE)?;
    NonNull::new(slot.load(Relaxed)).inspect(|_| slot.store(ptr::null_mut(), Relaxed))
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

/// The size includes the [`Primary`].
#[cold]
#[inline(never)]
fn allocate_elsewhere<S: System>(size: usize) -> NonNull<Primary> {
    look_for_a_slot(ThreadState::current::<S>());
    if let Some(block) = take_spare::<S>(size) {
        return block;
    }
    let is_small = size <= SPARE_SIZE;
    let from_heap = Layout::from_size_align(size.max(SPARE_SIZE), align_of::<Primary>())
        .ok()
        .and_then(|layout| NonNull::new(S::allocate(layout)));
    let block = from_heap
        .or_else(|| is_small.then(|| SMALL_RESERVE.allocate(size))?)
        .or_else(|| RESERVE.allocate(size))
        .unwrap_or_else(|| super::terminate::out_of_memory::<S>(size))
        .cast::<Primary>();
    // SAFETY: the block is fresh, and large enough.
    unsafe { (*block.as_ptr()).can_be_spare = is_small && from_heap.is_some() };
    block
}

/// # Safety
///
/// The block is the heap's or a reserve's, and is not used again.
#[inline(never)]
unsafe fn free_elsewhere<S: System>(block: NonNull<u8>) {
    if !SMALL_RESERVE.free(block) && !RESERVE.free(block) {
        // SAFETY: it can only be the heap's.
        unsafe { S::free(block) };
    }
}

/// `__cxa_allocate_exception`. It ends the program if there is no memory.
#[inline]
pub extern "C" fn allocate_object<S: System>(size: usize) -> Object {
    let size = size.saturating_add(size_of::<Primary>());
    let block = take_spare::<S>(size).unwrap_or_else(|| allocate_elsewhere::<S>(size));
    // SAFETY: the block has room for the header and then the object.
    unsafe { block.add(1).cast() }
}

/// `__cxa_free_exception`.
#[inline]
pub unsafe extern "C" fn free_object<S: System>(object: Object) {
    let block = Primary::of(object);
    // SAFETY: the object is from `allocate_object`, or from libsupc++'s, which zeroes the header.
    unsafe {
        match own_slot::<S>() {
            Some(slot) if (*block).can_be_spare && slot.load(Relaxed).is_null() => {
                slot.store(block, Relaxed)
            }
            _ => free_elsewhere::<S>(NonNull::new_unchecked(block).cast()),
        }
    }
}

/// `__cxa_allocate_dependent_exception`. The header is that of an empty object.
pub extern "C" fn allocate_header<S: System>() -> *mut Header {
    let block = Primary::of(allocate_object::<S>(0));
    let header = block.wrapping_byte_add(offset_of!(Primary, header)).cast::<Header>();
    // SAFETY: the block is fresh.
    unsafe { header.write_bytes(0, 1) };
    header
}

/// `__cxa_free_dependent_exception`.
pub unsafe extern "C" fn free_header<S: System>(header: *mut Header) {
    // SAFETY: the header is from `allocate_header`.
    unsafe { free_object::<S>(NonNull::new_unchecked(header.add(1)).cast()) }
}

/// `__gnu_cxx::__freeres`, which a leak checker calls once no other thread is running.
pub unsafe extern "C" fn free_spares<S: System>() {
    for block in SLOTS.iter().filter_map(|slot| NonNull::new(slot.0.swap(ptr::null_mut(), Relaxed)))
    {
        // SAFETY: a spare block is the heap's, and its owner has stopped.
        unsafe { S::free(block.cast()) };
    }
}
