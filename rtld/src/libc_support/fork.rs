//! `fork` copies one thread, so no other may be half-way through changing what the child needs.

use super::{exit, process};
use crate::start;

/// Call this just before `fork`, after the program's own `pthread_atfork` handlers.
///
/// # Safety
///
/// Of this module's functions and the `dl` ones, the same thread next calls
/// [`after_fork_in_parent`] or [`after_fork_in_child`]. Until then it makes no first use of an opened
/// library's thread-local variable.
pub unsafe fn before_fork() {
    // SAFETY: both of those undo each step. The holder of one lock waits only for later ones.
    unsafe {
        if let Some(started) = start::process() {
            started.loader().before_fork();
        }
        exit::before_fork();
        process().tls.before_fork();
        process().heaps.iter().for_each(|heap| heap.before_fork());
    }
}

/// Ends what [`before_fork`] began, also if `fork` failed.
///
/// # Safety
///
/// This thread has just called that.
pub unsafe fn after_fork_in_parent() {
    // SAFETY: by the contract.
    unsafe {
        process().heaps.iter().for_each(|heap| heap.after_fork_in_parent());
        process().tls.after_fork();
        exit::after_fork();
        if let Some(started) = start::process() {
            started.loader().after_fork_in_parent();
        }
    }
}

/// Ends what [`before_fork`] began. The storage of the parent's other threads stays allocated.
///
/// # Safety
///
/// This thread has just called that, and is the only one of the new process. The others are not
/// passed to [`destroy_thread`](super::destroy_thread): `fork` may have caught them in mid-change.
pub unsafe fn after_fork_in_child() {
    // SAFETY: by the contract.
    unsafe {
        process().heaps.iter().for_each(|heap| heap.after_fork_in_child());
        process().tls.after_fork();
        exit::after_fork();
        if let Some(started) = start::process() {
            started.loader().after_fork_in_child();
        }
    }
}
