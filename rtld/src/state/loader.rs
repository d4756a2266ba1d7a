//! The loader's state, and the three locks around it. They are taken in this order:
//!
//! 1. The *load* lock lets one thread at a time open or close. Constructors run under it.
//! 2. The *list* lock keeps the list of objects still. `dl_iterate_phdr` callbacks run under it.
//! 3. The *tables* lock guards everything else. It is held briefly, and never while foreign code
//!    runs, so `fork` can always wait for it.
//!
//! glibc has a mutex for each of the first two jobs. In its processes that is taken first, so the
//! pair acts as one lock, and there is no order between glibc's locks and ours to get wrong.

use core::cell::{Cell, OnceCell, RefCell};
use core::fmt;
use core::ops::Deref;
use core::sync::atomic::Ordering::Release;

use crate::error::ErrorKind;
use crate::platform::{FileStatus, Platform};
use crate::state::directories::Directories;
use crate::state::{
    AddressMap, Collector, DebugInterface, Embedder, Event, Habits, Host, ListState, Location,
    Object, Space, StartupFilter,
};
use crate::support::{
    CMutex, HashTable, Held, List, Lock, LockSafe, LongLock, Once, OutOfMemory, Pages, Shared,
    unwinding,
};

/// A dynamic loader. A process normally has one, in a `static`.
///
/// It asks a [`Platform`] for files and pages, and an [`Embedder`] for policy. Here is one at work:
///
/// ```no_run
/// use underpin_rtld::port::{Embedder, Loader, Platform};
/// use underpin_rtld::{Error, OpenOptions};
///
/// fn run_plugin(os: &'static dyn Platform, runtime: &'static dyn Embedder) -> Result<i32, Error> {
///     let loader = Box::leak(Box::new(Loader::new(os, runtime)));
///     // SAFETY: the plugin is sound, and that is the type of its function.
///     unsafe {
///         let plugin = loader.open(b"/lib/plugin.so", OpenOptions::new())?;
///         let run: extern "C" fn() -> i32 = std::mem::transmute(plugin.symbol(b"run", None)?);
///         Ok(run())
///     }
/// }
/// ```
pub struct Loader {
    pub(crate) platform: &'static dyn Platform,
    pub(crate) embedder: &'static dyn Embedder,
    host: Option<&'static dyn Host>,
    pub(crate) addresses: AddressMap,
    pub(crate) debug: DebugInterface,
    pub(crate) list: ListState,
    startup: Once<List<Shared<Object>>>,
    pub(crate) startup_filter: Once<Option<StartupFilter>>,
    /// Indexed by [`LongLock`].
    pub(crate) long_locks: [Lock; 2],
    tables_lock: Lock,
    state: Guarded<State>,
}

pub(crate) struct State {
    /// Every object, by its address.
    pub objects: RefCell<HashTable<Shared<Object>>>,
    main_space: OnceCell<Shared<Space>>,
    pub collector: Collector,
    /// `ld.so.cache`, as the last search left it.
    pub cache: Cell<Option<(Pages, FileStatus)>>,
    pub directories: Directories,
    last_serial: Cell<u64>,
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
    _held: Held<'static>,
}

impl Deref for Tables {
    type Target = State;

    fn deref(&self) -> &State {
        self.loader.state.get(self)
    }
}

/// The load lock or the list lock, held.
pub(crate) struct LongHold {
    _ours: Held<'static>,
    /// Let go of after ours.
    _c_librarys: Option<CHold>,
}

struct CHold(CMutex);

impl Drop for CHold {
    fn drop(&mut self) {
        // SAFETY: the embedder vouches for the mutex, and this thread has taken it.
        unsafe { (self.0.unlock)(self.0.address) };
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
            list: ListState::new(),
            startup: Once::new(),
            startup_filter: Once::new(),
            long_locks: [const { Lock::new() }; _],
            tables_lock: Lock::new(),
            state: Guarded::new(State {
                objects: RefCell::new(HashTable::new_in(LockSafe)),
                main_space: OnceCell::new(),
                collector: Collector::new(),
                cache: Cell::new(None),
                directories: Directories::new(),
                last_serial: Cell::new(0),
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

    pub(crate) fn tables_lock(&self) -> &Lock {
        // The allocator has to know when the hosted loader's is held.
        #[cfg(feature = "hosted")]
        if self.host.is_some() {
            return &crate::support::TABLES_LOCK;
        }
        &self.tables_lock
    }

    pub(crate) fn tables(&'static self) -> Tables {
        Tables { loader: self, _held: self.tables_lock().take(self.platform) }
    }

    pub(crate) fn holds(&self, lock: LongLock) -> bool {
        self.long_locks[lock as usize].is_held_by(self.platform.thread_id())
    }

    /// Takes a lock for work that calls nothing which could throw.
    pub(crate) fn lock(&'static self, lock: LongLock) -> LongHold {
        let mutex = self.embedder.c_library_mutex(lock).filter(|_| !self.holds(lock));
        // SAFETY: the embedder vouches for the mutex.
        let _c_librarys = mutex.inspect(|it| _ = unsafe { (it.lock)(it.address) }).map(CHold);
        LongHold { _ours: self.long_locks[lock as usize].take(self.platform), _c_librarys }
    }

    /// Runs `work` under a lock, which is also let go of if `work` is unwound.
    #[inline]
    pub(crate) fn holding<T>(&'static self, lock: LongLock, work: impl FnOnce() -> T) -> T {
        let which = (lock, &self.long_locks[lock as usize]);
        // SAFETY: the value is the hold itself.
        unsafe { unwinding::owning(which, self.lock(lock), |_| work()) }
    }

    /// Runs `work` on `value`, then drops `value`. That is also done if an exception out of `work`
    /// ends an open or a close, even in a build whose frames have no clean-up code.
    #[inline(always)]
    pub(crate) fn owning<T, R>(&'static self, value: T, work: impl FnOnce(&mut T) -> R) -> R {
        let lock = &self.long_locks[LongLock::Load as usize];
        let held = lock.take(self.platform);
        // SAFETY: the lock is held, and the hold is dropped after the value.
        unsafe { unwinding::owning((LongLock::Load, lock), (value, held), |it| work(&mut it.0)) }
    }

    /// The value of `cell`, from `make` if it has none. Threads that race each do the work, with no
    /// lock held. One result is stored, under the tables lock so that no `fork` finds it half stored.
    #[doc(hidden)]
    #[inline]
    pub fn once<'a, T, E>(
        &'static self,
        cell: &'a Once<T>,
        make: impl FnOnce() -> Result<T, E>,
    ) -> Result<&'a T, E> {
        cell.get().map_or_else(|| Ok(self.store_once(cell, make()?)), Ok)
    }

    #[cold]
    fn store_once<'a, T>(&'static self, cell: &'a Once<T>, value: T) -> &'a T {
        let tables = self.tables();
        let Some(earlier) = cell.get() else { return cell.set(value) };
        // Dropping ours may call the host's allocator, so the lock goes first.
        drop(tables);
        earlier
    }

    /// The *start-up objects*: the program and the libraries that it started with, in search order.
    /// They never change, so need no lock.
    #[inline]
    pub(crate) fn startup(&self) -> &[Shared<Object>] {
        self.startup.get().map_or(&[], |objects| objects)
    }

    /// The other loader. Builds that cannot have one lose the code that deals with it.
    #[inline]
    pub(crate) fn host(&self) -> Option<&'static dyn Host> {
        self.host.filter(|_| cfg!(feature = "hosted"))
    }

    /// Builds that are not for Linux have none, and lose the code for them.
    #[inline]
    pub(crate) fn habits(&self) -> Habits {
        if cfg!(feature = "linux") { self.embedder.habits() } else { Habits::default() }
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
    /// A number greater than every one before it.
    pub fn next_serial(&self) -> u64 {
        self.last_serial.update(|serial| serial + 1);
        self.last_serial.get()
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

    /// Notes what the program started with.
    pub fn set_startup(&self, objects: &[Shared<Object>]) -> Result<(), OutOfMemory> {
        self.loader.startup.set(self.search_order(objects)?);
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
