//! Waiting out threads that may be inside `pthread_create`.
//!
//! glibc copies the TLS images into a new thread and lists the thread as two steps, under no one
//! lock. A creator that is preempted among them holds a thread with the old image, which no list
//! shows or whose copy is not finished. So after rewriting an image we wait until every other thread
//! is past that point: it is asleep on something else than the lock of the lists, or it has run for
//! far longer than the steps take. glibc leaves no trace of a creator that would let us do better.

use super::glibc::{self, Threads};
use super::tasks::{self, Tasks};
use crate::hosted::platform::sleep;
use crate::support::fallible::try_with_capacity;
use alloc::vec::Vec;
use core::mem;
use core::sync::atomic::{Ordering::SeqCst, fence};
use core::time::Duration;
use libc::pid_t;
use underpin_tls::Error;

/// How much processor time is taken to cover the two steps, besides the copying.
const ENOUGH: Duration = Duration::from_micros(500);
/// How long to wait for a thread that the scheduler starves, or that a debugger has stopped.
const GIVE_UP: Duration = Duration::from_secs(2);
/// How long to wait for a thread whose state we cannot see: a few turns of the scheduler.
const BLIND_PAUSE: Duration = Duration::from_millis(20);
/// Beyond this many threads, asking after each is itself slow.
const FEW: usize = 16;

const UNREACHABLE: Error = Error::Host(
    "cannot reach the threads of this version of glibc to initialise static TLS; load the library \
     before starting any thread",
);

/// A thread that may be a creator.
struct Suspect {
    thread: pid_t,
    /// Its processor time after the image changed.
    first: Duration,
    /// The same, when we last looked.
    last: Duration,
}

/// Calls `rewrite`, which says whether it changed an image, with glibc's lists locked. Returns
/// them, locked, once every thread that got the old image is in them and has all of it.
pub(super) fn outlast(rewrite: impl FnOnce() -> Result<bool, Error>) -> Result<Threads, Error> {
    // Nothing may fail after the change, since the next call would find none to wait for. Allocating
    // may start a thread, so is not done under glibc's lock.
    let mut suspects = Vec::new();
    let threads = loop {
        let threads = Threads::lock().ok_or(UNREACHABLE)?;
        let count = threads.pointers().count();
        if count <= suspects.capacity() {
            break threads;
        }
        drop(threads);
        suspects = try_with_capacity(count + FEW).map_err(|_| Error::OutOfMemory)?;
    };
    if !rewrite()? {
        return Ok(threads);
    }
    // A listed thread that has no id yet starts after this, and so sees the new image.
    fence(SeqCst);
    let suspect = |thread| Suspect { thread, first: Duration::ZERO, last: Duration::ZERO };
    suspects.extend(threads.others().map(suspect));
    drop(threads);
    wait_for(suspects);
    Threads::lock().ok_or(UNREACHABLE)
}

fn wait_for(mut suspects: Vec<Suspect>) {
    // If our own clock cannot be read, a failure to read another's does not mean that it has ended.
    if tasks::processor_time(tasks::current()).is_none() {
        return sleep(BLIND_PAUSE.as_micros() as _);
    }
    suspects.retain_mut(|suspect| {
        let time = tasks::processor_time(suspect.thread);
        time.inspect(|&time| (suspect.first, suspect.last) = (time, time)).is_some()
    });
    let copying = Duration::from_nanos(glibc::static_tls().map_or(0, |tls| tls.size as u64 * 2));
    let now = || tasks::clock(libc::CLOCK_MONOTONIC).unwrap_or_default();
    let (start, tasks) = (now(), Tasks::open());
    loop {
        // A thread that is asleep now, and has not run since before this, is not waiting for that
        // lock.
        Threads::wake_waiters();
        let waited = now() - start;
        suspects.retain_mut(|suspect| {
            let state = tasks.as_ref().and_then(|tasks| tasks.state(suspect.thread));
            let Some(time) = tasks::processor_time(suspect.thread) else { return false };
            let stood_still = mem::replace(&mut suspect.last, time) == time;
            match state {
                _ if time >= suspect.first + ENOUGH + copying => false,
                Some(b'S') if stood_still => false,
                Some(b'Z' | b'X') => false,
                Some(_) => waited < GIVE_UP,
                None => waited < BLIND_PAUSE,
            }
        });
        if suspects.is_empty() {
            return;
        }
        sleep(50);
    }
}

/// Whether [`outlast`] would hardly have to wait just now.
pub(super) fn all_idle() -> bool {
    let mut few = [0; FEW];
    let Some(threads) = Threads::lock().filter(|threads| threads.others().count() <= FEW) else {
        return false;
    };
    few.iter_mut().zip(threads.others()).for_each(|(place, thread)| *place = thread);
    drop(threads);
    let mut others = few.into_iter().take_while(|&thread| thread != 0);
    Tasks::open().is_some_and(|tasks| others.all(|thread| tasks.state(thread) == Some(b'S')))
}
