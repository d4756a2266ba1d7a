//! Which directories of the search paths exist. Build systems leave long paths of ones that do not.

use core::cell::RefCell;

use underpin_elf::Name;

use crate::search::Settings;
use crate::state::spread;
use crate::support::{ByteString, HashTable, List, LockSafe, OutOfMemory, Shared};

/// A process that keeps loading from new temporary directories must not grow for ever.
const MOST: usize = 4096;

pub(crate) struct Directories {
    known: RefCell<HashTable<(ByteString, bool)>>,
    /// The library path, and what is left of it without the missing ones.
    pruned: RefCell<Option<Shared<[ByteString; 2]>>>,
}

impl Directories {
    pub const fn new() -> Self {
        Self { known: RefCell::new(HashTable::new_in(LockSafe)), pruned: RefCell::new(None) }
    }

    /// What was noted of `path`.
    pub fn exists(&self, path: &[u8]) -> Option<bool> {
        self.known
            .borrow()
            .find(hash(path), |(known, _)| known.as_bytes() == path)
            .map(|entry| entry.1)
    }

    /// Notes a new path, if there is memory for that.
    pub fn note(&self, path: ByteString, exists: bool) {
        if !exists {
            self.pruned.take();
        }
        let mut table = self.known.borrow_mut();
        if table.len() == MOST {
            table.clear();
        }
        let rehash = |(path, _): &(ByteString, bool)| hash(path.as_bytes());
        if table.try_reserve(1, rehash).is_ok() {
            table.insert_unique(hash(path.as_bytes()), (path, exists), rehash);
        }
    }

    /// The library path of `settings`, and then the same without the directories that were missing.
    /// Looking each of those up in every search would cost as much as a load.
    pub fn pruned(&self, settings: &Settings<'_>) -> Result<Shared<[ByteString; 2]>, OutOfMemory> {
        let (whole, mut pruned) = (settings.library_path, self.pruned.borrow_mut());
        if let Some(pair) = pruned.as_ref().filter(|pair| pair[0].as_bytes() == whole) {
            return Ok(pair.clone());
        }
        let mut rest = List::with_room(2 * whole.len() + 2)?;
        for entry in settings.library_path_entries().filter(|it| self.exists(it) != Some(false)) {
            rest.extend_from_slice(if entry.is_empty() { b"." } else { entry });
            rest.push(b':');
        }
        rest.pop();
        Ok(pruned.insert(Shared::new([ByteString::new(whole)?, ByteString::new(&rest)?])?).clone())
    }

    pub fn clear(&self) {
        self.known.borrow_mut().clear();
        self.pruned.take();
    }
}

fn hash(path: &[u8]) -> u64 {
    spread(Name::new(path).hash() as usize)
}
