//! The C++ runtime on Linux's C library. The recipe in `artefacts/` joins it to the unwinder.

#![no_std]
// In any other build the crate defines no C symbol, so that it cannot take over a test that links it.
#![cfg(panic = "abort")]

use core::alloc::Layout;
use core::ffi::c_int;
use core::fmt::{self, Write};
use core::ptr::{self, NonNull};
use core::sync::atomic::AtomicU32;

use underpin_cxxabi::{System, ThreadState, export_cxxabi, thread_local_state};

#[cfg(not(feature = "setjmp"))]
export_cxxabi!(Linux);
#[cfg(feature = "setjmp")]
export_cxxabi!(Linux, setjmp);

struct Linux;

// SAFETY: the memory is the C library's, and each thread has its own thread-local storage.
unsafe impl System for Linux {
    #[inline]
    fn allocate(layout: Layout) -> *mut u8 {
        // SAFETY: these take any size, and any power of two for an alignment.
        unsafe {
            match layout.align() <= align_of::<libc::max_align_t>() {
                // An allocator such as jemalloc aligns a tiny block only to its size.
                true => libc::malloc(layout.size().max(layout.align())).cast(),
                false => libc::aligned_alloc(layout.align(), layout.pad_to_align().size()).cast(),
            }
        }
    }

    #[inline]
    unsafe fn free(block: NonNull<u8>) {
        // SAFETY: the block is from `allocate`.
        unsafe { libc::free(block.as_ptr().cast()) }
    }

    #[inline(always)]
    fn thread() -> NonNull<ThreadState> {
        thread_local_state!()
    }

    fn abort(message: fmt::Arguments<'_>) -> ! {
        _ = writeln!(StandardError, "{message}");
        // SAFETY: `abort` has no preconditions.
        unsafe { libc::abort() }
    }

    fn wait(word: &AtomicU32, value: u32) {
        futex(word, libc::FUTEX_WAIT, value);
    }

    fn wake(word: &AtomicU32) {
        futex(word, libc::FUTEX_WAKE, c_int::MAX as u32);
    }
}

fn futex(word: &AtomicU32, operation: c_int, value: u32) {
    // SAFETY: the kernel only reads the word. `errno` is this thread's, and C++ does not expect it to change.
    unsafe {
        let errno = *libc::__errno_location();
        libc::syscall(
            libc::SYS_futex,
            word.as_ptr(),
            operation | libc::FUTEX_PRIVATE_FLAG,
            value,
            ptr::null::<libc::timespec>(),
        );
        *libc::__errno_location() = errno;
    }
}

struct StandardError;

impl Write for StandardError {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        // SAFETY: the pointer and the length are those of a slice. The call is raw because `write` is a
        // cancellation point.
        unsafe { libc::syscall(libc::SYS_write, libc::STDERR_FILENO, text.as_ptr(), text.len()) };
        Ok(())
    }
}

#[panic_handler]
fn panic(info: &core::panic::PanicInfo<'_>) -> ! {
    Linux::abort(format_args!("underpin: {}", info.message()))
}
