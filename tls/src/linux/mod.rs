//! A [`System`] for Linux, made of raw system calls. It needs no C library and no thread pointer,
//! never calls `malloc` and never changes `errno`, so it is safe in a signal handler.

pub mod kernel;

use self::kernel::{Stream, abi, call};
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
    leak_checker: spin::Once<LeakChecker>,
    /// A large block was mapped before the leak checker was known. It objects to being told of the end
    /// of a region whose start it has missed.
    has_unshown_block: AtomicBool,
}

/// A sanitiser's functions to add and remove a region in which it looks for pointers to the heap.
#[derive(Clone, Copy, Debug)]
#[doc(hidden)]
pub struct LeakChecker([unsafe extern "C" fn(usize, usize); 2]);

impl LeakChecker {
    /// The program's, if it has one.
    ///
    /// # Safety
    /// `definition` gives the address of the function with a name, which stays loaded.
    pub unsafe fn find(definition: impl Fn(&[u8]) -> Option<usize>) -> Option<Self> {
        let add = definition(b"__lsan_register_root_region")?;
        let remove = definition(b"__lsan_unregister_root_region")?;
        // SAFETY: `<sanitizer/lsan_interface.h>` gives both that type.
        Some(Self([add, remove].map(|at| unsafe { core::mem::transmute(word(at)) })))
    }
}

#[derive(Debug, Default)]
struct Pool {
    /// For each size, the address of a free piece that holds the address of the next, or zero.
    free: [usize; CLASSES],
    /// The part of the newest chunk that has never been used, and so is zero.
    fresh: core::ops::Range<usize>,
    /// The newest chunk, or zero. Each starts with the address of the one before.
    newest: usize,
}

impl Linux {
    /// A system that has mapped nothing yet.
    pub const fn new() -> Self {
        let pool = spin::Mutex::new(Pool { free: [0; CLASSES], fresh: 0..0, newest: 0 });
        let (is_starting, has_unshown_block) = (AtomicBool::new(false), AtomicBool::new(false));
        Self { pool, is_starting, leak_checker: spin::Once::new(), has_unshown_block }
    }

    /// A system that blocks no signals until [`expect_signals`](Self::expect_signals).
    ///
    /// # Safety
    /// That is called, with the runtime's lock free, before any signal handler is installed.
    #[doc(hidden)]
    pub const unsafe fn starting() -> Self {
        let mut system = Self::new();
        system.is_starting = AtomicBool::new(true);
        system
    }

    /// The program's code is about to run.
    #[doc(hidden)]
    pub fn expect_signals(&self) {
        self.is_starting.store(false, Relaxed);
    }

    /// From now on `checker` scans our memory. Otherwise it would report whatever only a thread-local
    /// variable points to.
    ///
    /// # Safety
    /// The sanitiser has started, and this is the system of `runtime`.
    #[doc(hidden)]
    pub unsafe fn show_to(&self, checker: LeakChecker, runtime: &crate::Runtime) {
        let _not_during_fork = runtime.lock_modules();
        self.leak_checker.call_once(|| {
            let mut chunk = self.pool.lock().newest;
            while chunk != 0 {
                // SAFETY: by the contract, and a chunk is never unmapped.
                unsafe {
                    checker.0[0](chunk, CHUNK);
                    chunk = word(chunk).read();
                }
            }
            checker
        });
    }

    fn map(&self, size: usize) -> Option<usize> {
        let start = kernel::map_zeroed(size)?;
        if let Some(LeakChecker([add, _])) = self.leak_checker.get() {
            // SAFETY: the sanitiser has started.
            unsafe { add(start, size) };
        }
        Some(start)
    }

    fn map_block(&self, size: usize) -> Option<usize> {
        self.has_unshown_block.fetch_or(!self.leak_checker.is_completed(), Relaxed);
        self.map(size)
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
    fn take(&mut self, class: usize, system: &Linux) -> Option<usize> {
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
            let chunk = system.map(CHUNK)?;
            // SAFETY: the chunk is new, and no piece has its first bytes.
            unsafe { word(chunk).write(core::mem::replace(&mut self.newest, chunk)) };
            self.fresh = chunk + SMALLEST..chunk + CHUNK;
        }
        self.fresh.start += size;
        Some(self.fresh.start - size)
    }
}

// SAFETY: pieces and mappings are disjoint and aligned as asked, and nothing here calls out but to
// a sanitiser, which has no variables of the runtime's outside static TLS.
unsafe impl System for Linux {
    fn allocate(&self, layout: Layout) -> Option<NonNull<u8>> {
        self.allocate_zeroed(layout)
    }

    fn allocate_zeroed(&self, layout: Layout) -> Option<NonNull<u8>> {
        let address = match class(layout) {
            Some(class) => self.pool.lock().take(class, self)?,
            None if layout.align() <= PAGE => self.map_block(layout.size())?,
            None => {
                let start = self.map_block(layout.size() + layout.align())?;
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
            if let Some(LeakChecker([_, remove])) = self.leak_checker.get()
                && !self.has_unshown_block.load(Relaxed)
            {
                remove(mapping[0], mapping[1]);
            }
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
