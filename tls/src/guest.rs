//! Living in threads that somebody else made: a C library owns the thread pointer, and we are told
//! of no thread's birth and not reliably of its death.

use crate::registry::{Entry, Source};
use crate::runtime::{Mode, State};
use crate::thread::{Dtv, Origin, Thread, Verdict};
use crate::{Error, Module, Region, Runtime};
use core::ptr::NonNull;

/// How many threads that are slow to exit we ask about before giving up until next time.
const MOST_ASKED: usize = 16;

/// The host's name for a thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ThreadId(pub u64);

/// The owner of the thread pointer, when that is not us.
///
/// # Safety
/// Each method does what it says, and none unwinds. `watch_current_thread` and `has_ended` run
/// under the runtime's lock, perhaps in a signal handler, and do not call the runtime.
pub unsafe trait Host: Sync {
    /// The calling thread's vector: the same one throughout its life, and empty at first. It is
    /// asked for only if the vector is not at a fixed offset from the thread pointer.
    fn dtv(&self) -> NonNull<Dtv>;

    /// Names the calling thread. If it can, it also arranges for the thread to call
    /// [`Runtime::thread_is_exiting`].
    fn watch_current_thread(&self) -> ThreadId;

    /// Whether the thread will certainly never run again.
    fn has_ended(&self, thread: ThreadId) -> bool;

    /// The calling thread's block for the host's own module `id`.
    ///
    /// # Safety
    /// The host has such a module.
    unsafe fn block(&self, _id: usize) -> Option<NonNull<u8>> {
        None
    }

    /// Sets `size` bytes of static TLS at `offset` to `image` and then zeros, in every thread that
    /// exists or ever will.
    ///
    /// # Errors
    /// If the threads cannot be reached.
    ///
    /// # Safety
    /// The bytes lie in a [`Region`] of this host, and no thread is using them.
    unsafe fn fill(&self, _offset: isize, _image: &[u8], _size: usize) -> Result<(), Error> {
        Err(Error::Host("this host cannot initialise static TLS"))
    }

    /// Whether [`fill`](Self::fill) would succeed, and quickly, with an image of this length.
    /// If not, a module that can do without static TLS is left out of it.
    fn fills_quickly(&self, _image_len: usize) -> bool {
        true
    }

    /// Finds more static TLS for a full reserve: `size` bytes, starting at a multiple of `align`.
    fn grow_reserve(&self, _size: usize, _align: usize) -> Option<Region> {
        None
    }

    /// What to tell a user whose library does not fit the reserve.
    fn advice(&self) -> &'static str {
        "build the library with -ftls-model=global-dynamic"
    }
}

impl Runtime {
    /// Sets the runtime up to serve the threads of `host`.
    ///
    /// The fast paths need each thread's [`Dtv`] at one offset from its thread pointer,
    /// `dtv_offset`. Without that, every access asks [`Host::dtv`].
    ///
    /// # Errors
    /// If a runtime has been set up before.
    ///
    /// # Safety
    /// In every thread, `dtv_offset` leads to a vector that starts empty and is only ours.
    pub unsafe fn borrow_threads(
        &'static self,
        host: &'static dyn Host,
        dtv_offset: Option<isize>,
    ) -> Result<(), Error> {
        self.set_up(Mode { host: Some(host), dtv_offset })
    }

    /// Adds to the reserve.
    ///
    /// # Errors
    /// If memory runs out.
    ///
    /// # Safety
    /// The region is as it describes itself, nothing else uses it, and the host can
    /// [`fill`](Host::fill) it.
    pub unsafe fn add_reserve(&self, region: Region) -> Result<(), Error> {
        self.lock_modules().reserve.add(self.system, region)
    }

    /// Adds a module whose blocks the host makes, so that our modules can refer to its variables.
    ///
    /// # Errors
    /// If memory runs out.
    ///
    /// # Safety
    /// The host knows the module as `id` until the result is dropped. If there is a
    /// `static_offset`, the block is that far from the thread pointer in every thread.
    pub unsafe fn register_host_module(
        &'static self,
        id: usize,
        static_offset: Option<isize>,
    ) -> Result<Module, Error> {
        Module::new(self, Entry::new(Source::Host(id), static_offset))
    }

    /// Notes that the calling thread is about to end.
    ///
    /// Its variables stay where they are, since other exit handlers and signal handlers may yet use
    /// them. They are freed once it has ended, when another thread comes or goes or a module goes.
    pub fn thread_is_exiting(&self) {
        self.with_current_thread(|state, _, mut thread| {
            self.release_exited_threads(state);
            // SAFETY: the calling thread's record is in the list, and we hold the lock.
            unsafe {
                if let Origin::Borrowed { exiting, .. } = &mut thread.as_mut().origin {
                    *exiting = true;
                }
                state.threads.move_to_front(thread);
            }
        });
    }

    /// Asks the host again for the calling thread's name, which is new in the child of a `fork`.
    pub fn rename_current_thread(&self) {
        self.with_current_thread(|_, host, mut thread| {
            // SAFETY: the calling thread's record is live, and we hold the lock.
            if let Origin::Borrowed { id, .. } = unsafe { &mut thread.as_mut().origin } {
                *id = host.watch_current_thread();
            }
        });
    }

    fn with_current_thread(&self, action: impl FnOnce(&mut State, &dyn Host, NonNull<Thread>)) {
        if let Ok(mode) = self.mode()
            && let Some(host) = mode.host
            && let Some(thread) = mode.dtv().thread()
        {
            action(&mut self.lock(), host, thread);
        }
    }

    /// Makes a record for the calling thread, and drops those of threads that have ended.
    pub(crate) fn adopt_current_thread(
        &self,
        state: &mut State,
        host: &dyn Host,
        dtv: &Dtv,
    ) -> Result<NonNull<Thread>, Error> {
        self.release_exited_threads(state);
        // Some threads end without notice. Asking about all of them whenever their number has
        // doubled bounds what those can hold, at a constant cost for each thread.
        if state.threads.count() >= state.sweep_at {
            self.release_ended_threads(state, |_, _| true);
            state.sweep_at = state.threads.count() * 2 + 4;
        }
        let origin = Origin::Borrowed { id: host.watch_current_thread(), exiting: false };
        state.threads.add(self.system, origin, dtv)
    }

    /// Frees what ended threads held, among those that gave notice. They are at the front.
    pub(crate) fn release_exited_threads(&self, state: &mut State) {
        self.release_ended_threads(state, |exiting, alive| exiting && alive < MOST_ASKED);
    }

    /// Walks the threads while `go_on` agrees, given whether the next is exiting and how many were
    /// found alive.
    fn release_ended_threads(&self, state: &mut State, go_on: impl Fn(bool, usize) -> bool) {
        let Ok(Some(host)) = self.mode().map(|mode| mode.host) else {
            return;
        };
        let mut alive = 0;
        let judge = |origin| match origin {
            Origin::Borrowed { id, exiting } if go_on(exiting, alive) => {
                if host.has_ended(id) {
                    return Verdict::Release;
                }
                alive += 1;
                Verdict::Keep
            }
            _ => Verdict::Stop,
        };
        // SAFETY: the host promises that a thread which has ended never runs again.
        unsafe { state.threads.sweep(self.system, &mut state.registry, judge) };
    }
}
