//! Counts heap allocations.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

thread_local!(static COUNT: Cell<usize> = const { Cell::new(0) });
thread_local!(static HELD: Cell<usize> = const { Cell::new(0) });

/// The system's allocator, counting. Make it the `#[global_allocator]`.
pub struct Counting;

// SAFETY: it only forwards to the system's.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        COUNT.set(COUNT.get() + 1);
        HELD.set(HELD.get().wrapping_add(layout.size()));
        // SAFETY: the caller's contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        HELD.set(HELD.get().wrapping_sub(layout.size()));
        // SAFETY: the caller's contract.
        unsafe { System.dealloc(memory, layout) }
    }
}

/// How often `job` allocates on this thread.
pub fn during(job: impl FnOnce()) -> usize {
    let start = COUNT.get();
    drop(std::hint::black_box(Box::new(0_u8)));
    let before = COUNT.get();
    assert_eq!(before, start + 1, "the counting allocator is not installed");
    job();
    COUNT.get() - before
}

/// The bytes that this thread has allocated, less those that it has freed.
pub fn held() -> usize {
    HELD.get()
}
