//! What the loader keeps for each thread, and the pthread key by which it hears of the thread's end.

use core::ffi::c_void;
use core::ptr;

use super::{LOADER, tls};
use crate::state::ThreadRecord;
use crate::support::Once;

static KEY: Once<libc::pthread_key_t> = Once::new();

/// The key's values. glibc calls key destructors in rounds, for as long as they set values again.
const FIRST_ROUND: usize = 1;
const LATER_ROUND: usize = 2;

/// The key, unless the process has none to spare just now.
#[inline]
pub(super) fn key() -> Option<libc::pthread_key_t> {
    KEY.get().copied().or_else(|| {
        let (_tables, mut key) = (LOADER.tables(), 0);
        // SAFETY: `key` is writable, and `at_exit` suits any thread.
        let mut create = || unsafe { libc::pthread_key_create(&raw mut key, Some(at_exit)) } == 0;
        (KEY.get().is_some() || create()).then(|| *KEY.set(key))
    })
}

/// Has [`at_exit`] called when this thread ends, and says whether it will be.
pub(super) fn watch() -> bool {
    key().is_some_and(|key| set(key, FIRST_ROUND))
}

fn set(key: libc::pthread_key_t, round: usize) -> bool {
    // SAFETY: the key is never deleted, and its value is only a number.
    unsafe { libc::pthread_setspecific(key, ptr::without_provenance(round)) == 0 }
}

/// Runs `action` on the calling thread's record, which is cleared when the thread ends.
pub(super) fn with_record(action: impl FnOnce(&ThreadRecord)) {
    watch();
    // SAFETY: the record lasts as long as this thread, and all zeros is a fresh one.
    action(unsafe { &(*tls::own_fixed()).record });
}

extern "C" fn at_exit(round: *mut c_void) {
    tls::RUNTIME.thread_is_exiting();
    // SAFETY: as above.
    let record = unsafe { &(*tls::own_fixed()).record };
    // The destructors of other keys may be code of a pinned library, so they get their round first.
    let must_wait = record.has_pins() && round.addr() == FIRST_ROUND;
    if !(must_wait && key().is_some_and(|key| set(key, LATER_ROUND))) {
        record.clear();
    }
}
