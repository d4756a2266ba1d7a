//! Counts the unwinder's work for `underpin stat`. Only the files that it runs programs on have this.
//!
//! It does not call `malloc`, and leaves `errno` alone. Its only lock is the loader's, once for each module.

mod clock;
mod modules;
mod shared;

use core::ffi::CStr;
use core::ops::ControlFlow;
use core::ptr;
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

use underpin_unwind::__private::{Job, Miss, Observer};
use underpin_unwind::tables::{Found, Libunwind, Stamp, Tables};
use underpin_unwind::{Error, Unwinder};

use super::UNWINDER;
use crate::counts::{Counts, Reason, kind, mix};

/// Takes the place of [`Libunwind`] among the unwinder's tables, which makes it the observer.
pub(super) struct Counter;

// SAFETY: the tables are those of `Libunwind`.
unsafe impl Tables for Counter {
    unsafe fn find(&self, pc: usize) -> Result<Found, Error> {
        // SAFETY: the caller's promise is the same.
        unsafe { Libunwind.find(pc) }
    }

    unsafe fn is_current(&self, _pc: usize, _stamp: Stamp) -> bool {
        false
    }

    fn __observer(&self) -> Option<&dyn Observer> {
        Some(self)
    }
}

impl Observer for Counter {
    unsafe fn begin(&self, job: Job) -> u64 {
        match (shared::counts(), job) {
            (Some(counts), Job::Throw { exception, from }) => {
                // SAFETY: the caller vouches for the job.
                clock::stopped(|| unsafe { count_throw(counts, exception, from) });
            }
            (Some(counts), Job::Backtrace) => _ = counts.backtraces.count.fetch_add(1, Relaxed),
            _ => {}
        }
        clock::now()
    }

    fn end(&self, job: Job, begun: u64) {
        let elapsed = (clock::now().wrapping_sub(begun) as i64).max(0);
        if let Some(counts) = shared::counts() {
            let total =
                if matches!(job, Job::Backtrace) { &counts.backtraces } else { &counts.throws };
            total.nanoseconds.fetch_add(elapsed as u64, Relaxed);
        }
    }

    unsafe fn miss(&self, pc: u64, miss: Miss) {
        if let Some(counts) = shared::counts() {
            // SAFETY: the caller's promise is the same.
            clock::stopped(|| unsafe { count_miss(counts, pc, miss) });
        }
    }
}

/// # Safety
///
/// As for [`Observer::miss`].
unsafe fn count_miss(counts: &Counts, pc: u64, miss: Miss) {
    let (reason, count) = match miss {
        Miss::Searched(None) => (Reason::NoTables, 1),
        Miss::Searched(Some(Stamp::UNKNOWN)) => (Reason::Uncached, 1),
        Miss::Searched(Some(_)) => (Reason::Evicted, beyond_warming_up(pc)),
        Miss::Evaluated => (Reason::Evaluated, 1),
        Miss::OpaqueRoutine => (Reason::OpaqueRoutine, 1),
        Miss::Asked(exception) => {
            // SAFETY: the caller vouches for the exception.
            let thrown = unsafe { type_info(exception) }.unwrap_or(1);
            (Reason::Asked, beyond_warming_up(mix(pc, mix(0, thrown))))
        }
    };
    if count != 0 {
        // SAFETY: the caller keeps the code loaded.
        let [module, _] = unsafe { modules::locate(counts, pc) };
        counts.add(kind::MISS, [module, reason as u64].map(u64::to_ne_bytes).as_flattened(), count);
    }
}

/// Some work is done a few times for each call site: at first sight, and again whenever the cache
/// grows. This gives zero until the work that `key` names has been done more often than that, then
/// the number of times so far, and from then on one.
fn beyond_warming_up(key: u64) -> u64 {
    const WARM_UP: u32 = 32;
    /// The high 24 bits of a key's digest, and how often it has been seen.
    static SEEN: [AtomicU32; 1 << 20] = [const { AtomicU32::new(0) }; _];
    let digest = mix(0, key);
    let (slot, tag) = (&SEEN[digest as usize % SEEN.len()], (digest >> 32) as u32 & !0xff);
    let next = |old: u32| if old & !0xff == tag { (old & 0xff).min(WARM_UP) + 1 } else { 1 };
    let (Ok(old) | Err(old)) = slot.fetch_update(Relaxed, Relaxed, |old| Some(tag | next(old)));
    match (old ^ tag, next(old)) {
        (_, ..=WARM_UP) => 0,
        (WARM_UP, times) => times.into(),
        _ => 1,
    }
}

/// # Safety
///
/// The exception is being thrown, by an entry point that will return to `from`.
#[inline(never)]
unsafe fn count_throw(counts: &Counts, exception: u64, from: u64) {
    /// A second unwinder, so that looking for the thrower does not warm the cache of the first.
    static TRACER: Unwinder<SameTables, 4096> = Unwinder::new(SameTables);
    counts.throws.count.fetch_add(1, Relaxed);
    // SAFETY: the exception keeps its type loaded, and the frames keep their code.
    unsafe {
        let name = type_info(exception).map(|type_info| word(type_info + 8));
        match name.filter(|&name| is_in_a_module(name)) {
            Some(name) => {
                let name = CStr::from_ptr(ptr::with_exposed_provenance(name as usize));
                counts.add(kind::CXX_TYPE, name.to_bytes(), 1)
            }
            None => counts.add(kind::CLASS, &word(exception).to_ne_bytes(), 1),
        };

        // The command passes over the runtime's frames by their names, and Rust has many.
        let mut frames = [[[0; 8]; 2]; 14];
        let (mut len, depth) = (0, if name.is_some() { 5 } else { frames.len() });
        _ = TRACER.trace(|frame| {
            if len > 0 || frame.ip() as u64 == from {
                frames[len] = modules::locate(counts, frame.pc() as u64).map(u64::to_ne_bytes);
                len += 1;
            }
            if len < depth { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        });
        counts.add(kind::STACK, frames[..len].as_flattened().as_flattened(), 1);
    }
}

/// The address of a C++ exception's `type_info` (Itanium C++ ABI, 2.2.1).
///
/// # Safety
///
/// The exception is valid.
unsafe fn type_info(exception: u64) -> Option<u64> {
    const HEADER_SIZE: u64 = 80;
    const EXCEPTION_SIZE: u64 = 32;
    let class = |name: &[u8; 8]| u64::from_be_bytes(*name);
    // SAFETY: an exception of these classes has a header, and a dependent one's first word leads to a
    // type or to an object, which both have readable memory before them.
    unsafe {
        // The last bit says that it is a dependent exception, as `std::rethrow_exception` throws.
        let (primary, is_dependent) = (word(exception) & !1, word(exception) & 1 != 0);
        [class(b"GNUCC++\0"), class(b"CLNGC++\0")].contains(&primary).then_some(())?;
        let mut type_info = word(exception - HEADER_SIZE);
        // There libstdc++ has the thrown object. libcxxrt uses the same class, and has the type.
        if is_dependent
            && primary == class(b"GNUCC++\0")
            && word(type_info - EXCEPTION_SIZE) == primary
        {
            type_info = word(type_info - EXCEPTION_SIZE - HEADER_SIZE);
        }
        is_in_a_module(type_info).then_some(type_info)
    }
}

/// # Safety
///
/// If a module holds the address, it stays loaded.
unsafe fn is_in_a_module(address: u64) -> bool {
    // SAFETY: the caller's promise is the same.
    unsafe { UNWINDER.tables().image(address as usize) }.is_some()
}

/// # Safety
///
/// The eight bytes at `address` are readable.
unsafe fn word(address: u64) -> u64 {
    // SAFETY: the caller's promise is the same.
    unsafe { ptr::with_exposed_provenance::<u64>(address as usize).read_unaligned() }
}

/// Those of the exported unwinder, without its observer.
struct SameTables;

// SAFETY: every answer is theirs.
unsafe impl Tables for SameTables {
    unsafe fn find(&self, pc: usize) -> Result<Found, Error> {
        // SAFETY: the caller's promise is the same.
        unsafe { UNWINDER.tables().find(pc) }
    }

    unsafe fn is_current(&self, pc: usize, stamp: Stamp) -> bool {
        // SAFETY: the caller's promise is the same.
        unsafe { UNWINDER.tables().is_current(pc, stamp) }
    }
}
