//! Which directories of the search paths exist. Build systems leave long paths of ones that do not.

use core::cell::RefCell;

use underpin_elf::Name;

use crate::state::spread;
use crate::support::{ByteString, HashTable, LockSafe};

/// A process that keeps loading from new temporary directories must not grow for ever.
const MOST: usize = 4096;

pub(crate) struct Directories(RefCell<HashTable<(ByteString, bool)>>);

impl Directories {
    pub const fn new() -> Self {
        Self(RefCell::new(HashTable::new_in(LockSafe)))
    }

    /// What was noted of `path`.
    pub fn exists(&self, path: &[u8]) -> Option<bool> {
        self.0.borrow().find(hash(path), |(known, _)| known.as_bytes() == path).map(|entry| entry.1)
    }

    /// Notes a new path, if there is memory for that.
    pub fn note(&self, path: &[u8], exists: bool) {
        let Ok(path) = ByteString::new(path) else { return };
        let mut table = self.0.borrow_mut();
        if table.len() == MOST {
            table.clear();
        }
        let rehash = |(path, _): &(ByteString, bool)| hash(path.as_bytes());
        if table.try_reserve(1, rehash).is_ok() {
            table.insert_unique(hash(path.as_bytes()), (path, exists), rehash);
        }
    }

    pub fn clear(&self) {
        self.0.borrow_mut().clear();
    }
}

fn hash(path: &[u8]) -> u64 {
    spread(Name::new(path).hash() as usize)
}
