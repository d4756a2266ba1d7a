//! How `underpin stat` watches an unwinder. This is for `underpin-libgcc`, and is no part of the API.
//!
//! An unwinder has an observer only if the type of its tables says so. In any other, the compiler
//! removes all of this.

use super::Unwinder;
use super::tables::{Stamp, Tables};

/// It is called in the middle of a walk, perhaps from a signal handler.
pub trait Observer {
    /// An entry point starts its work. Gives a value for [`Self::end`].
    ///
    /// # Safety
    ///
    /// The job is that of an entry point which is on this thread's stack.
    unsafe fn begin(&self, job: Job) -> u64;

    /// The entry point is about to return or to land.
    fn end(&self, job: Job, begun: u64);

    /// The frame at `pc` took more than a look in the cache.
    ///
    /// # Safety
    ///
    /// Any code at `pc` stays loaded during the call, and any exception is valid.
    unsafe fn miss(&self, pc: u64, miss: Miss);
}

/// What an entry point was called for.
#[derive(Clone, Copy, Debug)]
pub enum Job {
    /// A throw or a rethrow.
    Throw {
        /// The address of the `_Unwind_Exception`.
        exception: u64,
        /// The return address into the thrower.
        from: u64,
    },
    /// Going on after a cleanup, or forced unwinding.
    Resume,
    /// A backtrace.
    Backtrace,
}

/// What had to be done for a frame.
#[derive(Clone, Copy, Debug)]
pub enum Miss {
    /// Its FDE was searched for. The stamp is that of what was found.
    Searched(Option<Stamp>),
    /// Its rules have no recipe, and were evaluated.
    Evaluated,
    /// Its personality routine was called, and has been found to be none that we know.
    OpaqueRoutine,
    /// Any other routine was called, about the `_Unwind_Exception` at this address.
    Asked(u64),
}

/// Ends a job when it is dropped.
pub(super) struct Timing<'a>(&'a dyn Observer, Job, u64);

impl Drop for Timing<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.end(self.1, self.2);
    }
}

impl<T: Tables, const SLOTS: usize> Unwinder<T, SLOTS> {
    /// # Safety
    ///
    /// As for [`Observer::begin`].
    #[inline(always)]
    pub(super) unsafe fn time(&self, job: Job) -> Option<Timing<'_>> {
        // SAFETY: the caller's promise is the same.
        self.tables
            .__observer()
            .map(|observer| Timing(observer, job, unsafe { observer.begin(job) }))
    }

    /// # Safety
    ///
    /// As for [`Observer::miss`].
    #[inline(always)]
    pub(super) unsafe fn note(&self, pc: usize, miss: Miss) {
        if let Some(observer) = self.tables.__observer() {
            // SAFETY: the caller's promise is the same.
            unsafe { observer.miss(pc as u64, miss) };
        }
    }

    /// Notes that phase 1 is about to call the personality routine of the frame at `pc`.
    ///
    /// # Safety
    ///
    /// The frame is on this thread's stack, and the exception is valid.
    #[inline(always)]
    pub(super) unsafe fn note_question(
        &self,
        pc: usize,
        routine: impl FnOnce() -> usize,
        exception: usize,
    ) {
        if let Some(observer) = self.tables.__observer() {
            // SAFETY: the frame keeps its code and its routine loaded.
            unsafe {
                let is_opaque = self.known_runtime(routine()).is_some_and(|it| it.family.is_none());
                observer.miss(
                    pc as u64,
                    if is_opaque { Miss::OpaqueRoutine } else { Miss::Asked(exception as u64) },
                );
            }
        }
    }
}
