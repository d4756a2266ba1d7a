//! A lock that its holder may take again, and whose waiters sleep.
//!
//! Taking it is one atomic step, so a signal handler that interrupts the holder at any point is
//! recognised as the holder too.

use core::ffi::c_int;
use core::marker::PhantomData;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};

use crate::platform::Platform;

const FREE: usize = 0;

pub(crate) struct Lock {
    /// The holder's [`Platform::thread_id`].
    holder: AtomicUsize,
    /// 1 if a thread may be asleep on this word.
    sleepers: AtomicU32,
    /// It was free until [`hold_over_fork`](Self::hold_over_fork).
    is_forks: AtomicBool,
}

/// Proof that this thread holds a [`Lock`].
#[must_use]
pub(crate) struct Held<'a> {
    lock: &'a Lock,
    platform: &'a dyn Platform,
    outermost: bool,
    stays_on_its_thread: PhantomData<*const ()>,
}

impl Lock {
    pub const fn new() -> Self {
        let (holder, sleepers) = (AtomicUsize::new(FREE), AtomicU32::new(0));
        Self { holder, sleepers, is_forks: AtomicBool::new(false) }
    }

    pub fn take<'a>(&'a self, platform: &'a dyn Platform) -> Held<'a> {
        let me = platform.thread_id();
        loop {
            let holder = self.holder.compare_exchange(FREE, me, SeqCst, SeqCst);
            if holder.is_ok() || holder == Err(me) {
                let outermost = holder.is_ok();
                return Held { lock: self, platform, outermost, stays_on_its_thread: PhantomData };
            }
            // Announce first and look again after: the holder then either sees the announcement
            // when it lets go, or has already let go. Both sides write with a swap, since a load
            // can overtake a plain store under qemu-user, which loses a wake-up.
            self.sleepers.swap(1, SeqCst);
            if self.holder.load(SeqCst) != FREE {
                platform.wait(&self.sleepers, 1);
            }
        }
    }

    /// Whether the calling thread, which has this [`Platform::thread_id`], holds it.
    pub fn is_held_by(&self, me: usize) -> bool {
        self.holder.load(Relaxed) == me
    }

    /// Takes it until [`release_after_fork`](Self::release_after_fork).
    pub fn hold_over_fork(&self, platform: &dyn Platform) {
        let held = core::mem::ManuallyDrop::new(self.take(platform));
        self.is_forks.store(held.outermost, Relaxed);
    }

    /// # Safety
    ///
    /// This thread, or the one that it is a copy of, has just called the function above.
    pub unsafe fn release_after_fork(&self, platform: &dyn Platform) {
        let outermost = self.is_forks.load(Relaxed);
        drop(Held { lock: self, platform, outermost, stays_on_its_thread: PhantomData });
    }

    /// Frees the lock if another thread holds it, and says whether one did.
    ///
    /// # Safety
    ///
    /// No other thread exists: this is the child of a `fork`.
    pub unsafe fn take_from_vanished_thread(&self, platform: &dyn Platform) -> bool {
        let vanished = !self.is_held_by(FREE) && !self.is_held_by(platform.thread_id());
        if vanished {
            self.holder.store(FREE, Relaxed);
        }
        vanished
    }
}

#[cfg(feature = "start")]
impl Held<'_> {
    /// Whether dropping this frees the lock.
    pub fn is_outermost(&self) -> bool {
        self.outermost
    }
}

impl Drop for Held<'_> {
    fn drop(&mut self) {
        if self.outermost {
            self.lock.holder.swap(FREE, SeqCst);
            if self.lock.sleepers.load(SeqCst) != 0 {
                self.lock.sleepers.store(0, SeqCst);
                self.platform.wake(&self.lock.sleepers);
            }
        }
    }
}

/// The two locks under which foreign code runs, as it does under any loader's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LongLock {
    /// One thread at a time opens or closes, and so runs constructors, destructors and resolvers.
    Load,
    /// One thread at a time changes the list of objects, or runs a callback for each.
    List,
}

/// One of the recursive mutexes of glibc's loader.
#[derive(Clone, Copy, Debug)]
pub struct CMutex {
    /// Where it is.
    pub address: usize,
    /// `pthread_mutex_lock`.
    pub lock: unsafe extern "C" fn(usize) -> c_int,
    /// `pthread_mutex_unlock`.
    pub unlock: unsafe extern "C" fn(usize) -> c_int,
}

impl CMutex {
    /// Makes it free, whoever held it.
    ///
    /// # Safety
    ///
    /// This is the only thread of the child of a `fork`.
    pub(crate) unsafe fn reset(self) {
        // SAFETY: a mutex starts with its lock word, its depth, its owner and its count of users.
        unsafe { core::ptr::with_exposed_provenance_mut::<[u32; 4]>(self.address).write([0; 4]) };
    }
}
