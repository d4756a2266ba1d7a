//! `fork` copies one thread, so no other may be half-way through changing what the child needs.

use underpin_tls::Runtime;

use crate::state::{Loader, Stage};
#[cfg(feature = "start")]
use crate::support::Heap;
use crate::support::LongLock;

/// The three moments at which a C library calls its `fork` handlers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ForkStep {
    /// Just before the system call.
    Before,
    /// After it in the parent, also if it failed.
    InParent,
    /// After it in the child.
    InChild,
}

/// All that a process holds still over a `fork`, in the order of their locks. None of those is held
/// while foreign code runs, so waiting for them is safe whatever other `fork` handlers have taken.
#[derive(Debug)]
pub struct Fork {
    /// A static program has none.
    pub loader: Option<&'static Loader>,
    /// The thread-local storage.
    pub tls: &'static Runtime,
    /// The heaps of those two.
    #[cfg(feature = "start")]
    pub heaps: &'static [&'static Heap],
}

impl Fork {
    /// Does what is due at `step`.
    ///
    /// # Safety
    ///
    /// It is that moment. The thread that comes before the `fork` also comes after it.
    pub unsafe fn take(&self, step: ForkStep) {
        // SAFETY: by the contract.
        unsafe {
            if step == ForkStep::Before {
                self.loader.inspect(|loader| loader.before_fork());
                self.tls.before_fork();
            }
            #[cfg(feature = "start")]
            self.heaps.iter().for_each(|heap| match step {
                ForkStep::Before => heap.before_fork(),
                ForkStep::InParent => heap.after_fork_in_parent(),
                ForkStep::InChild => heap.after_fork_in_child(),
            });
            if step != ForkStep::Before {
                self.tls.after_fork();
                self.loader.inspect(|loader| match step {
                    ForkStep::InChild => loader.after_fork_in_child(),
                    _ => loader.after_fork_in_parent(),
                });
            }
        }
    }
}

impl Loader {
    /// Call this just before `fork`. It waits for the tables to be consistent, but not for another
    /// thread's `dlopen` or `dl_iterate_phdr` to end.
    ///
    /// # Safety
    ///
    /// The same thread next calls [`after_fork_in_parent`](Self::after_fork_in_parent) or
    /// [`after_fork_in_child`](Self::after_fork_in_child).
    pub unsafe fn before_fork(&'static self) {
        self.tables_lock().hold_over_fork(self.platform);
    }

    /// Ends what [`before_fork`](Self::before_fork) began.
    ///
    /// # Safety
    ///
    /// This thread has just called that.
    pub unsafe fn after_fork_in_parent(&'static self) {
        // SAFETY: by the contract.
        unsafe { self.tables_lock().release_after_fork(self.platform) }
    }

    /// Ends what [`before_fork`](Self::before_fork) began. What another thread was loading or
    /// unloading is abandoned, so that opening it here loads a fresh copy.
    ///
    /// # Safety
    ///
    /// This thread has just called that, and is the only thread of the new process.
    pub unsafe fn after_fork_in_child(&'static self) {
        let [was_loading, _] = [LongLock::Load, LongLock::List].map(|lock| {
            if let Some(mutex) = self.embedder.c_library_mutex(lock) {
                // SAFETY: the embedder vouches for the mutex, and no other thread exists.
                unsafe {
                    // glibc has freed its load mutex, even if this thread held it, but not the other.
                    (lock == LongLock::List).then(|| mutex.reset());
                    self.holds(lock).then(|| (mutex.lock)(mutex.address));
                }
            }
            // SAFETY: the caller vouches that the other threads are gone.
            unsafe { self.long_locks[lock as usize].take_from_vanished_thread(self.platform) }
        });
        if was_loading {
            let tables = self.tables();
            tables.collector.forget_operation();
            self.mend_list();
            let objects = tables.objects.borrow();
            // The start-up objects are initialised with no lock held, perhaps by this very thread.
            for object in objects.iter().filter(|it| it.stage() != Stage::Ready && !it.is_startup())
            {
                object.withdraw(&tables);
                object.links(&tables).permanent.set(true);
            }
        }
        // SAFETY: the caller upholds the same contract.
        unsafe { self.after_fork_in_parent() }
    }
}
