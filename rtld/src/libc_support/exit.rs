//! The destructors of static objects: "DSO Object Destruction API" in the Itanium C++ ABI.

use alloc::vec::Vec;
use core::cell::Cell;
use core::ffi::{c_int, c_void};
use core::ptr;

use underpin_tls::Destructor;

use super::{process, run_thread_destructors};
use crate::support::{Lock, OutOfMemory, TryVec};

struct Registered {
    destructor: Destructor,
    object: *mut c_void,
    library: *const c_void,
}

pub(super) struct Pending {
    pub lock: Lock,
    oldest_first: Cell<Vec<Registered>>,
}

// SAFETY: only the holder of the lock touches the cell, and any thread may run a destructor.
unsafe impl Sync for Pending {}

pub(super) static PENDING: Pending =
    Pending { lock: Lock::new(), oldest_first: Cell::new(Vec::new()) };

fn with_pending<T>(action: impl FnOnce(&mut Vec<Registered>) -> T) -> T {
    let _held = PENDING.lock.take(process().platform);
    let mut list = PENDING.oldest_first.take();
    let result = action(&mut list);
    PENDING.oldest_first.set(list);
    result
}

/// `__cxa_atexit`: has `destructor(object)` called at exit, or sooner if the library whose
/// `__dso_handle` is at `library` is unloaded.
///
/// # Errors
///
/// If memory runs out.
///
/// # Safety
///
/// The call must be sound then, on any thread.
pub unsafe fn at_exit(
    destructor: Destructor,
    object: *mut c_void,
    library: *const c_void,
) -> Result<(), OutOfMemory> {
    with_pending(|pending| pending.try_push(Registered { destructor, object, library }))
}

/// `__cxa_finalize`: runs, newest first, what was registered for `library`, or for null everything.
/// The compiler's `crtbeginS.o` calls this from each library's finalisers.
///
/// # Safety
///
/// The objects are not used again.
pub unsafe fn finalise_library(library: *const c_void) {
    let take_newest = |pending: &mut Vec<Registered>| {
        let index = pending.iter().rposition(|entry| library.is_null() || entry.library == library);
        index.map(|index| pending.remove(index))
    };
    // One at a time and with no lock held, since a destructor may register another.
    while let Some(Registered { destructor, object, .. }) = with_pending(take_newest) {
        // SAFETY: whoever registered it vouched for the call, and it has left the list.
        unsafe { destructor(object) };
    }
}

/// [`at_exit`], as C calls it.
///
/// # Safety
///
/// As for that.
pub unsafe extern "C" fn cxa_atexit(
    destructor: Destructor,
    object: *mut c_void,
    library: *const c_void,
) -> c_int {
    // SAFETY: the contract is the same.
    unsafe { at_exit(destructor, object, library) }.map_or(-1, |()| 0)
}

/// [`finalise_library`], as C calls it.
///
/// # Safety
///
/// As for that.
pub(super) unsafe extern "C" fn cxa_finalize(library: *const c_void) {
    // SAFETY: the contract is the same.
    unsafe { finalise_library(library) }
}

/// All that `exit` must run: the destructors of the calling thread's `thread_local` objects, then
/// those of static objects, then every object's finalisers.
///
/// # Safety
///
/// The process is about to end, and no other thread uses what is destroyed.
pub unsafe fn run_exit_destructors() {
    // SAFETY: by the contract.
    unsafe {
        run_thread_destructors();
        finalise_library(ptr::null());
        (process().finalise)();
        // A finaliser may have constructed a static object.
        finalise_library(ptr::null());
    }
}
