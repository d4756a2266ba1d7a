//! A [`System`] for Linux, made of raw system calls. It needs no C library and no thread pointer,
//! never calls `malloc` and never changes `errno`, so it is safe in a signal handler.

use crate::System;
use crate::arch::linux as call;
use core::alloc::Layout;
use core::fmt::{self, Write};
use core::ptr::{self, NonNull};
use core::sync::atomic::AtomicU32;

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
        Self { pool: spin::Mutex::new(Pool { free: [0; CLASSES], fresh: 0..0 }) }
    }
}

/// Which of the pool's sizes serves `layout`, if any does.
fn class(layout: Layout) -> Option<usize> {
    let size = layout.size().max(SMALLEST);
    (size <= LARGEST && layout.align() <= SMALLEST)
        .then(|| (size.next_power_of_two() / SMALLEST).ilog2() as usize)
}

/// # Safety
/// The call is sound with these arguments, followed by zeros.
unsafe fn syscall<const N: usize>(number: usize, given: [usize; N]) -> isize {
    let mut arguments = [0; 6];
    arguments[..N].copy_from_slice(&given);
    // SAFETY: by the contract.
    unsafe { call::syscall(number, arguments) }
}

fn map(size: usize) -> Option<usize> {
    const READ_WRITE: usize = 3;
    const PRIVATE_ANONYMOUS: usize = 0x22;
    let arguments = [0, size, READ_WRITE, PRIVATE_ANONYMOUS, usize::MAX];
    // SAFETY: the kernel chooses an address that is not in use.
    usize::try_from(unsafe { syscall(call::MMAP, arguments) }).ok()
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
            syscall(call::MUNMAP, mapping);
        }
    }

    fn abort(&self, message: fmt::Arguments<'_>) -> ! {
        const SIGABRT: usize = 6;
        let _ = writeln!(StandardError, "underpin: {message}");
        // SAFETY: these calls take no pointers.
        unsafe {
            syscall(call::TKILL, [syscall(call::GETTID, []) as usize, SIGABRT]);
            loop {
                syscall(call::EXIT_GROUP, [127]);
            }
        }
    }

    fn process_id(&self) -> u32 {
        // SAFETY: the call takes no arguments.
        unsafe { syscall(call::GETPID, []) as u32 }
    }

    unsafe fn recover_from_fork(&self) {
        // SAFETY: whoever holds the pool's lock is not in this process.
        unsafe { self.pool.force_unlock() };
        *self.pool.lock() = Pool::default();
    }

    fn block_signals(&self) -> u64 {
        set_signal_mask(u64::MAX)
    }

    fn restore_signals(&self, mask: u64) {
        set_signal_mask(mask);
    }

    fn wait(&self, word: &AtomicU32, value: u32) {
        const WAIT_PRIVATE: usize = 128;
        let arguments = [word.as_ptr() as usize, WAIT_PRIVATE, value as usize];
        // SAFETY: the kernel only reads the word.
        unsafe { syscall(call::FUTEX, arguments) };
    }

    fn wake(&self, word: &AtomicU32) {
        const WAKE_PRIVATE: usize = 129;
        // SAFETY: the kernel only uses the word's address.
        unsafe { syscall(call::FUTEX, [word.as_ptr() as usize, WAKE_PRIVATE, 1]) };
    }
}

/// Returns the former mask.
fn set_signal_mask(mask: u64) -> u64 {
    const SETMASK: usize = 2;
    let mut former = 0u64;
    let (new, old) = (&raw const mask as usize, &raw mut former as usize);
    // SAFETY: both pointers lead to a signal set of the size given.
    unsafe { syscall(call::RT_SIGPROCMASK, [SETMASK, new, old, size_of::<u64>()]) };
    former
}

struct StandardError;

impl Write for StandardError {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        // SAFETY: the kernel only reads the text.
        unsafe { syscall(call::WRITE, [2, text.as_ptr() as usize, text.len()]) };
        Ok(())
    }
}
