//! What the loader keeps for each thread, under a pthread key.

use core::cell::Cell;
use core::ffi::c_void;
use core::mem;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use super::LOADER;
use crate::state::collector::Pin;
use crate::state::thread::{ErrorSlot, ThreadRecord};
use crate::support::allocator::LockSafe;
use crate::support::fallible::{Box, try_box};
use crate::support::once::Once;

struct Thread {
    record: ThreadRecord,
    has_waited: Cell<bool>,
}

/// A pthread key, which is deleted when this is dropped.
pub(super) struct Key(pub libc::pthread_key_t);

impl Key {
    pub fn new(destructor: unsafe extern "C" fn(*mut c_void)) -> Option<Self> {
        let mut key = 0;
        // SAFETY: `key` is writable. Whoever sets a value vouches for the destructor's call.
        (unsafe { libc::pthread_key_create(&raw mut key, Some(destructor)) } == 0)
            .then(|| Self(key))
    }
}

impl Drop for Key {
    fn drop(&mut self) {
        // SAFETY: the key is ours.
        unsafe { libc::pthread_key_delete(self.0) };
    }
}

static KEY: Once<Key> = Once::new();

/// The calling thread's record, unless there is no room for one. It must not be kept.
#[inline(always)]
fn record<'a>() -> Option<&'a ThreadRecord> {
    let key = LOADER.once(&KEY, || Key::new(at_exit).ok_or(())).ok()?.0;
    // SAFETY: the key's value is null, or a `Thread` that lives until this thread's `at_exit`.
    unsafe {
        if let Some(thread) = libc::pthread_getspecific(key).cast::<Thread>().as_ref() {
            return Some(&thread.record);
        }
        let thread =
            try_box(Thread { record: ThreadRecord::new(), has_waited: Cell::new(false) }).ok()?;
        let is_set = libc::pthread_setspecific(key, (&raw const *thread).cast()) == 0;
        is_set.then(|| &Box::leak(thread).record)
    }
}

unsafe extern "C" fn at_exit(value: *mut c_void) {
    // SAFETY: the value is a leaked box, and glibc has just taken it out of the key.
    unsafe {
        let thread = &*value.cast::<Thread>();
        // Setting the key again asks for another round, by when every other key has had its first.
        let must_wait = thread.record.has_pins() && !thread.has_waited.replace(true);
        if !(must_wait && KEY.get().is_some_and(|key| libc::pthread_setspecific(key.0, value) == 0))
        {
            Box::from_raw_in(value.cast::<Thread>(), LockSafe).record.clear();
        }
    }
}

pub(super) fn with_error_slot(action: &mut dyn FnMut(&ErrorSlot)) {
    // A thread that has no memory for a record uses this slot, and moves its error out once it has one.
    static SPARE: ErrorSlot = ErrorSlot::new();
    static SPARE_USER: AtomicUsize = AtomicUsize::new(0);
    let me = LOADER.platform.thread_id();
    let Some(record) = record() else {
        SPARE_USER.store(me, Relaxed);
        return action(&SPARE);
    };
    if SPARE_USER.load(Relaxed) == me {
        SPARE_USER.store(0, Relaxed);
        record.error.replace(SPARE.replace(None));
    }
    action(&record.error);
}

/// Drops `pin` once this exiting thread has run its key destructors, or else never.
pub(super) fn keep_until_exit(pin: Pin) {
    match record() {
        Some(record) => record.keep(pin),
        None => mem::forget(pin),
    }
}
