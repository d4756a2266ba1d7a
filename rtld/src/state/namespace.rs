//! Namespaces: within one, a library is loaded once, and `RTLD_GLOBAL` symbols are shared.

use core::cell::{Cell, RefCell};
use core::{fmt, ptr};

use underpin_elf::__private::Query;
use underpin_elf::{Binding, Name, Symbol, Wanted};

use crate::error::{About, Error};
use crate::platform::FileIdentity;
use crate::state::{Guarded, Loader, Object, Tables, spread};
use crate::support::{ByteString, HashTable, List, OutOfMemory, Shared};

/// A set of libraries that are isolated from those of every other namespace.
///
/// A library opened in one gets its own copy, and so do its dependencies, except the C and C++
/// runtimes and those named to [`share`](Self::share). The program's own symbols stay visible, after
/// the namespace's. It lives for as long as this value, a clone or one of its libraries does.
#[derive(Clone)]
pub struct Namespace {
    pub(crate) loader: &'static Loader,
    pub(crate) space: Shared<Space>,
}

impl Loader {
    /// A new, empty namespace. There is no limit to their number.
    pub fn namespace(&'static self) -> Result<Namespace, Error> {
        let space = Shared::new(Space::new(self.tables().next_serial())).about(b"")?;
        Ok(Namespace { loader: self, space })
    }
}

impl Namespace {
    /// From now on, a dependency on `name` is met by the main namespace's copy, if it has one.
    pub fn share(&self, name: impl AsRef<[u8]>) -> Result<(), Error> {
        let (name, tables) = (name.as_ref(), self.loader.tables());
        let mut shared = self.space.contents.get(&tables).shared.borrow_mut();
        shared.try_push(ByteString::new(name).about(name)?).about(name)
    }
}

impl fmt::Debug for Namespace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Namespace({})", self.space.id)
    }
}

pub(crate) struct Space {
    /// Its `Lmid_t`.
    pub id: u64,
    contents: Guarded<Contents>,
}

#[derive(Default)]
struct Contents {
    entries: RefCell<HashTable<Entry>>,
    /// What was opened with `RTLD_GLOBAL`, in order.
    globals: RefCell<List<Shared<Object>>>,
    /// Room in `globals` that is spoken for by opens whose constructors are still running.
    promised: Cell<usize>,
    shared: RefCell<List<ByteString>>,
}

struct Entry {
    hash: u64,
    /// Of several entries with one key, the oldest wins.
    serial: u64,
    key: StoredKey,
    object: Shared<Object>,
}

/// What an object can be found by.
#[derive(Clone, Copy)]
pub(crate) enum Key<'a> {
    /// Its path, its `DT_SONAME`, or a name that a search led to it from.
    Name(&'a [u8]),
    File(FileIdentity),
    /// For a host library, the address of its program headers.
    Headers(usize),
    /// An `STB_GNU_UNIQUE` symbol of which it has the namespace's one definition.
    Unique(&'a Name<'a>, Symbol),
}

enum StoredKey {
    Name(ByteString),
    File(FileIdentity),
    Headers(usize),
    Unique(Symbol),
}

impl Key<'_> {
    fn hash(self) -> u64 {
        spread(match self {
            Self::Name(name) => Name::new(name).hash() as usize,
            Self::File(FileIdentity(device, inode)) => (device.rotate_left(32) ^ inode) as usize,
            Self::Headers(address) => address,
            Self::Unique(name, _) => name.hash() as usize,
        })
    }

    fn matches(self, entry: &Entry) -> bool {
        match (self, &entry.key) {
            (Self::Name(name), StoredKey::Name(stored)) => name == stored.as_bytes(),
            (Self::File(identity), StoredKey::File(stored)) => identity == *stored,
            (Self::Headers(address), StoredKey::Headers(stored)) => address == *stored,
            (Self::Unique(name, _), StoredKey::Unique(symbol)) => {
                entry.object.symbols.name_is(symbol, name.as_bytes())
            }
            _ => false,
        }
    }
}

impl Space {
    pub const MAIN: u64 = 0;

    pub fn new(id: u64) -> Self {
        Self { id, contents: Guarded::default() }
    }

    pub fn is_isolated(&self) -> bool {
        self.id != Self::MAIN
    }

    /// Whether a dependency on `name` may be met by the main namespace.
    pub fn borrows(&self, name: &[u8], tables: &Tables) -> bool {
        tables.loader.embedder.is_shared(name)
            || self
                .contents
                .get(tables)
                .shared
                .borrow()
                .iter()
                .any(|shared| shared.as_bytes() == name)
    }

    pub fn find(&self, key: Key<'_>, tables: &Tables) -> Option<Shared<Object>> {
        let entries = self.contents.get(tables).entries.borrow();
        let matching = entries.iter_hash(key.hash()).filter(|entry| key.matches(entry));
        matching.min_by_key(|entry| entry.serial).map(|entry| entry.object.clone())
    }

    /// Makes `object`, which is in this namespace, findable by `key`.
    pub fn insert(
        &self,
        key: Key<'_>,
        object: &Shared<Object>,
        tables: &Tables,
    ) -> Result<(), OutOfMemory> {
        let mut entries = self.contents.get(tables).entries.borrow_mut();
        let hash = key.hash();
        let key = match key {
            Key::Name(name) => StoredKey::Name(ByteString::new(name)?),
            Key::File(identity) => StoredKey::File(identity),
            Key::Headers(address) => StoredKey::Headers(address),
            Key::Unique(_, symbol) => StoredKey::Unique(symbol),
        };
        let wanted = if entries.capacity() == 0 && !self.is_isolated() { 24 } else { 1 };
        let hash_of = |entry: &Entry| entry.hash;
        entries.try_reserve(wanted, hash_of).map_err(|_| OutOfMemory)?;
        object.links(tables).keys.borrow_mut().try_push(hash)?;
        let entry = Entry { hash, serial: tables.next_serial(), key, object: object.clone() };
        entries.insert_unique(hash, entry, hash_of);
        Ok(())
    }

    /// The one definition of a unique symbol, given the one that a search found.
    pub fn unify(
        &self,
        name: &Name<'_>,
        (object, symbol): (&Shared<Object>, Symbol),
        tables: &Tables,
    ) -> Result<(Shared<Object>, Symbol), OutOfMemory> {
        let key = Key::Unique(name, symbol);
        let entries = self.contents.get(tables).entries.borrow();
        if let Some(Entry { key: StoredKey::Unique(symbol), object, .. }) =
            entries.find(key.hash(), |entry| key.matches(entry))
        {
            return Ok((object.clone(), *symbol));
        }
        drop(entries);
        if ptr::eq(self, &*object.space) && !object.links(tables).withdrawn.get() {
            self.insert(key, object, tables)?;
            object.links(tables).has_unique.set(true);
            object.settle_permanence(tables);
        }
        Ok((object.clone(), symbol))
    }

    /// A host library's definition of a unique symbol, if one of `later` has one. The host's code is
    /// already bound to that, so it wins even over a definition that comes earlier in our scope.
    #[inline]
    pub fn unique_in_host<'a>(
        &self,
        name: &Name<'_>,
        later: &'a [Shared<Object>],
    ) -> Option<(&'a Shared<Object>, Symbol)> {
        if !cfg!(feature = "hosted") || self.is_isolated() {
            return None;
        }
        let definition = |object: &'a Shared<Object>| {
            let is_likely = object.is_hosts() && object.filter.may_have(name);
            let (_, symbol) =
                is_likely.then(|| object.find(&Query::new(*name, Wanted::Default)))??;
            (symbol.binding() == Binding::Unique).then_some((object, symbol))
        };
        let missed = later.iter().find_map(definition)?;
        missed.0.loader.startup().iter().find_map(definition).or(Some(missed))
    }

    pub fn remove(&self, object: &Object, tables: &Tables) {
        let (contents, links) = (self.contents.get(tables), object.links(tables));
        let is_it = |other: &Shared<Object>| ptr::eq(object, &**other);
        for hash in links.keys.take().iter().copied() {
            if let Ok(entry) = contents
                .entries
                .borrow_mut()
                .find_entry(hash, |entry| entry.hash == hash && is_it(&entry.object))
            {
                entry.remove();
            }
        }
        if links.global.take() {
            contents.globals.borrow_mut().retain(|global| !is_it(global));
        }
    }

    pub fn globals<'a>(&'a self, tables: &'a Tables) -> core::cell::Ref<'a, List<Shared<Object>>> {
        self.contents.get(tables).globals.borrow()
    }

    /// Makes sure that a later [`add_globals`](Self::add_globals) of `count` objects cannot fail.
    pub fn promise_globals(&self, count: usize, tables: &Tables) -> Result<(), OutOfMemory> {
        let contents = self.contents.get(tables);
        contents.globals.borrow_mut().make_room(contents.promised.get() + count)?;
        contents.promised.update(|promised| promised + count);
        Ok(())
    }

    /// Adds those of `objects` that belong to this namespace to its global scope.
    pub fn add_globals(&self, objects: &[Shared<Object>], tables: &Tables) {
        let contents = self.contents.get(tables);
        contents.promised.update(|promised| promised - objects.len());
        for object in objects.iter().filter(|object| ptr::eq(self, &*object.space)) {
            let links = object.links(tables);
            if !object.is_startup() && !links.withdrawn.get() && !links.global.replace(true) {
                contents.globals.borrow_mut().push(object.clone());
            }
        }
    }
}
