//! The runtime's lock. Its holder has signals blocked, so a signal handler may take it too.
//!
//! It is not held across a `fork`. The forking thread goes on to take other locks, and a thread
//! that holds one of those may be making its first access to a variable. So a child can inherit the
//! lock from a thread that it does not have. While a fork lasts, the lock word names its holder's
//! process. In the child, whoever finds another's there takes the lock over and repairs the state.
//!
//! Only the records of threads can be repaired. Changes to modules pass through a second lock, the
//! *gate*, which a fork does hold.

use crate::{System, arch};
use core::cell::UnsafeCell;
use core::ops::{Deref, DerefMut};
use core::ptr::{self, NonNull};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicPtr, AtomicU32};

const FREE: u32 = 0;
const WANTED: u32 = 1;
/// During a fork, the holder's process is in the bits above this.
const HELD: u32 = 2;

pub(crate) struct Lock<T> {
    word: AtomicU32,
    gate: AtomicU32,
    /// The thread pointer of the thread that holds the gate across a `fork`, or null. Other fork
    /// handlers run in that time, and may load a library, so it may pass again.
    forker: AtomicPtr<u8>,
    /// The process in which that fork began.
    parent: AtomicU32,
    value: UnsafeCell<T>,
}

// SAFETY: a guard is the only way to the value, and there is one guard at a time.
unsafe impl<T: Send> Sync for Lock<T> {}

/// What the holder of the lock will do.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// Change nothing but threads' records, tables and blocks.
    Threads,
    /// Change the registry or the reserve too.
    Modules,
}

pub(crate) struct Guard<'a, T> {
    lock: &'a Lock<T>,
    system: &'a dyn System,
    signals: u64,
    opens_gate: bool,
}

impl<T> Lock<T> {
    pub const fn new(value: T) -> Self {
        Self {
            word: AtomicU32::new(FREE),
            gate: AtomicU32::new(FREE),
            forker: AtomicPtr::new(ptr::null_mut()),
            parent: AtomicU32::new(0),
            value: UnsafeCell::new(value),
        }
    }

    /// If the last holder was lost in a `fork`, this also gives the thread pointer of the one thread
    /// that came through it.
    pub fn lock<'a>(
        &'a self,
        system: &'a dyn System,
        purpose: Purpose,
    ) -> (Guard<'a, T>, Option<NonNull<u8>>) {
        let signals = system.block_signals();
        let forker = || NonNull::new(self.forker.load(Acquire));
        // The thread pointer is read only during a fork: at start-up there is none yet.
        let is_forker = forker().is_some_and(|forker| forker.as_ptr() == arch::thread_pointer());
        let opens_gate = purpose == Purpose::Modules && !is_forker;
        if opens_gate {
            acquire(system, &self.gate, HELD, |_| false);
        }
        // The process's id may cost a system call, so ask for it only during a fork. It is needed
        // only in a child, and every thread of a child sees `forker` set until the fork is over.
        let process = forker().map(|_| system.process_id());
        let ours = process.unwrap_or(0) << 2 | HELD;
        let is_lost = |holder| {
            holder != ours
                && forker().is_some()
                && process.is_some_and(|process| process != self.parent.load(Relaxed))
        };
        let survivor = acquire(system, &self.word, ours, is_lost).then(forker).flatten();
        (Guard { lock: self, system, signals, opens_gate }, survivor)
    }
}

/// Sets `word` to `held` once it is free or its holder `is_lost`, and says whether it was lost.
fn acquire(
    system: &dyn System,
    word: &AtomicU32,
    mut held: u32,
    is_lost: impl Fn(u32) -> bool,
) -> bool {
    loop {
        let seen = word.load(Acquire);
        if seen == FREE || is_lost(seen & !WANTED) {
            if word.compare_exchange(seen, held, Acquire, Relaxed).is_ok() {
                return seen != FREE;
            }
        } else if word.compare_exchange(seen, seen | WANTED, Relaxed, Relaxed).is_ok() {
            system.wait(word, seen | WANTED);
            // Others may be asleep too, and it falls to us to wake the next.
            held |= WANTED;
        }
    }
}

fn release(system: &dyn System, word: &AtomicU32) {
    if word.swap(FREE, Release) & WANTED != 0 {
        system.wake(word);
    }
}

impl<T> Guard<'_, T> {
    /// Keeps the gate shut after this guard, which is for [`Purpose::Modules`], has gone.
    pub fn begin_fork(mut self) {
        self.lock.parent.store(self.system.process_id(), Relaxed);
        self.lock.forker.store(arch::thread_pointer(), Release);
        self.opens_gate = false;
    }

    /// Undoes `begin_fork`, in the thread that called it or in its copy in the child.
    pub fn end_fork(mut self) {
        self.lock.forker.store(ptr::null_mut(), Relaxed);
        self.opens_gate = true;
    }
}

impl<T> Drop for Guard<'_, T> {
    fn drop(&mut self) {
        release(self.system, &self.lock.word);
        if self.opens_gate {
            release(self.system, &self.lock.gate);
        }
        self.system.restore_signals(self.signals);
    }
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: this thread holds the lock.
        unsafe { &*self.lock.value.get() }
    }
}

impl<T> DerefMut for Guard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: this thread holds the lock.
        unsafe { &mut *self.lock.value.get() }
    }
}
