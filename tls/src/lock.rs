//! The runtime's one lock. Its holder has signals blocked, so a signal handler may take it too.

use crate::{System, arch};
use core::cell::UnsafeCell;
use core::ops::{Deref, DerefMut};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU32, AtomicUsize};

const FREE: u32 = 0;
const HELD: u32 = 1;
const WANTED: u32 = 2;

pub(crate) struct Lock<T> {
    word: AtomicU32,
    /// The thread pointer of the thread that holds the lock across a `fork`, or zero. Other fork
    /// handlers run in that time, and may use thread-local variables, so it may enter again.
    forker: AtomicUsize,
    value: UnsafeCell<T>,
}

// SAFETY: a guard is the only way to the value, and there is one guard at a time.
unsafe impl<T: Send> Sync for Lock<T> {}

pub(crate) struct Guard<'a, T> {
    lock: &'a Lock<T>,
    system: &'a dyn System,
    signals: u64,
    releases: bool,
}

impl<T> Lock<T> {
    pub const fn new(value: T) -> Self {
        Self {
            word: AtomicU32::new(FREE),
            forker: AtomicUsize::new(0),
            value: UnsafeCell::new(value),
        }
    }

    pub fn lock<'a>(&'a self, system: &'a dyn System) -> Guard<'a, T> {
        let signals = system.block_signals();
        // The thread pointer is read only during a fork: at start-up there is none yet.
        let forker = self.forker.load(Relaxed);
        let releases = forker == 0 || forker != arch::thread_pointer().addr();
        if releases && (self.word.compare_exchange(FREE, HELD, Acquire, Relaxed)).is_err() {
            while self.word.swap(WANTED, Acquire) != FREE {
                system.wait(&self.word, WANTED);
            }
        }
        Guard { lock: self, system, signals, releases }
    }

    /// Takes the lock and keeps it, so that a child process inherits the value in one piece.
    pub fn hold_for_fork(&self, system: &dyn System) {
        let mut guard = self.lock(system);
        self.forker.store(arch::thread_pointer().addr(), Relaxed);
        guard.releases = false;
    }

    /// Undoes `hold_for_fork`, in the thread that called it or in its copy in the child.
    pub fn release_after_fork(&self, system: &dyn System) {
        let mut guard = self.lock(system);
        self.forker.store(0, Relaxed);
        guard.releases = true;
    }
}

impl<T> Drop for Guard<'_, T> {
    fn drop(&mut self) {
        if self.releases && self.lock.word.swap(FREE, Release) == WANTED {
            self.system.wake(&self.lock.word);
        }
        self.system.restore_signals(self.signals);
    }
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: this thread holds the lock, and the runtime never nests guards.
        unsafe { &*self.lock.value.get() }
    }
}

impl<T> DerefMut for Guard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: as for `deref`.
        unsafe { &mut *self.lock.value.get() }
    }
}
