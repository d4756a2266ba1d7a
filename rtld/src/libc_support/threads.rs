//! The storage of a thread: its variables, the C library's block, and what we keep for it.

use core::cell::Cell;
use core::mem;
use core::ptr::NonNull;

use underpin_tls::{Error, ThreadBlock};

use super::{PROCESS, Process, process};
use crate::state::{ErrorSlot, Pin, ThreadRecord};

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

/// The body of [`Embedder::with_error_slot`](crate::Embedder::with_error_slot).
pub(super) fn with_error_slot(action: &mut dyn FnMut(&ErrorSlot)) {
    // Before there is a thread block, no code has run that could call a `dl` function.
    if let Some(kept) = kept() {
        action(&kept.record.error);
    }
}

/// The body of [`Embedder::thread_destructor_ran`](crate::Embedder::thread_destructor_ran).
pub(super) fn keep_until_thread_is_gone(pin: Pin) {
    match kept() {
        Some(kept) => kept.record.keep(pin),
        None => mem::forget(pin),
    }
}

/// Makes the storage for a new thread, and returns the thread pointer to start it with.
///
/// # Errors
///
/// If memory runs out.
pub fn create_thread() -> Result<NonNull<u8>, Error> {
    process().threads.create_thread()
}

/// How many bytes [`create_thread_in`] needs, at any alignment. It never changes.
pub fn thread_size() -> usize {
    process().threads.size() + process().threads.align() - 1
}

/// As [`create_thread`], in memory of the C library's own, such as the top of the thread's stack. Of
/// that library's [`thread_block`], it writes only the word that the ABI takes.
///
/// # Errors
///
/// If memory runs out. There is then nothing to release.
///
/// # Safety
///
/// `memory` is [`thread_size`] writable bytes, which serve nothing else until [`release_thread`].
pub unsafe fn create_thread_in(memory: NonNull<u8>) -> Result<NonNull<u8>, Error> {
    let Process { threads, own_part_at, .. } = process();
    let padding = memory.addr().get().wrapping_neg() % threads.align();
    // SAFETY: the size leaves room to align the area, and our part is inside that.
    unsafe {
        let thread_pointer = memory.add(padding + threads.thread_pointer_at());
        thread_block(thread_pointer.as_ptr())
            .add(*own_part_at)
            .write_bytes(0, size_of::<OwnPart>());
        threads.init_thread(thread_pointer).map(|()| thread_pointer)
    }
}

/// Forgets a thread, and frees all that it has but the memory around its thread pointer. A thread
/// may do this for itself, and then unmap that memory as it ends.
///
/// # Safety
///
/// `thread_pointer` is that of the first thread, or came from [`create_thread_in`]. Its thread uses no
/// thread-local variable or `dl` function again, even in a signal handler, and runs no opened library.
pub unsafe fn release_thread(thread_pointer: NonNull<u8>) {
    // SAFETY: by the contract, nothing else uses the storage.
    unsafe {
        own_part(thread_pointer.as_ptr()).record.clear();
        process().threads.release_thread(thread_pointer);
    }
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
