//! The storage of a thread: its variables, the C library's block, and what we keep for it.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::any::Any;
use core::cell::Cell;
use core::mem::MaybeUninit;
use core::ptr::NonNull;

use underpin_tls::{Error, ThreadBlock};

use super::{PROCESS, process};
use crate::dl::ErrorSlot;

/// What we keep for a thread.
#[derive(Default)]
pub(super) struct Kept {
    pub error_slot: ErrorSlot,
    /// A static program's `dlerror` state.
    pub was_refused: Cell<bool>,
    /// The libraries whose `thread_local` destructors have run. A libc may call them yet, for the
    /// destructors of its keys. The type is erased so that a static program links no loader.
    pub pins: Cell<Vec<Box<dyn Any>>>,
}

/// The end of each thread block. All zeros is a valid one.
#[repr(C)]
struct OwnPart {
    is_made: bool,
    kept: MaybeUninit<Kept>,
}

/// A thread block that starts with `libc`'s, and where our part is in it.
pub(super) fn with_own_part(libc: ThreadBlock) -> (ThreadBlock, usize) {
    // On x86-64 the first word is the ABI's, and a stack protector reads the sixth.
    let at = libc.size.max(6 * size_of::<usize>()).next_multiple_of(align_of::<OwnPart>());
    let align = libc.align.max(align_of::<OwnPart>());
    (ThreadBlock { size: at + size_of::<OwnPart>(), align }, at)
}

fn own_part(thread_pointer: *mut u8) -> *mut OwnPart {
    thread_block(thread_pointer).wrapping_add(process().own_part_at).cast()
}

/// What is kept for the calling thread, once it has a thread block. It lasts as long as that does.
pub(super) fn kept<'a>() -> Option<&'a Kept> {
    PROCESS.get()?;
    let part = own_part(underpin_tls::thread_pointer());
    // SAFETY: every thread block has such a part, which starts zeroed and only its thread uses.
    unsafe {
        if !(*part).is_made {
            part.write(OwnPart { is_made: true, kept: MaybeUninit::new(Kept::default()) });
        }
        Some((*part).kept.assume_init_ref())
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
    // SAFETY: the storage is ours now, and the flag says whether our part was ever made.
    unsafe {
        let part = &mut *own_part(thread_pointer.as_ptr());
        if part.is_made {
            part.kept.assume_init_drop();
        }
        process().threads.destroy_thread(thread_pointer);
    }
}
