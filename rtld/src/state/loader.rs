//! The loader's state, and the two locks around it.
//!
//! The *operation* lock lets one thread at a time open or close, and is held while constructors
//! run. The *tables* lock guards the data, and is held briefly: no initialiser, finaliser or resolver
//! runs under it. Look-ups, `dl_iterate_phdr` and `fork` take only the second, so they never wait for
//! a constructor. The order is operation, then tables.

use alloc::vec::Vec;
use core::cell::{Cell, OnceCell, RefCell};
use core::fmt;
use core::ops::Deref;
use core::sync::atomic::Ordering::Release;

use hashbrown::HashTable;

use crate::close::Collector;
use crate::error::ErrorKind;
use crate::link::startup_filter::StartupFilter;
use crate::map::segments::Pages;
use crate::platform::{FileStatus, Platform};
use crate::state::address_map::{AddressMap, Location};
use crate::state::embedder::{Embedder, Event};
use crate::state::host::Host;
use crate::state::link_map::{DebugInterface, List};
use crate::state::namespace::Space;
use crate::state::object::{Object, Stage};
use crate::support::fallible::{OutOfMemory, try_with_capacity};
use crate::support::lock::{Held, Lock};
use crate::support::shared::Shared;

/// A dynamic loader. A process normally has one, in a `static`.
pub struct Loader {
    pub(crate) platform: &'static dyn Platform,
    pub(crate) embedder: &'static dyn Embedder,
    host: Option<&'static dyn Host>,
    pub(crate) addresses: AddressMap,
    pub(crate) debug: DebugInterface,
    startup: spin::Once<Vec<Shared<Object>>>,
    pub(crate) startup_filter: spin::Once<Option<StartupFilter>>,
    operation_lock: Lock,
    tables_lock: Lock,
    state: Guarded<State>,
}

pub(crate) struct State {
    /// Every object, by its address.
    pub objects: RefCell<HashTable<Shared<Object>>>,
    main_space: OnceCell<Shared<Space>>,
    pub list: List,
    pub collector: Collector,
    /// `ld.so.cache`, as the last search left it.
    pub cache: Cell<Option<(Pages, FileStatus)>>,
    /// The source of serial numbers.
    clock: Cell<u64>,
    /// The tables lock, between the two halves of a `fork`.
    held_over_fork: Cell<Option<Held<'static>>>,
}

/// Data that only the holder of the tables lock may touch.
#[derive(Default)]
pub(crate) struct Guarded<T>(T);

// SAFETY: `get` demands proof that this thread holds the lock, and that proof cannot leave the
// thread. Objects and namespaces are only ever given the lock of the loader that made them.
unsafe impl<T> Sync for Guarded<T> {}
// SAFETY: as above; nothing guarded belongs to one thread while the lock is free.
unsafe impl<T> Send for Guarded<T> {}

impl<T> Guarded<T> {
    pub const fn new(value: T) -> Self {
        Self(value)
    }

    pub fn get<'a>(&'a self, _proof: &'a Tables) -> &'a T {
        &self.0
    }
}

/// The tables lock, held.
pub(crate) struct Tables {
    pub loader: &'static Loader,
    held: Held<'static>,
}

impl Deref for Tables {
    type Target = State;

    fn deref(&self) -> &State {
        self.loader.state.get(self)
    }
}

/// The operation lock, held. Letting go unloads whatever has lost its last reason to stay.
pub(crate) struct Operation {
    loader: &'static Loader,
    held: Option<Held<'static>>,
}

impl Drop for Operation {
    fn drop(&mut self) {
        let loader = self.loader;
        self.held = self.held.take().or_else(|| loader.operation_lock.try_take(loader.platform));
        while let Some(held) = self.held.take() {
            loader.collect();
            let outermost = held.is_outermost();
            drop(held);
            // A thread that found the lock taken has left its work to us.
            if outermost && loader.tables().collector.has_work() {
                self.held = loader.operation_lock.try_take(loader.platform);
            }
        }
    }
}

impl Loader {
    /// Where its [`DebugInterface`] is, for an interpreter that gives that a symbol.
    #[doc(hidden)]
    pub const DEBUG_INTERFACE_OFFSET: usize = core::mem::offset_of!(Self, debug);

    /// A loader with nothing loaded.
    pub const fn new(platform: &'static dyn Platform, embedder: &'static dyn Embedder) -> Self {
        Self::beside(None, platform, embedder)
    }

    pub(crate) const fn beside(
        host: Option<&'static dyn Host>,
        platform: &'static dyn Platform,
        embedder: &'static dyn Embedder,
    ) -> Self {
        Self {
            platform,
            embedder,
            host,
            addresses: AddressMap::new(),
            debug: DebugInterface::new(),
            startup: spin::Once::new(),
            startup_filter: spin::Once::new(),
            operation_lock: Lock::new(),
            tables_lock: Lock::new(),
            state: Guarded::new(State {
                objects: RefCell::new(HashTable::new()),
                main_space: OnceCell::new(),
                list: List::new(),
                collector: Collector::new(),
                cache: Cell::new(None),
                clock: Cell::new(0),
                held_over_fork: Cell::new(None),
            }),
        }
    }

    /// Which of this loader's objects holds `address`, and where its unwind tables are. It takes no
    /// lock and allocates nothing, so an unwinder may call it from a signal handler.
    pub fn locate(&self, address: usize) -> Option<Location> {
        self.addresses.find(address)
    }

    /// The `r_debug` structure, through which a debugger finds the objects.
    pub fn debug_interface(&self) -> &DebugInterface {
        &self.debug
    }

    /// Call this just before `fork`. It waits for the tables to be consistent, but not for another
    /// thread's `dlopen` to end.
    ///
    /// # Safety
    ///
    /// The same thread next calls [`after_fork_in_parent`](Self::after_fork_in_parent) or
    /// [`after_fork_in_child`](Self::after_fork_in_child).
    pub unsafe fn before_fork(&'static self) {
        self.tables().hold_over_fork();
    }

    /// Ends what [`before_fork`](Self::before_fork) began.
    ///
    /// # Safety
    ///
    /// This thread has just called that.
    pub unsafe fn after_fork_in_parent(&'static self) {
        let held = self.tables().held_over_fork.take();
        drop(held);
    }

    /// Ends what [`before_fork`](Self::before_fork) began. What another thread was loading or
    /// unloading is abandoned, so that opening it here loads a fresh copy.
    ///
    /// # Safety
    ///
    /// This thread has just called that, and is the only thread of the new process.
    pub unsafe fn after_fork_in_child(&'static self) {
        // SAFETY: the caller vouches that the other threads are gone.
        if unsafe { self.operation_lock.take_from_vanished_thread(self.platform) } {
            let tables = self.tables();
            tables.collector.forget_operation();
            for object in
                tables.objects.borrow().iter().filter(|object| object.stage() != Stage::Ready)
            {
                object.withdraw(&tables);
                object.links(&tables).permanent.set(true);
            }
        }
        // SAFETY: the caller upholds the same contract.
        unsafe { self.after_fork_in_parent() }
    }

    pub(crate) fn tables(&'static self) -> Tables {
        Tables { loader: self, held: self.tables_lock.take(self.platform) }
    }

    pub(crate) fn operation(&'static self) -> Operation {
        let mut held = None;
        let mut try_again = || {
            held = self.operation_lock.try_take(self.platform);
            held.is_some()
        };
        // If the holder is itself waiting for this thread, it stands still until we are done, just
        // as if it had called us. So we go ahead without the lock, as a nested call does.
        if !try_again() && !self.host().is_some_and(|host| host.is_deadlocked(&mut try_again)) {
            held = held.or_else(|| Some(self.operation_lock.take(self.platform)));
        }
        Operation { loader: self, held }
    }

    /// The [`Platform::thread_id`] of the thread that is opening or closing just now, or 0.
    #[cfg(feature = "hosted")]
    pub(crate) fn operation_holder(&self) -> usize {
        self.operation_lock.holder()
    }

    /// Unloads what can go, unless another thread is opening or closing: then that thread will.
    pub(crate) fn collect_without_waiting(&'static self) {
        drop(Operation { loader: self, held: None });
    }

    /// The program and what it started with, in search order. They never change, so need no lock.
    #[inline]
    pub(crate) fn startup(&self) -> &[Shared<Object>] {
        self.startup.get().map_or(&[], Vec::as_slice)
    }

    /// The other loader. Builds that cannot have one lose the code that deals with it.
    #[inline]
    pub(crate) fn host(&self) -> Option<&'static dyn Host> {
        self.host.filter(|_| cfg!(feature = "hosted"))
    }

    #[inline]
    pub(crate) fn meet_host(&self) -> Result<(), ErrorKind> {
        self.host().filter(|_| self.startup().is_empty()).map_or(Ok(()), Host::meet)
    }

    pub(crate) fn trace(&self, event: Event<'_>) {
        if self.embedder.is_tracing() {
            self.embedder.trace(&event);
        }
    }
}

impl fmt::Debug for Loader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Loader").field("startup", &self.startup()).finish_non_exhaustive()
    }
}

impl Tables {
    /// Keeps the lock until one of the `after_fork` functions is called.
    pub fn hold_over_fork(self) {
        self.loader.tables().held_over_fork.set(Some(self.held));
    }

    /// A number greater than every one before it.
    pub fn next_serial(&self) -> u64 {
        self.clock.update(|serial| serial + 1);
        self.clock.get()
    }

    pub fn main_space(&self) -> Result<&Shared<Space>, OutOfMemory> {
        if let Some(space) = self.main_space.get() {
            return Ok(space);
        }
        let space = Shared::new(Space::new(Space::MAIN))?;
        Ok(self.main_space.get_or_init(|| space))
    }

    pub fn program(&self) -> Option<Shared<Object>> {
        self.loader.startup().first().cloned()
    }

    /// Takes charge of a new object. Unless something holds it by then, the next collection drops it.
    pub fn enter(&self, object: &Shared<Object>) -> Result<(), OutOfMemory> {
        let mut objects = self.objects.borrow_mut();
        let hash = |object: &Shared<Object>| spread(object.address());
        objects.try_reserve(1, hash).map_err(|_| OutOfMemory)?;
        self.collector.make_room(objects.len() + 1)?;
        objects.insert_unique(hash(object), object.clone(), hash);
        self.collector.doubt(object, self);
        Ok(())
    }

    pub fn forget(&self, object: &Shared<Object>) {
        if let Ok(entry) =
            self.objects.borrow_mut().find_entry(spread(object.address()), |known| known == object)
        {
            entry.remove();
        }
    }

    /// The object whose own address, as C code has it for a handle, is `address`.
    pub fn object_by_handle(&self, address: usize) -> Option<Shared<Object>> {
        self.objects.borrow().find(spread(address), |object| object.address() == address).cloned()
    }

    /// The object, mapped by this loader, whose code or data is at `address`.
    pub fn object_at(&self, address: usize) -> Option<Shared<Object>> {
        let location = self.loader.locate(address)?;
        // SAFETY: a link map is the start of its object, which leaves the address map under this
        // lock and before it leaves `objects`.
        Some(unsafe { Shared::from_address(location.link_map) })
    }

    /// Makes `objects` the foundation.
    pub fn set_startup(&self, objects: &[Shared<Object>]) -> Result<(), OutOfMemory> {
        let mut startup = try_with_capacity(objects.len())?;
        startup.extend_from_slice(objects);
        self.loader.startup.call_once(|| startup);
        for object in objects {
            object.links(self).permanent.set(true);
            object.in_startup.store(true, Release);
        }
        Ok(())
    }
}

/// A hash of a number, good in both its highest and its lowest bits.
pub(crate) fn spread(number: usize) -> u64 {
    let product = (number as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    product ^ product >> 32
}
