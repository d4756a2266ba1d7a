//! The destructors of `thread_local` objects: `__cxa_thread_atexit` in the Itanium C++ ABI.
//!
//! Taking the runtime's lock blocks signals, which costs far more than all the rest. So only a thread
//! itself changes its lists, in steps that a signal handler may interrupt to add a destructor, and it
//! takes the lock only to get memory for several records at a time.
//!
//! A C library may have a list of its own. One entry there stands for a *run* of our records: those
//! that were added with none of its own between them. A *marker* record comes before each run.

use crate::thread::Thread;
use crate::{Error, Runtime, System, entry};
use core::alloc::Layout;
use core::cell::Cell;
use core::ffi::c_void;
use core::ptr::{self, NonNull};
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Release};

/// A function that destroys one object.
pub type Destructor = unsafe extern "C" fn(*mut c_void);

/// Asks a C library to call a function with an argument when the calling thread exits, and says
/// whether it agreed.
pub type Forward = unsafe fn(Destructor, *mut c_void) -> bool;

/// The most records that a thread allocates at a time.
const BATCH: usize = 64;

const MARKER: usize = usize::MAX;

/// One thread's records.
#[derive(Default)]
pub(crate) struct Pending {
    /// Those that have yet to run, newest first.
    waiting: Chain,
    spare: Chain,
    /// How many have been allocated, and how many have left `waiting`.
    allocated: Cell<usize>,
    removed: Cell<usize>,
    /// How many are running.
    running: Cell<usize>,
}

/// Leads to the first of some records, or is null.
#[derive(Default)]
struct Chain(AtomicPtr<Link>);

/// The part of a [`Record`] that does not depend on its pin.
struct Link {
    next: Chain,
    layout: Layout,
    run: unsafe fn(&Pending, NonNull<Link>),
    /// A number for its library, or 0, or [`MARKER`].
    owner: usize,
}

#[repr(C)]
struct Record<P> {
    link: Link,
    call: (Destructor, *mut c_void, P),
}

/// How a C library is asked to run the destructors.
#[derive(Clone, Copy)]
pub(crate) struct Forwarding {
    forward: Forward,
    /// Whether the newest entry of this thread's list is one that was forwarded with this argument.
    is_newest: fn(*mut c_void) -> bool,
}

impl Chain {
    fn first(&self) -> Option<NonNull<Link>> {
        NonNull::new(self.0.load(Acquire))
    }

    /// # Safety
    /// `link` is live, and in no chain.
    unsafe fn push(&self, link: NonNull<Link>) {
        let in_front_of = |first| {
            // SAFETY: by the contract.
            unsafe { link.as_ref() }.next.0.store(first, Release);
            Some(link.as_ptr())
        };
        let _ = self.0.fetch_update(AcqRel, Acquire, in_front_of);
    }

    /// Takes out the first link, if `is_it` picks that.
    fn pop_if(&self, is_it: impl Fn(&Link) -> bool) -> Option<NonNull<Link>> {
        let rest = |first: *mut Link| {
            // SAFETY: a link lives as long as its thread.
            Some(unsafe { first.as_ref() }.filter(|link| is_it(link))?.next.0.load(Acquire))
        };
        NonNull::new(self.0.fetch_update(AcqRel, Acquire, rest).ok()?)
    }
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
        let layout = Layout::new::<Record<P>>();
        let (pending, mut link) = self.spare_record(layout)?;
        // SAFETY: the link starts memory for such a record, which nothing else uses.
        unsafe {
            self.continue_run(pending, layout).inspect_err(|_| pending.spare.push(link))?;
            (&raw mut (*link.cast::<Record<P>>().as_ptr()).call).write((destructor, object, pin));
            (link.as_mut().run, link.as_mut().owner) = (run::<P>, owner);
            pending.waiting.push(link);
        }
        Ok(())
    }

    /// The owner of the calling thread's newest destructor.
    #[doc(hidden)]
    pub fn newest_owner(&self) -> Option<usize> {
        // SAFETY: a link lives as long as its thread.
        Some(unsafe { self.pending()?.waiting.first()?.as_ref() }.owner)
    }

    /// Whether the calling thread is inside one of its destructors.
    #[doc(hidden)]
    pub fn is_in_destructor(&self) -> bool {
        self.pending().is_some_and(|pending| pending.running.get() != 0)
    }

    /// Begins a run, unless the newest one can take another record.
    fn continue_run(&self, pending: &Pending, layout: Layout) -> Result<(), Error> {
        let Some(forwarding) = self.forwarding.get() else { return Ok(()) };
        if pending.waiting.first().is_some() && (forwarding.is_newest)(pending.tag()) {
            return Ok(());
        }
        let (_, mut marker) = self.spare_record(layout)?;
        // SAFETY: the link is spare, and nothing reads the call of a marker.
        unsafe {
            marker.as_mut().owner = MARKER;
            if !(forwarding.forward)(finish_run, pending.tag()) {
                pending.spare.push(marker);
                return Err(Error::OutOfMemory);
            }
            pending.waiting.push(marker);
        }
        Ok(())
    }

    /// Hands later destructors to a C library that keeps a list of its own, so that ours and its
    /// run in one order, at the moment that it chooses. Only the first call counts.
    ///
    /// # Safety
    /// `forward` does what [`Forward`] says, once for each call.
    pub unsafe fn forward_destructors(&self, forward: Forward) {
        // SAFETY: the contract is the same.
        unsafe { self.forward_runs(forward, |_| false) };
    }

    /// The same, for a C library that can say whether the newest entry of the calling thread's list
    /// has a given argument. One entry then serves for many destructors.
    ///
    /// # Safety
    /// As for [`forward_destructors`](Self::forward_destructors). `is_newest` may say so wrongly only
    /// if the list never has entries of others.
    #[doc(hidden)]
    pub unsafe fn forward_runs(&self, forward: Forward, is_newest: fn(*mut c_void) -> bool) {
        self.forwarding.call_once(|| Forwarding { forward, is_newest });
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
    /// Nothing uses those objects afterwards. `picks` does not call the runtime.
    #[doc(hidden)]
    pub unsafe fn run_destructors_of(&self, picks: &dyn Fn(usize) -> bool) -> bool {
        let Some(pending) = self.pending() else { return false };
        let (mut place, mut has_run) = (&pending.waiting, false);
        let state = || (pending.waiting.first(), pending.removed.get());
        while let Some(link) =
            pending.take(&mut place, &|link| link.owner != MARKER && picks(link.owner))
        {
            let before = state();
            // SAFETY: by the contract.
            unsafe { pending.run(link) };
            if state() != before {
                place = &pending.waiting;
            }
            has_run = true;
        }
        has_run
    }

    /// The calling thread's records. They must not be kept past its end.
    fn pending<'a>(&self) -> Option<&'a Pending> {
        // SAFETY: it is the calling thread's record.
        Some(unsafe { Thread::destructors(self.mode().ok()?.dtv().thread()?) })
    }

    /// Memory with this `layout` that starts with a link, and the calling thread's records.
    fn spare_record<'a>(&self, layout: Layout) -> Result<(&'a Pending, NonNull<Link>), Error> {
        loop {
            if let Some(pending) = self.pending()
                && let Some(link) = pending.spare.pop_if(|link| link.layout == layout)
            {
                return Ok((pending, link));
            }
            let (mode, mut state) = (self.mode()?, self.lock());
            let thread = self.current_thread(&mut state, mode, mode.dtv())?;
            // SAFETY: it is the calling thread's record.
            let pending = unsafe { Thread::destructors(thread) };
            let before = pending.allocated.get();
            // Spare records for another type of pin are in the way, and must not be buried by many more.
            let count = if pending.spare.first().is_some() { 1 } else { before.clamp(1, BATCH) };
            for memory in (0..count).map_while(|_| self.system.allocate(layout)) {
                // SAFETY: the memory is fresh, and a record starts with its link.
                unsafe {
                    let link = Link { next: Chain::default(), layout, run: run::<()>, owner: 0 };
                    memory.cast().write(link);
                    pending.spare.push(memory.cast());
                }
                pending.allocated.update(|count| count + 1);
            }
            if pending.allocated.get() == before {
                return Err(Error::OutOfMemory);
            }
        }
    }
}

impl Pending {
    /// The argument of its thread's entries in the C library's list.
    fn tag(&self) -> *mut c_void {
        ptr::from_ref(self).cast_mut().cast()
    }

    /// Takes out the newest waiting link, if whether it is a marker is as given.
    fn take_newest(&self, is_marker: bool) -> Option<NonNull<Link>> {
        let link = self.waiting.pop_if(|link| (link.owner == MARKER) == is_marker)?;
        self.removed.update(|count| count.wrapping_add(1));
        Some(link)
    }

    /// Ends the newest run if it is empty, and says whether it was.
    fn end_run(&self) -> bool {
        // SAFETY: the marker has just left its chain.
        self.take_newest(true).inspect(|&marker| unsafe { self.spare.push(marker) }).is_some()
    }

    /// Takes out the first waiting link from `place` on that `is_it` picks, and leaves `place` there.
    fn take(&self, place: &mut &Chain, is_it: &dyn Fn(&Link) -> bool) -> Option<NonNull<Link>> {
        loop {
            if let Some(link) = place.pop_if(is_it) {
                self.removed.update(|count| count.wrapping_add(1));
                return Some(link);
            }
            // SAFETY: a link lives as long as its thread.
            *place = &unsafe { place.first()?.as_ref() }.next;
        }
    }

    /// # Safety
    /// The link has just left `waiting`, and the thread is done with its object.
    unsafe fn run(&self, link: NonNull<Link>) {
        self.running.update(|count| count + 1);
        // SAFETY: the link is live, and its function is the one for its record.
        unsafe { (link.as_ref().run)(self, link) };
        self.running.update(|count| count - 1);
    }

    /// Makes a record spare, and returns what it held.
    ///
    /// # Safety
    /// The link has just left `waiting`, and starts a `Record<P>`.
    unsafe fn recycle<P>(&self, link: NonNull<Link>) -> (Destructor, *mut c_void, P) {
        // SAFETY: by the contract. Nothing reads the call of a spare record.
        unsafe {
            let call = (&raw const (*link.cast::<Record<P>>().as_ptr()).call).read();
            self.spare.push(link);
            call
        }
    }

    /// Frees the records of a thread that has ended. The pins of those that it did not run are never
    /// dropped: the objects were not destroyed, so their libraries stay.
    ///
    /// # Safety
    /// The records came from `system`, and the caller holds the runtime's lock.
    pub unsafe fn discard(self, system: &dyn System) {
        for chain in [self.waiting, self.spare] {
            while let Some(link) = chain.pop_if(|_| true) {
                // SAFETY: each link starts an allocation of the layout that it holds.
                unsafe { system.deallocate(link.cast(), link.as_ref().layout) };
            }
        }
    }
}

/// # Safety
/// As for [`Pending::run`], and the link starts a `Record<P>`.
unsafe fn run<P>(pending: &Pending, link: NonNull<Link>) {
    // SAFETY: by the contract; whoever registered the destructor vouched for the call.
    unsafe {
        let (destructor, object, _pin) = pending.recycle::<P>(link);
        destructor(object);
    }
}

/// What the C library calls for the newest run.
///
/// A destructor may add one of the C library's own, which must come before the rest of the run. So
/// the run first gets a new entry, and goes on only while that is the newest.
///
/// # Safety
/// The calling thread is exiting.
unsafe extern "C" fn finish_run(_: *mut c_void) {
    // SAFETY: only a runtime that is set up forwards.
    let runtime = unsafe { entry::runtime() };
    let Some((pending, forwarding)) = runtime.pending().zip(runtime.forwarding.get()) else {
        return;
    };
    let Some(first) = pending.take_newest(false) else {
        pending.end_run();
        return;
    };
    // SAFETY: each link has just left `waiting`, and the thread is done with its objects.
    unsafe {
        if pending.end_run() {
            return pending.run(first);
        }
        let has_entry = (forwarding.forward)(finish_run, pending.tag());
        pending.run(first);
        while (!has_entry || (forwarding.is_newest)(pending.tag()))
            && let Some(link) = pending.take_newest(false)
        {
            pending.run(link);
        }
        if !has_entry {
            pending.end_run();
        }
    }
}
