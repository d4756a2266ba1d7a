//! The list of objects that debuggers and `dl_iterate_phdr` walk, and the System V protocol
//! (`<link.h>`) by which a debugger follows its changes.

use core::cell::Cell;
use core::ffi::{CStr, c_char};
use core::ops::ControlFlow;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicI32, AtomicUsize};

use crate::close::Walk;
use crate::state::address_map::Location;
use crate::state::loader::{Loader, Tables};
use crate::state::object::Object;
use crate::support::fallible::OutOfMemory;
use crate::support::shared::Shared;

/// C's `struct link_map`, as far as `<link.h>` describes it.
#[repr(C)]
#[derive(Debug)]
pub struct LinkMap {
    bias: usize,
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
        core::ptr::with_exposed_provenance(self.name)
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
}

/// `r_state`.
#[derive(Clone, Copy)]
enum Change {
    None = 0,
    Adding = 1,
    Removing = 2,
}

pub(crate) struct List {
    last: Cell<usize>,
    /// `dlpi_adds`.
    pub added: Cell<u64>,
    /// `dlpi_subs`.
    pub removed: Cell<u64>,
}

impl List {
    pub const fn new() -> Self {
        Self { last: Cell::new(0), added: Cell::new(0), removed: Cell::new(0) }
    }
}

impl Tables {
    /// Adds objects to the list and to the address map.
    pub fn list(&self, objects: &[Shared<Object>]) -> Result<(), OutOfMemory> {
        self.tell_debugger(Change::Adding);
        let outcome = objects.iter().try_for_each(|object| self.append(object));
        self.tell_debugger(Change::None);
        outcome
    }

    /// Undoes [`list`](Self::list), for those of `objects` that it was done to.
    pub fn unlist(&self, objects: &[Shared<Object>]) {
        if objects.iter().any(|object| object.links(self).listed.get()) {
            self.tell_debugger(Change::Removing);
            objects
                .iter()
                .filter(|object| object.links(self).listed.take())
                .for_each(|object| self.unlink(object));
            self.tell_debugger(Change::None);
        }
    }

    fn append(&self, object: &Object) -> Result<(), OutOfMemory> {
        self.loader.addresses.make_room()?;
        let (range, eh_frame_hdr) = (object.range(), object.eh_frame_hdr().unwrap_or(0));
        let (link_map, serial) = (object.address(), self.next_serial() as usize);
        self.loader.addresses.insert(Location {
            start: range.start,
            end: range.end,
            eh_frame_hdr,
            link_map,
            serial,
        });
        let previous = self.list.last.replace(object.address());
        object.link_map.previous.store(previous, Relaxed);
        self.link_after(previous).store(object.address(), Release);
        object.links(self).listed.set(true);
        self.list.added.update(|count| count + 1);
        Ok(())
    }

    fn unlink(&self, object: &Object) {
        let (previous, next) =
            (object.link_map.previous.load(Relaxed), object.link_map.next.load(Relaxed));
        self.link_after(previous).store(next, Release);
        match self.listed(next) {
            Some(next) => next.link_map.previous.store(previous, Relaxed),
            None => self.list.last.set(previous),
        }
        self.loader.addresses.remove(object.range().start);
        self.list.removed.update(|count| count + 1);
    }

    /// The link that leads on from the object at `address`, or for 0 from the head.
    fn link_after(&self, address: usize) -> &AtomicUsize {
        self.listed(address).map_or(&self.loader.debug.first, |object| &object.link_map.next)
    }

    /// Follows one of the list's links.
    fn listed(&self, link: usize) -> Option<&Object> {
        // SAFETY: a link is 0 or a listed object. That is freed only after it is unlinked, by the
        // holder of this lock, and never while `for_each_object` has postponed unloading.
        unsafe { core::ptr::with_exposed_provenance::<Object>(link).as_ref() }
    }

    fn tell_debugger(&self, change: Change) {
        self.loader.debug.state.store(change as i32, Release);
        self.loader.embedder.notify_debugger(&self.loader.debug);
    }
}

impl Loader {
    /// Visits this loader's objects, in every namespace, in the order in which they were loaded.
    /// Other threads cannot load or unload meanwhile.
    pub fn for_each_object<T>(
        &'static self,
        mut visit: impl FnMut(&Object) -> ControlFlow<T>,
    ) -> Option<T> {
        let walk = Walk::begin(self);
        let tables = walk.tables();
        let mut link = self.debug.first.load(Acquire);
        while let Some(object) = tables.listed(link) {
            if let ControlFlow::Break(value) = visit(object) {
                return Some(value);
            }
            link = object.link_map.next.load(Acquire);
        }
        None
    }
}
