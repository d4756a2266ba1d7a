//! Which object holds an address, answered without a lock, even in a signal handler.
//!
//! The tree exists twice. The writer steers readers to one copy, edits the other, and then
//! swaps roles and repeats the edit. A reader that interrupts the writer therefore finds a whole
//! copy, and one that races with it sees the version change and tries again.

mod tree;

use core::ptr;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicPtr, AtomicUsize, fence};

use self::tree::Tree;
use crate::support::{Box, LockSafe, OutOfMemory, try_box};

/// Where a loaded object is: the answer of [`Loader::locate`](crate::Loader::locate).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Location {
    /// The address of its first page.
    pub start: usize,
    /// The address just after its last byte.
    pub end: usize,
    /// The address of its `.eh_frame_hdr`, or 0 if it has none.
    pub eh_frame_hdr: usize,
    /// The address of its [`LinkMap`](crate::LinkMap).
    pub link_map: usize,
    /// A number that no other object ever has, even one that is later mapped at the same place.
    pub serial: usize,
}

struct Copies {
    trees: [Tree; 2],
    /// The copies that these outgrew, kept because a reader may still be in them.
    outgrown: *mut Copies,
}

/// Any thread may call `find` at any time. The other methods give right answers only to one thread
/// at a time.
pub(crate) struct AddressMap {
    /// Counts edits of a copy; its low bit names the copy to read.
    version: AtomicUsize,
    copies: AtomicPtr<Copies>,
}

impl AddressMap {
    pub const fn new() -> Self {
        Self { version: AtomicUsize::new(0), copies: AtomicPtr::new(ptr::null_mut()) }
    }

    fn trees(&self) -> Option<&[Tree; 2]> {
        // SAFETY: published copies are freed only when the map is dropped.
        Some(&unsafe { self.copies.load(Acquire).as_ref() }?.trees)
    }

    pub fn find(&self, address: usize) -> Option<Location> {
        loop {
            let version = self.version.load(Acquire);
            let found = self.trees()?[version & 1].find(address);
            fence(Acquire);
            if self.version.load(Relaxed) == version {
                return found;
            }
        }
    }

    /// Makes sure that one more `insert` has room.
    pub fn make_room(&self) -> Result<(), OutOfMemory> {
        let old = self.trees().map(|[tree, _]| tree);
        if old.is_none_or(Tree::is_full) {
            let trees = [Tree::grown(old)?, Tree::grown(old)?];
            let grown = try_box(Copies { trees, outgrown: self.copies.load(Relaxed) })?;
            self.copies.store(Box::into_raw(grown), Release);
        }
        Ok(())
    }

    pub fn insert(&self, location: Location) {
        self.edit(|tree| tree.insert(location));
    }

    pub fn remove(&self, start: usize) {
        self.edit(|tree| tree.remove(start));
    }

    fn edit(&self, change: impl Fn(&Tree)) {
        let Some(trees) = self.trees() else { return };
        for _ in 0..2 {
            let vacated = self.version.fetch_add(1, Release) & 1;
            fence(Release);
            change(&trees[vacated]);
        }
    }
}

impl Drop for AddressMap {
    fn drop(&mut self) {
        let mut next = *self.copies.get_mut();
        while !next.is_null() {
            // SAFETY: each came from `Box::into_raw`, and `&mut self` rules out readers.
            next = unsafe { Box::from_raw_in(next, LockSafe) }.outgrown;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;
    use std::sync::atomic::AtomicBool;

    use super::*;

    fn page(number: usize) -> Location {
        let start = number * 0x1000;
        Location {
            start,
            end: start + 0x800,
            eh_frame_hdr: start + 1,
            link_map: start + 2,
            serial: number,
        }
    }

    fn add(map: &AddressMap, number: usize) {
        map.make_room().unwrap();
        map.insert(page(number));
    }

    proptest::proptest! {
        #[test]
        fn agrees_with_a_set(toggles in proptest::collection::vec(1..40usize, 0..200)) {
            let (map, mut model) = (AddressMap::new(), BTreeSet::new());
            for number in toggles {
                if model.insert(number) {
                    add(&map, number);
                } else {
                    model.remove(&number);
                    map.remove(page(number).start);
                }
            }
            for number in 0..41 {
                let expected = model.contains(&number).then(|| page(number));
                assert_eq!(map.find(page(number).start), expected);
                assert_eq!(map.find(page(number).end - 1), expected);
                assert_eq!(map.find(page(number).end), None);
            }
        }
    }

    #[test]
    fn reader_never_misses_an_entry_that_stays() {
        let (map, done) = (AddressMap::new(), AtomicBool::new(false));
        add(&map, 1);
        std::thread::scope(|scope| {
            scope.spawn(|| {
                while !done.load(Relaxed) {
                    assert_eq!(map.find(0x1004), Some(page(1)));
                }
            });
            for _ in 0..200 {
                (2..100).for_each(|number| add(&map, number));
                (2..100).for_each(|number| map.remove(page(number).start));
            }
            done.store(true, Relaxed);
        });
    }
}
