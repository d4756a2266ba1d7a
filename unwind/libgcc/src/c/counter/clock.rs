//! A clock for each thread, which stands still while that thread is counting.

use core::mem::MaybeUninit;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::counts::mix;

/// Nanoseconds, less those that this thread has spent in [`stopped`].
pub(super) fn now() -> u64 {
    monotonic().wrapping_sub(lag().load(Relaxed))
}

pub(super) fn stopped(work: impl FnOnce()) {
    let start = monotonic();
    work();
    lag().fetch_add(monotonic() - start, Relaxed);
}

/// Threads are told apart by the address of `errno`. Two that share a slot see too little time pass.
fn lag() -> &'static AtomicU64 {
    static LAGS: [AtomicU64; 4096] = [const { AtomicU64::new(0) }; _];
    // SAFETY: the call has no preconditions.
    let thread = unsafe { libc::__errno_location() }.addr();
    &LAGS[mix(0, thread as u64) as usize % LAGS.len()]
}

fn monotonic() -> u64 {
    let mut time = MaybeUninit::<libc::timespec>::zeroed();
    // SAFETY: the call writes only the `timespec`, for which zeros are valid too. It cannot fail.
    let time = unsafe {
        libc::clock_gettime(libc::CLOCK_MONOTONIC, time.as_mut_ptr());
        time.assume_init()
    };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}
