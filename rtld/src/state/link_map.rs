//! The list of objects that debuggers and `dl_iterate_phdr` walk, and the System V protocol
//! (`<link.h>`) by which a debugger follows its changes.

use core::ffi::{CStr, c_char};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicI32, AtomicU64, AtomicUsize};
use core::{iter, ptr};

use crate::state::{Loader, Location, Object, Tables};
use crate::support::{LongLock, OutOfMemory, Shared};

/// C's `struct link_map`, as far as `<link.h>` describes it.
#[repr(C)]
#[derive(Debug)]
pub struct LinkMap {
    pub(crate) bias: usize,
    name: usize,
    pub(crate) dynamic: usize,
    next: AtomicUsize,
    previous: AtomicUsize,
}

impl LinkMap {
    pub(crate) fn new(bias: usize, name: &CStr, dynamic: usize) -> Self {
        let name = name.as_ptr().expose_provenance();
        Self { bias, name, dynamic, next: AtomicUsize::new(0), previous: AtomicUsize::new(0) }
    }

    pub(crate) fn name(&self) -> *const c_char {
        ptr::with_exposed_provenance(self.name)
    }

    /// Whether it ends its list just now.
    #[cfg(feature = "hosted")]
    pub(crate) fn is_last(&self) -> bool {
        self.next.load(Acquire) == 0
    }

    /// The list that starts at `link`, which may also be one of glibc's.
    ///
    /// # Safety
    ///
    /// `link` is 0 or a link map. No entry is freed while the result still has to visit or leave it.
    pub(crate) unsafe fn list<'a>(link: usize) -> impl Iterator<Item = &'a Self> {
        // SAFETY: by the contract.
        let follow = |link| unsafe { ptr::with_exposed_provenance::<Self>(link).as_ref() };
        let mut last: Option<&Self> = None;
        // Each link is read as late as it can be, so that an entry that a visitor adds is seen.
        iter::from_fn(move || {
            last = Some(follow(last.map_or(link, |last| last.next.load(Acquire)))?);
            last
        })
    }
}

/// C's `struct r_debug`, with the `r_next` field of its second version.
#[repr(C)]
#[derive(Debug)]
pub struct DebugInterface {
    pub(crate) version: AtomicI32,
    pub(crate) first: AtomicUsize,
    pub(crate) breakpoint: AtomicUsize,
    state: AtomicI32,
    pub(crate) interpreter: AtomicUsize,
    pub(crate) next: AtomicUsize,
}

impl DebugInterface {
    pub(crate) const fn new() -> Self {
        Self {
            version: AtomicI32::new(1),
            first: AtomicUsize::new(0),
            breakpoint: AtomicUsize::new(0),
            state: AtomicI32::new(Change::None as i32),
            interpreter: AtomicUsize::new(0),
            next: AtomicUsize::new(0),
        }
    }

    /// Tells debuggers where the interpreter is mapped, and which function
    /// [`Embedder::notify_debugger`](crate::Embedder::notify_debugger) calls.
    pub fn describe(&self, interpreter: usize, breakpoint: extern "C" fn()) {
        self.interpreter.store(interpreter, Relaxed);
        self.breakpoint.store(breakpoint as usize, Relaxed);
    }

    /// Calls the function on which debuggers break, if there is one.
    #[cfg(any(feature = "hosted", feature = "start"))]
    pub(crate) fn stop_for_debugger(&self) {
        let function: *const () = ptr::with_exposed_provenance(self.breakpoint.load(Relaxed));
        // SAFETY: the field is 0, or such a function from `describe` or from glibc.
        let function =
            unsafe { core::mem::transmute::<*const (), Option<extern "C" fn()>>(function) };
        function.inspect(|function| function());
    }
}

/// `r_state`.
#[derive(Clone, Copy)]
enum Change {
    None = 0,
    Adding = 1,
    Removing = 2,
}

/// What goes with the list, under the list lock. Changing the list needs no other lock, so a signal
/// handler may walk it whatever its thread was doing.
pub(crate) struct ListState {
    last: AtomicUsize,
    /// `dlpi_adds`.
    pub added: AtomicU64,
    /// `dlpi_subs`.
    pub removed: AtomicU64,
    /// A callback of the current walk has closed a library.
    pub collect_after_walk: AtomicBool,
}

impl ListState {
    pub const fn new() -> Self {
        let [added, removed] = [const { AtomicU64::new(0) }; 2];
        Self {
            last: AtomicUsize::new(0),
            added,
            removed,
            collect_after_walk: AtomicBool::new(false),
        }
    }
}

impl Tables {
    pub fn add_addresses(&self, object: &Object) -> Result<(), OutOfMemory> {
        self.loader.addresses.make_room()?;
        let (range, eh_frame_hdr) = (object.range(), object.eh_frame_hdr().unwrap_or(0));
        // A number must never be used again, even where a word has only 32 bits.
        let serial = self.next_serial().try_into().map_err(|_| OutOfMemory)?;
        let (start, end, link_map) = (range.start, range.end, object.address());
        self.loader.addresses.insert(Location { start, end, eh_frame_hdr, link_map, serial });
        object.links(self).has_addresses.set(true);
        Ok(())
    }

    pub fn remove_addresses(&self, object: &Object) {
        if object.links(self).has_addresses.take() {
            self.loader.addresses.remove(object.range().start);
        }
    }
}

impl Loader {
    /// The listed objects, oldest first.
    ///
    /// # Safety
    ///
    /// Nothing is unlisted while the result is in use.
    pub(crate) unsafe fn listed(&self) -> impl Iterator<Item = &Object> {
        // SAFETY: an entry is the start of its object, which is freed only after it is unlisted.
        unsafe {
            LinkMap::list(self.debug.first.load(Acquire))
                .map(|entry| &*ptr::with_exposed_provenance(ptr::from_ref(entry).addr()))
        }
    }

    /// Appends `objects` to the list. Each must be unlisted before it is dropped.
    pub(crate) fn list(&'static self, objects: &[Shared<Object>]) {
        self.change_list(Change::Adding, &mut objects.iter().cloned(), |loader, object| {
            let previous = loader.list.last.swap(object.address(), Relaxed);
            object.link_map.previous.store(previous, Relaxed);
            loader.link_after(previous).store(object.address(), Release);
            loader.list.added.fetch_add(1, Relaxed);
        });
    }

    /// Undoes [`list`](Self::list), for those of `objects` that it was done to.
    pub(crate) fn unlist(&'static self, objects: &mut dyn Iterator<Item = Shared<Object>>) {
        let is_listed = |object: &Shared<Object>| {
            let previous = object.link_map.previous.load(Relaxed);
            self.link_after(previous).load(Relaxed) == object.address()
        };
        self.change_list(Change::Removing, &mut objects.filter(is_listed), |loader, object| {
            let LinkMap { previous, next, .. } = &object.link_map;
            let (previous, next) = (previous.load(Relaxed), next.load(Relaxed));
            loader.link_after(previous).store(next, Release);
            // SAFETY: the next entry is listed, and only this thread unlists.
            let next = unsafe { LinkMap::list(next) }.next();
            next.map_or(&loader.list.last, |next| &next.previous).store(previous, Relaxed);
            loader.list.removed.fetch_add(1, Relaxed);
        });
    }

    /// Only a thread that is opening or closing comes here. It asks `objects` for the next one with
    /// the list lock free, because that may take the tables lock.
    fn change_list(
        &'static self,
        change: Change,
        objects: &mut dyn Iterator<Item = Shared<Object>>,
        apply: fn(&Self, &Object),
    ) {
        let Some(first) = objects.next() else { return };
        self.tell_debugger(change);
        for object in [first].into_iter().chain(objects) {
            let _list = self.lock(LongLock::List);
            apply(self, &object);
        }
        self.tell_debugger(Change::None);
    }

    /// Mends the backward links, which a `fork` may have caught half changed. The forward ones
    /// change in one step.
    pub(crate) fn mend_list(&self) {
        let mut previous = 0;
        // SAFETY: this thread unlists nothing meanwhile, and the child has no other.
        for object in unsafe { self.listed() } {
            object.link_map.previous.store(previous, Relaxed);
            previous = object.address();
        }
        self.list.last.store(previous, Relaxed);
        self.debug.state.store(Change::None as i32, Release);
    }

    /// The link that leads on from the listed object at `address`, or for 0 from the head.
    fn link_after(&self, address: usize) -> &AtomicUsize {
        // SAFETY: the object is listed, and only this thread unlists.
        unsafe { LinkMap::list(address) }.next().map_or(&self.debug.first, |entry| &entry.next)
    }

    fn tell_debugger(&self, change: Change) {
        self.debug.state.store(change as i32, Release);
        self.embedder.notify_debugger(&self.debug);
    }
}
