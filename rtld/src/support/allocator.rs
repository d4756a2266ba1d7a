//! Memory for what is changed under the tables lock.
//!
//! In a host, the global allocator is foreign code. It may call the loader, and its own lock may be
//! held by a thread that waits for ours, as in `fork`. So the holder of the hosted loader's tables
//! lock never calls it: new blocks come from a pool, and old ones are freed later.

use core::alloc::Layout;
use core::ptr::NonNull;

use allocator_api2::alloc::{AllocError, Allocator};

/// The global allocator, except under that lock.
#[derive(Clone, Copy, Default)]
pub(crate) struct LockSafe;

// SAFETY: each block is freed to where it came from, with the layout that it was allocated with.
unsafe impl Allocator for LockSafe {
    #[inline]
    fn allocate(&self, layout: Layout) -> Result<NonNull<[u8]>, AllocError> {
        // No collection asks for an empty block.
        if layout.size() == 0 {
            return Err(AllocError);
        }
        #[cfg(feature = "hosted")]
        let block = pool::allocate(layout);
        #[cfg(not(feature = "hosted"))]
        // SAFETY: the size is not zero.
        let block = unsafe { alloc::alloc::alloc(layout) };
        NonNull::new(core::ptr::slice_from_raw_parts_mut(block, layout.size())).ok_or(AllocError)
    }

    #[inline]
    unsafe fn deallocate(&self, block: NonNull<u8>, layout: Layout) {
        // SAFETY: the caller gives up a block of that layout.
        unsafe {
            #[cfg(feature = "hosted")]
            pool::deallocate(block, layout);
            #[cfg(not(feature = "hosted"))]
            alloc::alloc::dealloc(block.as_ptr(), layout);
        }
    }
}

#[cfg(feature = "hosted")]
pub(crate) mod pool {
    use core::alloc::Layout;
    use core::cell::UnsafeCell;
    use core::ptr::{self, NonNull};
    use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
    use core::sync::atomic::{AtomicPtr, AtomicUsize};

    use crate::support::Lock;

    /// The hosted loader's tables lock. Only its holder allocates here, and any thread may free.
    pub static TABLES_LOCK: Lock = Lock::new();

    /// Every size is a power of two, and every block is aligned to the smallest.
    const SMALLEST: usize = 32;
    /// The size of the first chunk. Each later one is twice the one before.
    const FIRST: usize = 64 << 10;

    #[repr(C, align(32))]
    struct FirstChunk(UnsafeCell<[u8; FIRST]>);
    // SAFETY: each byte belongs to one block, and so to one owner at a time.
    unsafe impl Sync for FirstChunk {}

    /// A block that is not in use.
    struct Free {
        next: *mut Free,
        layout: Layout,
    }

    /// Most processes need no more than this, which costs no system call.
    static FIRST_CHUNK: FirstChunk = FirstChunk(UnsafeCell::new([0; FIRST]));
    /// Where the later chunks start, or 0. The one at index `n` has `FIRST << n` bytes.
    static CHUNKS: [AtomicUsize; 24] = [const { AtomicUsize::new(0) }; _];
    /// The index of the newest chunk, and how many of its bytes are taken.
    static NEWEST: [AtomicUsize; 2] = [const { AtomicUsize::new(0) }; _];
    /// The pool's free blocks, by the logarithm of their size.
    static FREE: [AtomicPtr<Free>; 40] = [const { AtomicPtr::new(ptr::null_mut()) }; _];
    /// The global allocator's blocks that were given up under the lock.
    static TO_FREE: AtomicPtr<Free> = AtomicPtr::new(ptr::null_mut());

    /// Any block must have room for a [`Free`].
    fn padded(layout: Layout) -> Layout {
        let (size, align) = (layout.size().max(size_of::<Free>()), layout.align());
        // SAFETY: both come from layouts, and nothing here comes near the greatest size.
        unsafe { Layout::from_size_align_unchecked(size, align.max(align_of::<Free>())) }
    }

    fn is_locked_by_us() -> bool {
        TABLES_LOCK.is_held_by(underpin_tls::thread_pointer().addr())
    }

    /// Null if there is no memory.
    #[inline(never)]
    pub(super) fn allocate(layout: Layout) -> *mut u8 {
        match is_locked_by_us() {
            true => take(padded(layout)).unwrap_or_default(),
            // SAFETY: the size is not zero.
            false => unsafe { alloc::alloc::alloc(padded(layout)) },
        }
    }

    /// # Safety
    ///
    /// `block` came from [`allocate`] with this layout, and is not used again.
    #[inline(never)]
    pub(super) unsafe fn deallocate(block: NonNull<u8>, layout: Layout) {
        let is_usual = !is_in(0, block) && NEWEST[0].load(Relaxed) == 0 && !is_locked_by_us();
        // SAFETY: by the contract. In the usual case the block cannot be the pool's.
        unsafe {
            match is_usual {
                true => alloc::alloc::dealloc(block.as_ptr(), padded(layout)),
                false => give_back(block, padded(layout)),
            }
        }
    }

    fn is_in(index: usize, block: NonNull<u8>) -> bool {
        chunk(index) != 0 && block.addr().get().wrapping_sub(chunk(index)) < FIRST << index
    }

    fn size_class(layout: Layout) -> usize {
        layout.size().max(SMALLEST).next_power_of_two().ilog2() as usize
    }

    fn chunk(index: usize) -> usize {
        if index == 0 {
            FIRST_CHUNK.0.get().expose_provenance()
        } else {
            CHUNKS[index].load(Relaxed)
        }
    }

    /// The caller holds the lock.
    #[inline(never)]
    fn take(layout: Layout) -> Option<*mut u8> {
        let class = size_class(layout);
        let list = FREE.get(class).filter(|_| layout.align() <= SMALLEST)?;
        // SAFETY: a listed block holds a `Free`, and no other thread takes blocks off the list.
        let next = |block: *mut Free| Some(unsafe { block.as_ref() }?.next);
        let block = match list.fetch_update(AcqRel, Acquire, next) {
            Ok(used) => used.cast(),
            Err(_) => ptr::with_exposed_provenance_mut(carve(1 << class)?),
        };
        Some(block)
    }

    fn carve(size: usize) -> Option<usize> {
        let [mut index, mut taken] = NEWEST.each_ref().map(|word| word.load(Relaxed));
        if taken + size > FIRST << index {
            index = (index + 1..CHUNKS.len()).find(|index| FIRST << index >= size)?;
            CHUNKS[index].store(underpin_tls::kernel::map_zeroed(FIRST << index)?, Relaxed);
            NEWEST[0].store(index, Release);
            taken = 0;
        }
        NEWEST[1].store(taken + size, Relaxed);
        Some(chunk(index) + taken)
    }

    /// # Safety
    ///
    /// `block` has this padded layout, is the pool's or the global allocator's, and is not used again.
    #[inline(never)]
    unsafe fn give_back(block: NonNull<u8>, layout: Layout) {
        let list = if (0..=NEWEST[0].load(Acquire)).any(|index| is_in(index, block)) {
            &FREE[size_class(layout)]
        } else if is_locked_by_us() {
            &TO_FREE
        } else {
            // SAFETY: by the contract.
            return unsafe { alloc::alloc::dealloc(block.as_ptr(), layout) };
        };
        let block = block.cast::<Free>().as_ptr();
        let _ = list.fetch_update(AcqRel, Acquire, |next| {
            // SAFETY: the block has room, and is ours until it is in the list.
            unsafe { block.write(Free { next, layout }) };
            Some(block)
        });
    }

    /// The caller holds the load lock, as those who allocated the blocks did. A thread sanitiser sees
    /// that lock, and none of ours.
    pub fn free_what_waited() {
        if TO_FREE.load(Relaxed).is_null() || is_locked_by_us() {
            return;
        }
        let mut block = TO_FREE.swap(ptr::null_mut(), Acquire);
        while !block.is_null() {
            // SAFETY: the whole list is now ours, and each block notes its own layout.
            unsafe {
                let Free { next, layout } = block.read();
                alloc::alloc::dealloc(block.cast(), layout);
                block = next;
            }
        }
    }
}
