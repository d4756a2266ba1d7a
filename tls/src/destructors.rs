//! The destructors of `thread_local` objects: `__cxa_thread_atexit` in the Itanium C++ ABI.

use crate::lock::Guard;
use crate::runtime::State;
use crate::system::{boxed, unboxed};
use crate::{Error, Runtime, System, entry};
use core::alloc::Layout;
use core::ffi::c_void;
use core::ptr::{self, NonNull};

/// A function that destroys one object.
pub type Destructor = unsafe extern "C" fn(*mut c_void);

/// Asks a C library to call a function with an argument when the calling thread exits, and says
/// whether it agreed.
pub type Forward = unsafe fn(Destructor, *mut c_void) -> bool;

/// A thread's pending destructors, newest first.
pub(crate) type List = Option<NonNull<Link>>;

/// The part of a [`Record`] that does not depend on its pin.
pub(crate) struct Link {
    older: List,
    run: unsafe fn(Taken<'_>),
    layout: Layout,
    /// A number for its library, or 0.
    owner: usize,
}

/// A link that has left its thread's list, and the lock, which is still held so that the record can be
/// freed. Taking the lock blocks signals, which costs more than all the rest.
struct Taken<'a>(NonNull<Link>, Guard<'a, State>);

#[repr(C)]
struct Record<P> {
    link: Link,
    runtime: &'static Runtime,
    destructor: Destructor,
    object: *mut c_void,
    pin: P,
}

impl Runtime {
    /// Has `destructor(object)` called when the calling thread exits, newest first.
    ///
    /// `pin` is dropped after that, with no lock held. A loader passes whatever keeps the
    /// destructor's library loaded.
    ///
    /// # Errors
    /// If memory runs out. The pin is then dropped at once.
    ///
    /// # Safety
    /// The call must be sound whenever the thread exits, given that `pin` is alive.
    pub unsafe fn at_thread_exit<P: 'static>(
        &'static self,
        destructor: Destructor,
        object: *mut c_void,
        pin: P,
    ) -> Result<(), Error> {
        // SAFETY: the contract is the same.
        unsafe { self.at_thread_exit_for(0, destructor, object, pin) }
    }

    /// The same, with a number by which [`run_destructors_of`](Self::run_destructors_of) can pick it.
    ///
    /// # Safety
    /// As for [`at_thread_exit`](Self::at_thread_exit).
    #[doc(hidden)]
    pub unsafe fn at_thread_exit_for<P: 'static>(
        &'static self,
        owner: usize,
        destructor: Destructor,
        object: *mut c_void,
        pin: P,
    ) -> Result<(), Error> {
        let mode = self.mode()?;
        let dtv = mode.dtv();
        let mut state = self.lock();
        let mut thread = self.current_thread(&mut state, mode, dtv)?;
        // Allocate first: `pin` must not be dropped while we hold the lock.
        let record = boxed(self.system, core::mem::MaybeUninit::<Record<P>>::uninit())?;
        let link = Link { older: None, run: run::<P>, layout: Layout::new::<Record<P>>(), owner };
        // SAFETY: the record is fresh, and starts with its link. We hold the lock for `thread`.
        unsafe {
            let mut record = record.cast::<Record<P>>();
            record.write(Record { link, runtime: self, destructor, object, pin });
            record.as_mut().link.older = thread.as_mut().destructors.replace(record.cast());
            let Some(forward) = state.forward else { return Ok(()) };
            drop(state);
            if !forward(run_forwarded, record.as_ptr().cast()) {
                let taken = self.unlink(&|link| ptr::addr_eq(link, record.as_ptr()));
                drop(taken.map(|taken| taken.into_record::<P>()));
                return Err(Error::OutOfMemory);
            }
        }
        Ok(())
    }

    /// Hands later destructors to a C library that keeps a list of its own, so that ours and its
    /// run in one order, at the moment that it chooses.
    ///
    /// # Safety
    /// `forward` does what [`Forward`] says, once for each call.
    pub unsafe fn forward_destructors(&self, forward: Forward) {
        self.lock().forward = Some(forward);
    }

    /// Runs the calling thread's destructors, and any that they add.
    ///
    /// # Safety
    /// The thread is exiting, or the program is: nothing uses those objects afterwards.
    pub unsafe fn run_thread_destructors(&self) {
        // SAFETY: by the contract.
        unsafe { self.run_destructors_of(&|_| true) };
    }

    /// Runs those of the calling thread's destructors whose owner `picks` accepts, and says whether
    /// there were any.
    ///
    /// # Safety
    /// Nothing uses those objects afterwards. `picks` runs under the lock, and calls nothing.
    #[doc(hidden)]
    pub unsafe fn run_destructors_of(&self, picks: &dyn Fn(usize) -> bool) -> bool {
        let mut has_run = false;
        while let Some(taken) = self.unlink(&|link| picks(link.owner)) {
            // SAFETY: by the contract.
            unsafe { taken.run() };
            has_run = true;
        }
        has_run
    }

    /// Takes the newest link that `is_it` picks out of the calling thread's list.
    fn unlink(&self, is_it: &dyn Fn(&Link) -> bool) -> Option<Taken<'_>> {
        let mut thread = self.mode().ok()?.dtv().thread()?;
        let guard = self.lock();
        // SAFETY: the calling thread's record and links are live, and we hold the lock.
        unsafe {
            let mut place = &mut thread.as_mut().destructors;
            while !is_it((*place)?.as_ref()) {
                place = &mut (*place)?.as_mut().older;
            }
            Some(Taken(core::mem::replace(place, (*place)?.as_ref().older)?, guard))
        }
    }
}

/// What the C library calls. The record at `address` may have been run early. If a later one was given
/// its memory, that has been run by now too.
///
/// # Safety
/// The calling thread made that record, and is exiting.
unsafe extern "C" fn run_forwarded(address: *mut c_void) {
    // SAFETY: only a runtime that is set up forwards, and the thread is done with its objects.
    unsafe {
        if let Some(taken) = entry::runtime().unlink(&|link| ptr::addr_eq(link, address)) {
            taken.run();
        }
    }
}

impl Taken<'_> {
    /// # Safety
    /// The thread is done with the record's object.
    unsafe fn run(self) {
        // SAFETY: the link is live, and its function is the one for its record.
        unsafe { (self.0.as_ref().run)(self) }
    }

    /// Frees the record's memory, and releases the lock.
    ///
    /// # Safety
    /// The link starts a `Record<P>`.
    unsafe fn into_record<P>(self) -> Record<P> {
        let Self(link, _lock) = self;
        let record = link.cast::<Record<P>>();
        // SAFETY: by the contract. No list has the record, and the lock is held.
        unsafe { unboxed(record.as_ref().runtime.system, record) }
    }
}

/// # Safety
/// The link starts a `Record<P>`, and the thread is done with its object.
unsafe fn run<P>(taken: Taken<'_>) {
    // SAFETY: by the contract; whoever registered the destructor vouched for the call.
    unsafe {
        let record = taken.into_record::<P>();
        (record.destructor)(record.object);
        drop(record.pin);
    }
}

/// Frees the records of a thread that ended without running them. Their pins are never dropped:
/// the objects were not destroyed, so their libraries stay.
///
/// # Safety
/// The list is not used again, and the caller holds the runtime's lock.
pub(crate) unsafe fn discard(system: &dyn System, mut list: List) {
    while let Some(link) = list {
        // SAFETY: each link starts an allocation of the layout that it holds.
        unsafe {
            let Link { older, layout, .. } = link.read();
            system.deallocate(link.cast(), layout);
            list = older;
        }
    }
}
