//! All that the runtime asks of an operating system.

use core::alloc::Layout;
use core::cell::Cell;
use core::fmt;
use core::ptr::{self, NonNull};
use core::sync::atomic::AtomicU32;

use crate::exception::Header;

/// An operating system, as the C++ runtime sees it. No method may unwind.
///
/// # Safety
///
/// - A block from [`allocate`](Self::allocate) fits its layout, and is nobody else's until it is freed.
/// - [`thread`](Self::thread) gives a thread the same state every time, and no other thread that one.
///   The state is valid from the first call until the thread ends, and starts as [`ThreadState::new`].
/// - A state's address goes to a later thread only after the first has ended, as if that had been joined.
pub unsafe trait System: 'static {
    /// Memory for `new` or for an exception, or null. The size is never zero.
    fn allocate(layout: Layout) -> *mut u8;

    /// Gives memory back. `delete` does not always know its size.
    ///
    /// # Safety
    ///
    /// The block is from [`allocate`](Self::allocate), and is not used again.
    unsafe fn free(block: NonNull<u8>);

    /// The calling thread's state. With ELF thread-local storage, this is
    /// [`thread_local_state!()`](crate::thread_local_state).
    fn thread() -> NonNull<ThreadState>;

    /// Shows the message as a line, and ends the program.
    fn abort(message: fmt::Arguments<'_>) -> !;

    /// Sleeps while `word` holds `value`, because another thread is initialising a static variable. It
    /// may return early. The default spins, so a kernel that does not preempt must at least yield.
    fn wait(word: &AtomicU32, value: u32) {
        let _ = (word, value);
        core::hint::spin_loop();
    }

    /// Wakes every thread that waits on `word`.
    fn wake(word: &AtomicU32) {
        let _ = word;
    }
}

/// What the runtime keeps for each thread: a pointer and two counts, and two more pointers with the
/// feature `setjmp`.
///
/// It starts as all zeros, and needs no cleaning up when its thread ends.
// The first two fields are the ABI's `__cxa_eh_globals`, which fibre libraries swap.
#[derive(Debug, Default)]
#[repr(C)]
pub struct ThreadState {
    /// The exception of the innermost active handler.
    pub(crate) caught: Cell<*mut Header>,
    /// How many exceptions have been thrown and not yet caught.
    pub(crate) uncaught: Cell<u32>,
    /// The slot that the thread may own, for a spare block of memory. Any number is safe.
    pub(crate) slot: Cell<u32>,
    #[cfg(all(feature = "setjmp", target_arch = "x86_64"))]
    pub(crate) chains: crate::flavour::setjmp::Chains,
}

impl ThreadState {
    /// The state of a thread that has just started.
    pub const fn new() -> Self {
        Self {
            caught: Cell::new(ptr::null_mut()),
            uncaught: Cell::new(0),
            slot: Cell::new(0),
            #[cfg(all(feature = "setjmp", target_arch = "x86_64"))]
            chains: crate::flavour::setjmp::Chains::new(),
        }
    }

    #[inline(always)]
    pub(crate) fn current<'a, S: System>() -> &'a Self {
        // SAFETY: the state lasts as long as this thread, and a reference to it is not `Send`.
        unsafe { S::thread().as_ref() }
    }
}

/// The calling thread's [`ThreadState`], kept in ELF thread-local storage, for which stable Rust has no
/// attribute. Use it once, as the body of [`System::thread`].
///
/// The access is "initial-exec", so a library that is opened late takes a few words of the loader's
/// surplus.
#[macro_export]
macro_rules! thread_local_state {
    () => {{
        mod storage {
            ::core::arch::global_asm!(
                ".pushsection .tbss.underpin_cxxabi_thread, \"awT\", %nobits",
                ".globl underpin_cxxabi_thread",
                ".hidden underpin_cxxabi_thread",
                ".type underpin_cxxabi_thread, %tls_object",
                ".size underpin_cxxabi_thread, {size}",
                ".balign 8",
                "underpin_cxxabi_thread: .zero {size}",
                ".popsection",
                size = const ::core::mem::size_of::<$crate::ThreadState>(),
            );
        }
        // SAFETY: this only reads the thread pointer and the variable's offset from it, and no
        // variable is at address zero.
        unsafe {
            ::core::ptr::NonNull::new_unchecked($crate::__thread_local!("underpin_cxxabi_thread"))
        }
    }};
}

/// Defines a [`System`] that calls the C library.
#[doc(hidden)]
#[macro_export]
macro_rules! __system_over_libc {
    ($name:ident, $report:expr) => {
        struct $name;

        // SAFETY: the memory is the C library's, and each thread has its own thread-local storage.
        unsafe impl $crate::System for $name {
            fn allocate(layout: ::core::alloc::Layout) -> *mut u8 {
                unsafe extern "C" {
                    safe fn aligned_alloc(alignment: usize, size: usize) -> *mut u8;
                }
                // Some C libraries refuse a smaller alignment, or a size that is no multiple of it.
                let align = layout.align().max(::core::mem::size_of::<usize>());
                aligned_alloc(align, layout.size().next_multiple_of(align))
            }

            unsafe fn free(block: ::core::ptr::NonNull<u8>) {
                unsafe extern "C" {
                    fn free(block: *mut u8);
                }
                // SAFETY: the block is from `allocate`.
                unsafe { free(block.as_ptr()) }
            }

            fn thread() -> ::core::ptr::NonNull<$crate::ThreadState> {
                $crate::thread_local_state!()
            }

            fn abort(message: ::core::fmt::Arguments<'_>) -> ! {
                ($report)(message);
                {
                    unsafe extern "C" {
                        safe fn abort() -> !;
                    }
                    abort()
                }
            }
        }
    };
}
