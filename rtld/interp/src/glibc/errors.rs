//! Each thread's `dlerror` state, which is in the spare bytes of its descriptor.

use core::ptr::NonNull;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use underpin_rtld::dl::ErrorSlot;
use underpin_tls::thread_pointer;

use super::layout::Descriptor;

/// How many forks lie between the first process and this one.
static FORKS: AtomicUsize = AtomicUsize::new(0);

struct State {
    slot: ErrorSlot,
    /// [`FORKS`] in the last process that had this thread.
    forks: usize,
}

const _: () = assert!(size_of::<State>() <= 128);

fn state(thread: *mut u8) -> *mut State {
    thread.wrapping_add(Descriptor::SPARE.start).cast()
}

/// Runs `action` on the calling thread's state.
pub fn with_error_slot(action: &mut dyn FnMut(&ErrorSlot)) {
    // SAFETY: it is set up before the thread runs any of the program's code, and lasts as long.
    action(unsafe { &(*state(thread_pointer())).slot });
}

/// # Safety
///
/// `thread` is a descriptor whose thread has run none of the program's code.
pub unsafe fn set_up(thread: *mut u8) {
    // SAFETY: by the contract, and the bytes are ours.
    unsafe { state(thread).write(State { slot: ErrorSlot::new(), forks: FORKS.load(Relaxed) }) }
}

/// Frees a thread's state and leaves a fresh one. That of a thread which a `fork` left behind is
/// leaked, since it may be locked or half written.
///
/// # Safety
///
/// `thread` has been through [`set_up`], and its thread has ended.
pub unsafe fn clear(thread: NonNull<u8>) {
    let state = state(thread.as_ptr());
    // SAFETY: nothing else uses the state, and a thread that ended here left it whole.
    unsafe {
        if (*state).forks == FORKS.load(Relaxed) {
            state.drop_in_place();
        }
        set_up(thread.as_ptr());
    }
}

/// # Safety
///
/// This is the only thread of the child of a `fork`.
pub unsafe fn after_fork_in_child() {
    // SAFETY: the state is this thread's own.
    unsafe { (*state(thread_pointer())).forks = FORKS.fetch_add(1, Relaxed) + 1 };
}
