//! What compiled Rust needs where there is no C library.

use core::alloc::{GlobalAlloc, Layout};
use core::ops::Range;
use core::ptr;

use rustix::mm::{self, MapFlags, ProtFlags};
use spin::mutex::SpinMutex;

underpin_rtld::__memory_functions!();
underpin_rtld::__no_unwinder!();

#[unsafe(no_mangle)]
extern "C" fn rust_eh_personality() {}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    print("underpin: internal error in the handover\n");
    super::arch::trap()
}

/// Writes to standard error. There is nobody to tell if that fails.
pub fn print(line: &str) {
    // SAFETY: nothing else runs, so the descriptor cannot be closed or reused meanwhile.
    let _ = rustix::io::write(unsafe { rustix::stdio::stderr() }, line.as_bytes());
}

/// Hands out memory and never takes it back: a handover needs a few pages, once.
struct Heap(SpinMutex<Range<usize>>);

#[global_allocator]
static HEAP: Heap = Heap(SpinMutex::new(0..0));

// SAFETY: each block is aligned, and is cut from fresh pages that no other block shares.
unsafe impl GlobalAlloc for Heap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        const CHUNK: usize = 64 << 10;
        let (mut free, needed) = (self.0.lock(), layout.size() + layout.align());
        if free.len() < needed {
            let (size, access) = (needed.max(CHUNK), ProtFlags::READ | ProtFlags::WRITE);
            // SAFETY: the kernel chooses the address, so the mapping replaces nothing.
            match unsafe { mm::mmap_anonymous(ptr::null_mut(), size, access, MapFlags::PRIVATE) } {
                Ok(pages) => *free = pages.expose_provenance()..pages.addr() + size,
                Err(_) => return ptr::null_mut(),
            }
        }
        let block = free.start.next_multiple_of(layout.align());
        free.start = block + layout.size();
        ptr::with_exposed_provenance_mut(block)
    }

    unsafe fn dealloc(&self, _: *mut u8, _: Layout) {}
}
