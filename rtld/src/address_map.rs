//! Which object holds an address, answered without a lock, even in a signal handler.
//!
//! The sorted table exists twice. The writer steers readers to one copy, edits the other, and then
//! swaps roles and repeats the edit. A reader that interrupts the writer therefore finds a whole
//! copy, and one that races with it sees the version change and tries again.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::ptr;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicPtr, AtomicUsize, fence};

use crate::fallible::{OutOfMemory, try_box, try_with_capacity};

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

#[derive(Default)]
struct Row([AtomicUsize; 5]);

impl Row {
    fn start(&self) -> usize {
        self.0[0].load(Relaxed)
    }

    fn get(&self) -> Location {
        let [start, end, eh_frame_hdr, link_map, serial] =
            self.0.each_ref().map(|word| word.load(Relaxed));
        Location { start, end, eh_frame_hdr, link_map, serial }
    }

    fn set(&self, to: Location) {
        for (word, value) in
            self.0.iter().zip([to.start, to.end, to.eh_frame_hdr, to.link_map, to.serial])
        {
            word.store(value, Relaxed);
        }
    }
}

/// Both copies, each by descending address: kernels hand out addresses downwards, so the usual
/// insertion moves nothing.
struct Tables {
    rows: Vec<Row>,
    lengths: [AtomicUsize; 2],
    /// The tables that these outgrew, kept because a reader may still be in them.
    outgrown: *mut Tables,
}

impl Tables {
    fn capacity(&self) -> usize {
        self.rows.len() / 2
    }

    fn storage(&self, copy: usize) -> &[Row] {
        &self.rows[copy * self.capacity()..][..self.capacity()]
    }

    fn used(&self, copy: usize) -> &[Row] {
        &self.storage(copy)[..self.lengths[copy].load(Relaxed)]
    }

    /// The index of the first row that starts at or below `address`.
    fn position(&self, copy: usize, address: usize) -> usize {
        self.used(copy).partition_point(|row| row.start() > address)
    }
}

/// Any thread may call `find` at any time. The other methods give right answers only to one thread
/// at a time.
pub(crate) struct AddressMap {
    /// Counts edits of a copy; its low bit names the copy to read.
    version: AtomicUsize,
    tables: AtomicPtr<Tables>,
}

impl AddressMap {
    pub const fn new() -> Self {
        Self { version: AtomicUsize::new(0), tables: AtomicPtr::new(ptr::null_mut()) }
    }

    fn tables(&self) -> Option<&Tables> {
        // SAFETY: published tables are freed only when the map is dropped.
        unsafe { self.tables.load(Acquire).as_ref() }
    }

    pub fn find(&self, address: usize) -> Option<Location> {
        loop {
            let version = self.version.load(Acquire);
            let (tables, copy) = (self.tables()?, version & 1);
            let found = tables.used(copy).get(tables.position(copy, address)).map(Row::get);
            fence(Acquire);
            if self.version.load(Relaxed) == version {
                return found.filter(|location| address < location.end);
            }
        }
    }

    /// Makes sure that one more `insert` has room.
    pub fn make_room(&self) -> Result<(), OutOfMemory> {
        let used = self.tables().map_or(&[][..], |tables| tables.used(0));
        if used.len() < self.tables().map_or(0, Tables::capacity) {
            return Ok(());
        }
        let capacity = (used.len() * 2).max(4);
        let mut rows = try_with_capacity(capacity * 2)?;
        rows.resize_with(capacity * 2, Row::default);
        let lengths = [used.len(); 2].map(AtomicUsize::new);
        let grown = try_box(Tables { rows, lengths, outgrown: self.tables.load(Relaxed) })?;
        for copy in 0..2 {
            grown.storage(copy).iter().zip(used).for_each(|(new, old)| new.set(old.get()));
        }
        self.tables.store(Box::into_raw(grown), Release);
        Ok(())
    }

    pub fn insert(&self, location: Location) {
        self.edit(|tables, copy| {
            let (rows, length) = (tables.storage(copy), tables.used(copy).len());
            let at = tables.position(copy, location.start);
            (at..length).rev().for_each(|index| rows[index + 1].set(rows[index].get()));
            rows[at].set(location);
            tables.lengths[copy].store(length + 1, Relaxed);
        });
    }

    pub fn remove(&self, start: usize) {
        self.edit(|tables, copy| {
            let (rows, at) = (tables.used(copy), tables.position(copy, start));
            if rows.get(at).is_some_and(|row| row.start() == start) {
                rows[at..].windows(2).for_each(|pair| pair[0].set(pair[1].get()));
                tables.lengths[copy].store(rows.len() - 1, Relaxed);
            }
        });
    }

    fn edit(&self, change: impl Fn(&Tables, usize)) {
        let Some(tables) = self.tables() else { return };
        for _ in 0..2 {
            let vacated = self.version.fetch_add(1, Release) & 1;
            fence(Release);
            change(tables, vacated);
        }
    }
}

impl Drop for AddressMap {
    fn drop(&mut self) {
        let mut next = *self.tables.get_mut();
        while !next.is_null() {
            // SAFETY: each came from `Box::into_raw`, and `&mut self` rules out readers.
            next = unsafe { Box::from_raw(next) }.outgrown;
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
