//! What `std` would supply: a heap, which is the host's, and what to do on a panic.

use core::alloc::{GlobalAlloc, Layout};
use core::panic::PanicInfo;

struct Malloc;

#[global_allocator]
static HEAP: Malloc = Malloc;

/// Whether `malloc` is sure to align a block well enough.
fn suits_malloc(layout: Layout) -> bool {
    layout.align() <= layout.size().min(2 * size_of::<usize>())
}

// SAFETY: these are the C library's functions of the same meaning.
unsafe impl GlobalAlloc for Malloc {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the alignment is a power of two.
        unsafe {
            if suits_malloc(layout) {
                libc::malloc(layout.size())
            } else {
                libc::memalign(layout.align(), layout.size())
            }
        }
        .cast()
    }

    unsafe fn dealloc(&self, block: *mut u8, _layout: Layout) {
        // SAFETY: the block came from `alloc`.
        unsafe { libc::free(block.cast()) }
    }
}

#[panic_handler]
fn panic(panic: &PanicInfo<'_>) -> ! {
    let (file, line) =
        panic.location().map_or(("", 0), |location| (location.file(), location.line()));
    // SAFETY: the format matches its arguments.
    unsafe {
        dprintf(
            libc::STDERR_FILENO,
            c"underpin: internal error at %.*s:%u\n".as_ptr(),
            file.len() as i32,
            file.as_ptr(),
            line,
        );
        libc::abort()
    }
}

unsafe extern "C" {
    fn dprintf(file: core::ffi::c_int, format: *const core::ffi::c_char, ...) -> core::ffi::c_int;
}

/// `core` refers to this. The frames that an exception may pass have no clean-up code, and so never
/// come here.
#[unsafe(no_mangle)]
extern "C" fn rust_eh_personality() -> ! {
    let message = c"underpin: internal error: an exception reached code that cannot be unwound\n";
    // SAFETY: the format takes no arguments.
    unsafe {
        dprintf(libc::STDERR_FILENO, message.as_ptr());
        libc::abort()
    }
}

/// `pthread_atfork` names its caller by this, which the compiler's start files would define.
#[unsafe(export_name = "__dso_handle")]
static DSO_HANDLE: usize = 0;
