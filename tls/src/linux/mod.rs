//! A [`System`] for Linux, made of raw system calls. It needs no C library and no thread pointer,
//! never calls `malloc` and never changes `errno`, so it is safe in a signal handler.

pub mod kernel;
mod sanitiser;

use self::kernel::{Stream, abi, call};
pub use self::sanitiser::Sanitiser;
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
    sanitiser: spin::Once<Sanitiser>,
    /// A large block was mapped before the leak checker was known. It objects to being told of the end
    /// of a region whose start it has missed.
    has_unshown_block: AtomicBool,
}

#[derive(Debug, Default)]
struct Pool {
    /// For each size, the address of a free piece that holds the address of the next, or zero.
    free: [usize; CLASSES],
    /// The part of the newest chunk that has never been used, and so is zero.
    fresh: core::ops::Range<usize>,
    /// The newest chunk, or zero. Each starts with the address of the one before.
    newest: usize,
    /// Under a race sanitiser, an unused mapping or zero. Each starts with the next, and its own pages.
    retired: usize,
}

impl Linux {
    /// A system that has mapped nothing yet.
    pub const fn new() -> Self {
        let pool =
            spin::Mutex::new(Pool { free: [0; CLASSES], fresh: 0..0, newest: 0, retired: 0 });
        let (is_starting, has_unshown_block) = (AtomicBool::new(false), AtomicBool::new(false));
        Self { pool, is_starting, sanitiser: spin::Once::new(), has_unshown_block }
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

    /// From now on `sanitiser` knows of our memory.
    ///
    /// # Safety
    /// The sanitiser has started, and this is the system of `runtime`.
    #[doc(hidden)]
    pub unsafe fn show_to(&self, sanitiser: Sanitiser, runtime: &crate::Runtime) {
        let _not_during_fork = runtime.lock_modules();
        self.sanitiser.call_once(|| {
            if let Sanitiser::Leaks([add, _]) = sanitiser {
                // SAFETY: by the contract.
                self.pool.lock().chunks().for_each(|chunk| unsafe { add(chunk, CHUNK) });
            }
            sanitiser
        });
    }

    fn map(&self, size: usize) -> Option<usize> {
        let (access, kind) =
            (abi::PROT_READ | abi::PROT_WRITE, abi::MAP_PRIVATE | abi::MAP_ANONYMOUS);
        // SAFETY: the sanitiser has started, and the mapping replaces only what is ours and unused.
        unsafe {
            match self.sanitiser.get() {
                None => kernel::map_zeroed(size),
                Some(Sanitiser::Leaks([add, _])) => {
                    kernel::map_zeroed(size).inspect(|&at| add(at, size))
                }
                Some(Sanitiser::Races(map)) => {
                    let old = self.pool.lock().take_retired(size);
                    let kind = kind | old.map_or(0, |_| abi::MAP_FIXED);
                    Some(map(old.unwrap_or(0), size.next_multiple_of(PAGE), access, kind, -1, 0))
                        .filter(|&at| at != usize::MAX)
                }
            }
        }
    }

    /// Whether nothing new may come from the pool.
    fn shuns_pool(&self) -> bool {
        matches!(self.sanitiser.get(), Some(Sanitiser::Races(_)))
    }

    fn map_block(&self, size: usize) -> Option<usize> {
        self.has_unshown_block.fetch_or(!self.sanitiser.is_completed(), Relaxed);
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
    fn chunks(&self) -> impl Iterator<Item = usize> {
        // SAFETY: a chunk is never unmapped, and its first word never changes.
        let older = |&chunk: &usize| (chunk != 0).then(|| unsafe { word(chunk).read() });
        core::iter::successors(Some(self.newest), older).filter(|&chunk| chunk != 0)
    }

    fn take_retired(&mut self, size: usize) -> Option<usize> {
        let mut link = &raw mut self.retired;
        // SAFETY: each retired mapping is ours, and starts with those two words.
        unsafe {
            while *link != 0 && word(*link).add(1).read() != size.div_ceil(PAGE) {
                link = word(*link);
            }
            (*link != 0).then(|| link.replace(word(*link).read()))
        }
    }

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
            unsafe { word(chunk).write_volatile(self.newest) };
            self.newest = chunk;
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
        let address = match class(layout).filter(|_| !self.shuns_pool()) {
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
        let is_pools =
            || self.pool.lock().chunks().any(|chunk| address.wrapping_sub(chunk) < CHUNK);
        // SAFETY: the layout is the one that was allocated, so each case undoes its counterpart.
        unsafe {
            let mapping = match class(layout).filter(|_| !self.shuns_pool() || is_pools()) {
                Some(class) => {
                    let mut pool = self.pool.lock();
                    return word(address).write(core::mem::replace(&mut pool.free[class], address));
                }
                None if layout.align() <= PAGE => [address, layout.size()],
                None => [word(address).sub(1).read(), layout.size() + layout.align()],
            };
            match self.sanitiser.get() {
                Some(Sanitiser::Races(_)) => {
                    let mut pool = self.pool.lock();
                    let older = core::mem::replace(&mut pool.retired, mapping[0]);
                    return word(mapping[0])
                        .cast::<[usize; 2]>()
                        .write([older, mapping[1].div_ceil(PAGE)]);
                }
                Some(Sanitiser::Leaks([_, remove])) if !self.has_unshown_block.load(Relaxed) => {
                    remove(mapping[0], mapping[1]);
                }
                _ => {}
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
        let mut pool = self.pool.lock();
        // The chunks stay listed, so that a piece is still known for one.
        *pool = Pool { newest: pool.newest, ..Pool::default() };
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
