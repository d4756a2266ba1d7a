//! `std`'s threads as a [`Host`].

use super::TLS;
use std::collections::BTreeSet;
use std::ptr::NonNull;
use std::sync::{Mutex, MutexGuard, Once};
use std::thread;
use underpin_tls::{Dtv, Host, ThreadId, thread_pointer};

thread_local!(static DTV: Dtv = const { Dtv::new() });

static ENDED: Mutex<BTreeSet<u64>> = Mutex::new(BTreeSet::new());

pub struct Std;

fn current() -> u64 {
    // SAFETY: it only returns a number.
    unsafe { libc::gettid() as u64 }
}

// SAFETY: `in_new_thread` notes a thread as ended only once it has been joined.
unsafe impl Host for Std {
    fn dtv(&self) -> NonNull<Dtv> {
        DTV.with(|dtv| dtv.into())
    }

    fn watch_current_thread(&self) -> ThreadId {
        ENDED.lock().unwrap().remove(&current());
        ThreadId(current())
    }

    fn has_ended(&self, thread: ThreadId) -> bool {
        ENDED.lock().unwrap().contains(&thread.0)
    }
}

pub fn set_up_as_guest() -> MutexGuard<'static, ()> {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        let offset = Std.dtv().addr().get().wrapping_sub(thread_pointer().addr()) as isize;
        // SAFETY: a program's own thread-local data is in static TLS.
        unsafe { TLS.borrow_threads(&Std, Some(offset)) }.unwrap();
    });
    super::turn()
}

pub fn in_new_thread<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    let (id, result) = thread::scope(|s| s.spawn(|| (current(), work())).join().unwrap());
    ENDED.lock().unwrap().insert(id);
    result
}
