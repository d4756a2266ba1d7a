//! Notices when our operation lock and a lock of glibc's loader are taken in opposite orders.
//!
//! A thread that holds ours may need glibc's, to open libm or in a constructor that calls `iconv`. A
//! constructor that glibc runs holds glibc's, and may call us. If the kernel says that the holder of
//! ours sleeps on a mutex which this thread owns, it cannot move until this thread is done.
//!
//! Where the kernel will not say, we know only that *some* thread sleeps on that mutex. So the
//! holder of our lock gets a while to finish by itself, and is then taken to be that thread.

use super::LOADER;
use super::platform::sleep;
use super::tls::glibc::{self, LoaderMutex, Threads};
use super::tls::tasks::{self, Activity, Tasks};

/// For how many milliseconds a thread that we cannot name must have waited.
const PATIENCE: u32 = 50;

/// Whether the caller may go ahead without the operation lock. If not, `try_again` has taken it, or
/// it is safe to wait for.
#[cold]
pub(super) fn is_deadlocked(try_again: &mut dyn FnMut() -> bool) -> bool {
    let ours = glibc::loader_mutexes_of(tasks::current());
    if ours.clone().next().is_none() {
        return false;
    }
    let mut waited = 0;
    while waited < PATIENCE {
        for mutex in ours.clone().filter(|mutex| mutex.is_contended()) {
            match holder_sleeps_on(mutex) {
                Some(true) => return true,
                Some(false) => {}
                None => waited += u32::from(mutex.has_sleeper()),
            }
        }
        sleep(1000);
        if try_again() {
            return false;
        }
    }
    true
}

/// Whether the holder of the operation lock sleeps on `mutex`, if that can be known.
fn holder_sleeps_on(mutex: &LoaderMutex) -> Option<bool> {
    let tasks = Tasks::open()?;
    // Under an emulator, or with another namespace's `/proc`, the files describe something else.
    let Activity::InCall(libc::SYS_read, _) = tasks.activity(tasks::current())? else {
        return None;
    };
    let holder = LOADER.operation_holder();
    let Some(thread) = Threads::lock()?.id_at(holder) else { return Some(false) };
    let sleeps = matches!(
        tasks.activity(thread)?,
        Activity::InCall(libc::SYS_futex, [word, operation])
            if word == mutex.address() && operation as i32 & libc::FUTEX_CMD_MASK == libc::FUTEX_WAIT
    );
    // It may have let go of our lock on its way there.
    Some(sleeps && LOADER.operation_holder() == holder)
}
