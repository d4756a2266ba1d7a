//! What the loader keeps for each thread, under a pthread key.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::cell::{Cell, RefCell};
use core::ffi::c_void;
use core::mem;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use super::LOADER;
use crate::close::Pin;
use crate::dl::ErrorSlot;
use crate::support::fallible::{TryVec, try_box};

#[derive(Default)]
struct Thread {
    error: ErrorSlot,
    /// Libraries whose `thread_local` destructors have run, but whose key destructors may not have.
    pins: RefCell<Vec<Pin>>,
    has_waited: Cell<bool>,
}

static KEY: spin::Once<libc::pthread_key_t> = spin::Once::new();

fn with_thread<T>(action: impl FnOnce(&Thread) -> T) -> Option<T> {
    let create = || {
        let mut key = 0;
        // SAFETY: `key` is writable, and the destructor is for the values set below.
        if unsafe { libc::pthread_key_create(&raw mut key, Some(at_exit)) } == 0 {
            Ok(key)
        } else {
            Err(())
        }
    };
    // Under the lock, so that `fork` never finds this half done.
    let key = *KEY.get().or_else(|| (LOADER.tables(), KEY.try_call_once(create).ok()).1)?;
    // SAFETY: the key's value is null, or a `Thread` that lives until this thread's `at_exit`.
    unsafe {
        if libc::pthread_getspecific(key).is_null() {
            let thread = Box::into_raw(try_box(Thread::default()).ok()?);
            if libc::pthread_setspecific(key, thread.cast()) != 0 {
                drop(Box::from_raw(thread));
            }
        }
        libc::pthread_getspecific(key).cast::<Thread>().as_ref().map(action)
    }
}

unsafe extern "C" fn at_exit(value: *mut c_void) {
    // SAFETY: the value came from `Box::into_raw`, and glibc has just taken it out of the key.
    unsafe {
        let thread = &*value.cast::<Thread>();
        // Setting the key again asks for another round, by when every other key has had its first.
        let must_wait = !thread.pins.borrow().is_empty() && !thread.has_waited.replace(true);
        if !(must_wait && KEY.get().is_some_and(|&key| libc::pthread_setspecific(key, value) == 0))
        {
            drop(Box::from_raw(value.cast::<Thread>()));
        }
    }
}

pub(super) fn with_error_slot(action: &mut dyn FnMut(&ErrorSlot)) {
    // For the last thread that had no memory for a slot of its own, until it has.
    static SPARE: ErrorSlot = ErrorSlot::new();
    static SPARE_USER: AtomicUsize = AtomicUsize::new(0);
    let me = LOADER.platform.thread_id();
    let with_own = with_thread(|thread| {
        if SPARE_USER.load(Relaxed) == me {
            SPARE_USER.store(0, Relaxed);
            thread.error.replace(SPARE.replace(None));
        }
        action(&thread.error);
    });
    if with_own.is_none() {
        SPARE_USER.store(me, Relaxed);
        action(&SPARE);
    }
}

/// Drops `pin` once this exiting thread has run its key destructors.
pub(super) fn keep_until_exit(pin: Pin) {
    let mut pin = Some(pin);
    with_thread(|thread| {
        let mut pins = thread.pins.borrow_mut();
        if pins.make_room(1).is_ok() {
            pins.extend(pin.take());
        }
    });
    // Without memory to note it, the library had better stay.
    mem::forget(pin);
}
