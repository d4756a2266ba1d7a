//! glibc's list of a thread's `thread_local` destructors. Ours go through it, so that the host's and
//! ours run in one order, before the destructors of pthread keys, and for the main thread in `exit`.

use core::ffi::{c_int, c_void};
use core::ops::ControlFlow::{Break, Continue};
use core::sync::atomic::AtomicIsize;
use core::sync::atomic::Ordering::Relaxed;
use core::{ptr, slice};

use underpin_elf::SegmentKind;
use underpin_tls::{Destructor, thread_pointer};

use crate::hosted::system_loader::{self, Listed};

/// An entry starts with a function and its argument.
type Entry = [*mut c_void; 2];

/// Where libc's pointer to the newest entry is from the thread pointer, or 0 if that is not known.
static HEAD: AtomicIsize = AtomicIsize::new(0);

unsafe extern "C" {
    fn __cxa_thread_atexit_impl(f: Destructor, argument: *mut c_void, dso: *const u8) -> c_int;
}

/// # Safety
///
/// The call must be sound when this thread exits.
pub(super) unsafe fn add(destructor: Destructor, argument: *mut c_void) -> bool {
    // SAFETY: the last argument is any address in the module that holds `destructor`: this one.
    let add = || unsafe { __cxa_thread_atexit_impl(destructor, argument, add as *const u8) == 0 };
    let Some(words) = (HEAD.load(Relaxed) == 0).then(libcs_variables).flatten() else {
        return add();
    };

    // libc does not export the pointer. It is the one of its variables that this call leads to an
    // entry with our argument. The call changes no others but `errno`, and pointers to its caches.
    let mut before = [0; 64];
    // SAFETY: the words are this thread's own, and the pointers lead to at least two words.
    unsafe {
        let word = |index| words.cast::<usize>().add(index);
        let count = words.len().min(before.len());
        before[..count].copy_from_slice(slice::from_raw_parts(word(0), count));
        let is_added = add();
        let errno = libc::__errno_location().addr() & !(size_of::<usize>() - 1);
        let changed = (0..count).filter(|&it| *word(it) != before[it] && word(it).addr() != errno);
        if let Some(head) = changed.map(word).find(|head| leads_to(head.cast(), argument)) {
            HEAD.store(head.addr().wrapping_sub(thread_pointer().addr()) as isize, Relaxed);
        }
        is_added
    }
}

/// Whether the calling thread's newest entry is known to have this `argument`.
pub(super) fn is_newest(argument: *mut c_void) -> bool {
    let offset = HEAD.load(Relaxed);
    // SAFETY: libc's variables are at the same offsets in every thread.
    offset != 0 && unsafe { leads_to(thread_pointer().wrapping_offset(offset).cast(), argument) }
}

/// # Safety
///
/// The pointer at `head` is null, or leads to two words.
unsafe fn leads_to(head: *const *const Entry, argument: *mut c_void) -> bool {
    // SAFETY: by the contract.
    unsafe { !(*head).is_null() && (*head).read_unaligned()[1] == argument }
}

/// The calling thread's copy of libc's thread-local variables.
fn libcs_variables() -> Option<*mut [usize]> {
    // SAFETY: it only returns an address.
    let errno = unsafe { libc::__errno_location() }.addr();
    let block = |object: &Listed<'_>| {
        let (start, tls) = (object.0.tls_block, object.segments().find(SegmentKind::TLS)?);
        let words =
            ptr::slice_from_raw_parts_mut(start.cast(), tls.mem_size as usize / size_of::<usize>());
        (errno.wrapping_sub(start.addr()) < tls.mem_size as usize).then_some(words)
    };
    system_loader::walk(0, |_, object| block(object).map_or(Continue(()), Break))
}
