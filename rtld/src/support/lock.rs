//! A lock that its holder may take again, and whose waiters sleep.
//!
//! The loader calls foreign code (constructors, `dl_iterate_phdr` callbacks) with a lock held, and
//! that code may call the loader. Taking the lock is one atomic step, so a signal handler that
//! interrupts the holder at any point is recognised as the holder too.

use core::marker::PhantomData;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicU32, AtomicUsize};

use crate::platform::Platform;

const FREE: usize = 0;

pub(crate) struct Lock {
    /// The holder's [`Platform::thread_id`].
    holder: AtomicUsize,
    /// 1 if a thread may be asleep on this word.
    sleepers: AtomicU32,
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
        Self { holder: AtomicUsize::new(FREE), sleepers: AtomicU32::new(0) }
    }

    pub fn take<'a>(&'a self, platform: &'a dyn Platform) -> Held<'a> {
        loop {
            if let Some(held) = self.try_take(platform) {
                return held;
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

    pub fn try_take<'a>(&'a self, platform: &'a dyn Platform) -> Option<Held<'a>> {
        let me = platform.thread_id();
        let outermost = match self.holder.compare_exchange(FREE, me, SeqCst, SeqCst) {
            Ok(_) => true,
            Err(holder) if holder == me => false,
            Err(_) => return None,
        };
        Some(Held { lock: self, platform, outermost, stays_on_its_thread: PhantomData })
    }

    /// The [`Platform::thread_id`] of the thread that holds it just now, or 0.
    #[cfg(feature = "hosted")]
    pub fn holder(&self) -> usize {
        self.holder.load(SeqCst)
    }

    /// Frees the lock if another thread holds it, and says whether one did.
    ///
    /// # Safety
    ///
    /// No other thread exists: this is the child of a `fork`.
    pub unsafe fn take_from_vanished_thread(&self, platform: &dyn Platform) -> bool {
        let holder = self.holder.load(Relaxed);
        let vanished = holder != FREE && holder != platform.thread_id();
        if vanished {
            self.holder.store(FREE, Relaxed);
        }
        vanished
    }
}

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
