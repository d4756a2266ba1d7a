//! The handlers that a C library calls around `fork`.

use super::{exit, process};
use crate::fork::{Fork, ForkStep};

/// Call this just before `fork`, after the program's own `pthread_atfork` handlers.
///
/// # Safety
///
/// Of this module's functions and the `dl` ones, the same thread next calls
/// [`after_fork_in_parent`] or [`after_fork_in_child`]. Until then it makes no first use of an opened
/// library's thread-local variable.
pub unsafe fn before_fork() {
    // SAFETY: by the contract.
    unsafe { take(ForkStep::Before) }
}

/// Ends what [`before_fork`] began, also if `fork` failed.
///
/// # Safety
///
/// This thread has just called that.
pub unsafe fn after_fork_in_parent() {
    // SAFETY: by the contract.
    unsafe { take(ForkStep::InParent) }
}

/// Ends what [`before_fork`] began. The storage of the parent's other threads stays allocated.
///
/// # Safety
///
/// This thread has just called that, and is the only one of the new process. The others are not
/// passed to [`destroy_thread`](super::destroy_thread): `fork` may have caught them in mid-change.
pub unsafe fn after_fork_in_child() {
    // SAFETY: by the contract.
    unsafe { take(ForkStep::InChild) }
}

/// # Safety
///
/// As for [`Fork::take`].
unsafe fn take(step: ForkStep) {
    let process = process();
    // SAFETY: by the contract. The holder of the first lock waits only for a heap's.
    unsafe {
        match step {
            ForkStep::Before => exit::PENDING.lock.hold_over_fork(process.platform),
            _ => exit::PENDING.lock.release_after_fork(process.platform),
        }
        Fork { loader: process.loader, tls: process.tls, heaps: process.heaps }.take(step);
    }
}
