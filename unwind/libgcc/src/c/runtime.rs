//! What the unwinder takes from the C library: memory to register with, and a way to complain.

use core::alloc::{GlobalAlloc, Layout};
use core::ffi::{c_char, c_int};
use core::fmt::{self, Write};
use core::panic::PanicInfo;
use core::ptr;

pub(super) struct Malloc;

// SAFETY: `malloc` aligns for any fundamental type, and anything more is refused.
unsafe impl GlobalAlloc for Malloc {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if layout.align() > align_of::<libc::max_align_t>() {
            return ptr::null_mut();
        }
        // SAFETY: `malloc` takes any size.
        unsafe { libc::malloc(layout.size()).cast() }
    }

    unsafe fn dealloc(&self, block: *mut u8, _layout: Layout) {
        // SAFETY: the caller got the block from `alloc`.
        unsafe { libc::free(block.cast()) }
    }
}

/// A line of text on the stack, cut short if need be.
pub(super) struct Line {
    bytes: [u8; 192],
    len: usize,
}

impl Line {
    pub(super) fn new(text: fmt::Arguments<'_>) -> Self {
        let mut line = Self { bytes: [0; _], len: 0 };
        _ = line.write_fmt(text);
        line
    }

    pub(super) fn as_bytes(&self) -> &[u8] {
        &self.bytes[..self.len]
    }
}

impl Write for Line {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        for (place, byte) in self.bytes.iter_mut().skip(self.len).zip(text.bytes()) {
            *place = byte;
            self.len += 1;
        }
        Ok(())
    }
}

/// Copies as much of `text` as fits, with a terminator.
///
/// # Safety
///
/// `buffer` is null or has room for `size` bytes.
pub(super) unsafe fn copy_text(text: &[u8], buffer: *mut c_char, size: usize) {
    if !buffer.is_null() && size > 0 {
        let len = text.len().min(size - 1);
        // SAFETY: the caller vouches for the buffer, and the text is cut to fit.
        unsafe {
            buffer.copy_from_nonoverlapping(text.as_ptr().cast(), len);
            buffer.add(len).write(0);
        }
    }
}

/// Writes one line to standard error, in a way that is safe in a signal handler.
#[cold]
pub(super) fn complain(text: fmt::Arguments<'_>) {
    let line = Line::new(format_args!("underpin: {text}\n"));
    // SAFETY: the pointer and the length are those of a slice. The call is raw because `write` is a
    // cancellation point, and a pending cancellation would unwind from inside the unwinder.
    unsafe { libc::syscall(libc::SYS_write, libc::STDERR_FILENO, line.bytes.as_ptr(), line.len) };
}

#[panic_handler]
fn panic(info: &PanicInfo<'_>) -> ! {
    complain(format_args!("{}", info.message()));
    // SAFETY: `abort` has no preconditions.
    unsafe { libc::abort() }
}

/// The tables of Rust's prebuilt arithmetic name this routine, though it has nothing to clean up.
#[unsafe(no_mangle)]
extern "C" fn rust_eh_personality() -> c_int {
    const CONTINUE_UNWIND: c_int = 8;
    CONTINUE_UNWIND
}
