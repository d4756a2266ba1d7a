//! The hobby OS as the C++ runtime sees it: the libc's heap, thread-local storage and `abort`.

use core::{alloc::Layout, fmt, ptr::NonNull};

use underpin_cxxabi::{System, ThreadState, thread_local_state};

unsafe extern "C" {
    safe fn aligned_alloc(alignment: usize, size: usize) -> *mut u8;
    fn free(block: NonNull<u8>);
    safe fn abort() -> !;
}

/// Calls the libc.
pub struct Libc;

// SAFETY: the memory is the libc's, and each thread has its own thread-local storage.
unsafe impl System for Libc {
    fn allocate(layout: Layout) -> *mut u8 {
        aligned_alloc(layout.align(), layout.size())
    }

    unsafe fn free(block: NonNull<u8>) {
        // SAFETY: the block is from `allocate`.
        unsafe { free(block) }
    }

    fn thread() -> NonNull<ThreadState> {
        thread_local_state!()
    }

    fn abort(message: fmt::Arguments<'_>) -> ! {
        crate::print_line(message);
        abort()
    }
}
