//! A [`System`] for Linux, made of raw system calls. It needs no C library and no thread pointer,
//! never calls `malloc` and never changes `errno`, so it is safe in a signal handler.

pub mod kernel;

use self::kernel::{Stream, abi, call, map_zeroed as map};
use crate::System;
use core::alloc::Layout;
use core::fmt;
use core::ptr::{self, NonNull};
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU32};

/// Small allocations are powers of two, from a cache line so that two threads never share one.
const SMALLEST: usize = 64;
const CLASSES: usize = 10;
const LARGEST: usize = SMALLEST << (CLASSES - 1);
/// How much is mapped at a time for small allocations.
const CHUNK: usize = 256 << 10;
/// Every mapping is at least this aligned.
const PAGE: usize = 4096;

/// Memory, signal masks and sleeping from the Linux kernel.
///
/// Blocks above 32 KiB are mapped one by one and go back to the kernel when freed. Smaller ones are
/// kept for the next thread.
#[derive(Debug, Default)]
pub struct Linux {
    /// Never contended when one runtime uses it, since that holds its own lock.
    pool: spin::Mutex<Pool>,
    /// No signal handler can exist yet, so blocking signals would only cost two system calls.
    is_starting: AtomicBool,
}

#[derive(Debug, Default)]
struct Pool {
    /// For each size, the address of a free piece that holds the address of the next, or zero.
    free: [usize; CLASSES],
    /// The part of the newest chunk that has never been used, and so is zero.
    fresh: core::ops::Range<usize>,
}

impl Linux {
    /// A system that has mapped nothing yet.
    pub const fn new() -> Self {
        let pool = spin::Mutex::new(Pool { free: [0; CLASSES], fresh: 0..0 });
        Self { pool, is_starting: AtomicBool::new(false) }
    }

    /// A system that blocks no signals until [`expect_signals`](Self::expect_signals).
    ///
    /// # Safety
    /// That is called, with the runtime's lock free, before any signal handler is installed.
    #[doc(hidden)]
    pub const unsafe fn starting() -> Self {
        Self { is_starting: AtomicBool::new(true), ..Self::new() }
    }

    /// The program's code is about to run.
    #[doc(hidden)]
    pub fn expect_signals(&self) {
        self.is_starting.store(false, Relaxed);
    }

    fn set_signal_mask(&self, mask: u64) -> u64 {
        if self.is_starting.load(Relaxed) { 0 } else { kernel::set_signal_mask(mask) }
    }
}

/// Which of the pool's sizes serves `layout`, if any does.
fn class(layout: Layout) -> Option<usize> {
    let size = layout.size().max(SMALLEST);
    (size <= LARGEST && layout.align() <= SMALLEST)
        .then(|| (size.next_power_of_two() / SMALLEST).ilog2() as usize)
}

fn word(address: usize) -> *mut usize {
    ptr::with_exposed_provenance_mut(address)
}

impl Pool {
    fn take(&mut self, class: usize) -> Option<usize> {
        let (size, used) = (SMALLEST << class, self.free[class]);
        if used != 0 {
            // SAFETY: a free piece is the pool's, has this size, and starts with its link.
            unsafe {
                self.free[class] = word(used).read();
                word(used).cast::<u8>().write_bytes(0, size);
            }
            return Some(used);
        }
        if self.fresh.len() < size {
            let chunk = map(CHUNK)?;
            self.fresh = chunk..chunk + CHUNK;
        }
        self.fresh.start += size;
        Some(self.fresh.start - size)
    }
}

// SAFETY: pieces and mappings are disjoint and aligned as asked, and nothing here calls out.
unsafe impl System for Linux {
    fn allocate(&self, layout: Layout) -> Option<NonNull<u8>> {
        self.allocate_zeroed(layout)
    }

    fn allocate_zeroed(&self, layout: Layout) -> Option<NonNull<u8>> {
        let address = match class(layout) {
            Some(class) => self.pool.lock().take(class)?,
            None if layout.align() <= PAGE => map(layout.size())?,
            None => {
                let start = map(layout.size() + layout.align())?;
                let aligned = (start + 1).next_multiple_of(layout.align());
                // SAFETY: at least a page of the mapping lies before the aligned address.
                unsafe { word(aligned).sub(1).write(start) };
                aligned
            }
        };
        NonNull::new(word(address).cast())
    }

    unsafe fn deallocate(&self, memory: NonNull<u8>, layout: Layout) {
        let address = memory.as_ptr().expose_provenance();
        // SAFETY: the layout is the one that was allocated, so each case undoes its counterpart.
        unsafe {
            let mapping = match class(layout) {
                Some(class) => {
                    let mut pool = self.pool.lock();
                    return word(address).write(core::mem::replace(&mut pool.free[class], address));
                }
                None if layout.align() <= PAGE => [address, layout.size()],
                None => [word(address).sub(1).read(), layout.size() + layout.align()],
            };
            let _ = call(abi::__NR_munmap, mapping);
        }
    }

    fn abort(&self, message: fmt::Arguments<'_>) -> ! {
        kernel::print(Stream::Error, format_args!("underpin: {message}"));
        let arguments = [kernel::thread_id() as usize, abi::SIGABRT as usize];
        // SAFETY: the call takes no pointer.
        let _ = unsafe { call(abi::__NR_tkill, arguments) };
        kernel::exit(127)
    }

    fn process_id(&self) -> u32 {
        kernel::process_id()
    }

    unsafe fn recover_from_fork(&self) {
        // SAFETY: whoever holds the pool's lock is not in this process.
        unsafe { self.pool.force_unlock() };
        *self.pool.lock() = Pool::default();
    }

    fn block_signals(&self) -> u64 {
        self.set_signal_mask(u64::MAX)
    }

    fn restore_signals(&self, mask: u64) {
        self.set_signal_mask(mask);
    }

    fn wait(&self, word: &AtomicU32, value: u32) {
        kernel::wait(word, value);
    }

    fn wake(&self, word: &AtomicU32) {
        kernel::wake(word, 1);
    }
}
