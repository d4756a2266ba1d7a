//! A heap made of a platform's pages, for an interpreter that runs before any `malloc` exists.

use core::alloc::{GlobalAlloc, Layout};
use core::cell::Cell;
use core::fmt;
use core::ptr::{self, NonNull};
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;

use crate::platform::Platform;
use crate::support::{Held, Lock};

/// From this size on a block has pages of its own, which go back to the platform when it is freed.
const LARGE: usize = 32 << 10;
/// The size of the first arena. Each later one is twice the one before, up to [`LARGEST_ARENA`].
const FIRST_ARENA: usize = 64 << 10;
const LARGEST_ARENA: usize = 16 << 20;

/// An allocator over [`Platform::allocate_pages`]: an interpreter's `#[global_allocator]`.
///
/// It is also a [`System`](underpin_tls::System) for the TLS runtime, which should have a heap of its
/// own. That runtime is safe in a signal handler if the platform has
/// [`set_signal_mask`](Platform::set_signal_mask). A heap that a handler enters again reports that it
/// has no memory.
pub struct Heap {
    platform: &'static dyn Platform,
    lock: Lock,
    newest: Cell<*mut Arena>,
    /// How many forks lie between the first process and this one.
    forks: AtomicU32,
}

// SAFETY: the cells, and the arenas behind them, are touched only by the holder of the lock.
unsafe impl Sync for Heap {}
// SAFETY: the arenas belong to the heap, and not to any thread.
unsafe impl Send for Heap {}

/// The head of one run of pages, whose rest it hands out.
struct Arena {
    blocks: linked_list_allocator::Heap,
    size: usize,
    older: *mut Arena,
}

impl Heap {
    /// A heap that has no pages yet.
    pub const fn new(platform: &'static dyn Platform) -> Self {
        let (newest, forks) = (Cell::new(ptr::null_mut()), AtomicU32::new(0));
        Self { platform, lock: Lock::new(), newest, forks }
    }

    /// Holds the heap still, so that a child process inherits it in one piece. It has no memory to
    /// give meanwhile. If it serves a TLS runtime, hold that first and let go of that last.
    ///
    /// # Safety
    ///
    /// The same thread next calls [`after_fork_in_parent`](Self::after_fork_in_parent) or
    /// [`after_fork_in_child`](Self::after_fork_in_child).
    pub unsafe fn before_fork(&'static self) {
        self.lock.hold_over_fork(self.platform);
    }

    /// Ends what [`before_fork`](Self::before_fork) began.
    ///
    /// # Safety
    ///
    /// This thread has just called that.
    pub unsafe fn after_fork_in_parent(&self) {
        // SAFETY: by the contract.
        unsafe { self.lock.release_after_fork(self.platform) }
    }

    /// Ends what [`before_fork`](Self::before_fork) began.
    ///
    /// # Safety
    ///
    /// This thread has just called that, and is the only thread of the new process.
    pub unsafe fn after_fork_in_child(&self) {
        self.forks.fetch_add(1, Relaxed);
        // SAFETY: by the contract.
        unsafe { self.lock.release_after_fork(self.platform) }
    }

    /// How many bytes of pages a block gets to itself, if it is a large one.
    fn own_pages(&self, layout: Layout) -> Option<usize> {
        let page = (layout.size() >= LARGE).then(|| self.platform.page_size())?;
        (layout.align() <= page).then(|| layout.size().next_multiple_of(page))
    }

    /// Offers the arenas to `action`, newest first, until it returns something.
    fn search<T>(
        &self,
        _: &Held<'_>,
        mut action: impl FnMut(&mut Arena) -> Option<T>,
    ) -> Option<T> {
        let mut next = self.newest.get();
        // SAFETY: arenas are never freed, and the lock, taken once, makes this the only reference.
        while let Some(arena) = unsafe { next.as_mut() } {
            if let Some(found) = action(arena) {
                return Some(found);
            }
            next = arena.older;
        }
        None
    }

    fn add_arena(&self, held: &Held<'_>, layout: Layout) -> Option<()> {
        let usual = self.search(held, |newest| Some((newest.size * 2).min(LARGEST_ARENA)));
        // The slack covers the head, the padding and the least hole that may be left on each side.
        let needed = layout.size().checked_add(layout.align())?.checked_add(256)?;
        let size = usual.unwrap_or(FIRST_ARENA).max(needed);
        let size = size.checked_next_multiple_of(self.platform.page_size())?;
        let arena = self.platform.allocate_pages(size).ok()?.cast::<Arena>().as_ptr();
        if usual.is_none() {
            // Even the smallest program needs about this much, and one call is cheaper than faults.
            let needed_soon = (FIRST_ARENA / 8 * 3).next_multiple_of(self.platform.page_size());
            self.platform.prepare_to_write(arena.addr(), needed_soon);
        }
        // SAFETY: the pages are fresh, aligned, larger than the head and never freed.
        unsafe {
            let (start, room) = (arena.add(1).cast(), size - size_of::<Arena>());
            let blocks = linked_list_allocator::Heap::new(start, room);
            arena.write(Arena { blocks, size, older: self.newest.replace(arena) });
        }
        Some(())
    }

    fn enter(&self) -> Option<Held<'_>> {
        Some(self.lock.take(self.platform)).filter(Held::is_outermost)
    }
}

// SAFETY: blocks come from disjoint arenas or pages, and fit their layouts. The platform calls
// nothing of ours.
unsafe impl underpin_tls::System for Heap {
    #[inline(never)]
    fn allocate(&self, layout: Layout) -> Option<NonNull<u8>> {
        if let Some(size) = self.own_pages(layout) {
            let pages = self.platform.allocate_pages(size).ok()?;
            self.platform.prepare_to_write(pages.addr().get(), size);
            return Some(pages);
        }
        let held = self.enter()?;
        let take = || self.search(&held, |arena| arena.blocks.allocate_first_fit(layout).ok());
        take().or_else(|| self.add_arena(&held, layout).and_then(|()| take()))
    }

    #[inline(never)]
    unsafe fn deallocate(&self, memory: NonNull<u8>, layout: Layout) {
        if let Some(size) = self.own_pages(layout) {
            // SAFETY: the same layout made this one whole allocation.
            return unsafe { self.platform.free_pages(memory, size) };
        }
        let Some(held) = self.enter() else { return };
        self.search(&held, |Arena { blocks, .. }| {
            // SAFETY: the block lies in this arena, so it came from there, with this layout.
            (blocks.bottom()..blocks.top())
                .contains(&memory.as_ptr())
                .then(|| unsafe { blocks.deallocate(memory, layout) })
        });
    }

    fn abort(&self, message: fmt::Arguments<'_>) -> ! {
        self.platform.abort(message)
    }

    fn block_signals(&self) -> u64 {
        self.platform.set_signal_mask(u64::MAX)
    }

    fn restore_signals(&self, mask: u64) {
        self.platform.set_signal_mask(mask);
    }

    fn wait(&self, word: &AtomicU32, value: u32) {
        self.platform.wait(word, value);
    }

    fn wake(&self, word: &AtomicU32) {
        self.platform.wake(word);
    }

    fn process_id(&self) -> u32 {
        self.forks.load(Relaxed) % (1 << 30)
    }
}

// SAFETY: `System` makes the same promises.
unsafe impl GlobalAlloc for Heap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        underpin_tls::System::allocate(self, layout).map_or(ptr::null_mut(), NonNull::as_ptr)
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: the caller got the block from `alloc`, so it is not null.
        unsafe { underpin_tls::System::deallocate(self, NonNull::new_unchecked(memory), layout) }
    }
}

impl fmt::Debug for Heap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Heap").finish_non_exhaustive()
    }
}
