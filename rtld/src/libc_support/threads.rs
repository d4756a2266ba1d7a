//! The storage of a thread: its variables, the C library's block, and what we keep for it.

use core::cell::Cell;
use core::ptr::NonNull;

use underpin_tls::{Error, ThreadBlock};

use super::{PROCESS, process};
use crate::state::ThreadRecord;

/// The end of each thread block. All zeros is a fresh one.
pub(super) struct OwnPart {
    pub record: ThreadRecord,
    /// A static program's `dlerror` state.
    pub was_refused: Cell<bool>,
}

/// A thread block that starts with `libc`'s, and where our part is in it.
pub(super) fn with_own_part(libc: ThreadBlock) -> (ThreadBlock, usize) {
    // On x86-64 the first word is the ABI's, and a stack protector reads the sixth.
    let at = libc.size.max(6 * size_of::<usize>()).next_multiple_of(align_of::<OwnPart>());
    let align = libc.align.max(align_of::<OwnPart>());
    (ThreadBlock { size: at + size_of::<OwnPart>(), align }, at)
}

/// # Safety
///
/// The thread's storage outlives `'a`, and no other thread uses the result.
unsafe fn own_part<'a>(thread_pointer: *mut u8) -> &'a OwnPart {
    // SAFETY: every thread block has such a part, which starts zeroed.
    unsafe { &*thread_block(thread_pointer).add(process().own_part_at).cast() }
}

/// What is kept for the calling thread, once it has a thread block. It lasts as long as that does.
pub(super) fn kept<'a>() -> Option<&'a OwnPart> {
    // SAFETY: it is this thread's own, and cannot be sent to another.
    PROCESS.get().map(|_| unsafe { own_part(underpin_tls::thread_pointer()) })
}

/// Makes the storage for a new thread, and returns the thread pointer to start it with.
///
/// # Errors
///
/// If memory runs out.
pub fn create_thread() -> Result<NonNull<u8>, Error> {
    process().threads.create_thread()
}

/// Where a thread has the room that the C library asked for. It starts zeroed, except that on
/// x86-64 the ABI takes its first word. It is at the same offset from every thread pointer.
pub fn thread_block(thread_pointer: *mut u8) -> *mut u8 {
    thread_pointer.wrapping_offset(process().threads.thread_block_offset())
}

/// Runs the destructors of the calling thread's `thread_local` objects, newest first.
///
/// # Safety
///
/// The thread is about to end, and does not use those objects again.
pub unsafe fn run_thread_destructors() {
    // SAFETY: the contract is the same.
    unsafe { process().tls.run_thread_destructors() }
}

/// Frees a thread's storage, its thread block included. A closed library that only this thread's
/// `thread_local` objects kept loaded goes at the next open or close.
///
/// # Safety
///
/// `thread_pointer` came from [`create_thread`]. Its thread has ended or never started, so the caller
/// is another one.
pub unsafe fn destroy_thread(thread_pointer: NonNull<u8>) {
    // SAFETY: the storage is ours now.
    unsafe {
        own_part(thread_pointer.as_ptr()).record.clear();
        process().threads.destroy_thread(thread_pointer);
    }
}
