//! Heap allocation that reports failure, so that a load that runs out of memory can roll back.
//!
//! The core allocates only through this module and `try_reserve`.

use alloc::vec::Vec;
use core::alloc::Layout;
use core::fmt;
use core::ops::{Deref, DerefMut};
use core::ptr::NonNull;

use crate::support::LockSafe;

/// A box that may be made and dropped under the tables lock.
pub(crate) type Box<T> = allocator_api2::boxed::Box<T, LockSafe>;
/// A hash table that may grow under the tables lock.
pub(crate) type HashTable<T> = hashbrown::HashTable<T, LockSafe>;

/// A vector that may grow and be dropped under the tables lock, which a `Vec` may not.
pub(crate) struct List<T>(allocator_api2::vec::Vec<T, LockSafe>);

impl<T> List<T> {
    pub const fn new() -> Self {
        Self(allocator_api2::vec::Vec::new_in(LockSafe))
    }

    pub fn with_room(count: usize) -> Result<Self, OutOfMemory> {
        let mut list = Self::new();
        list.0.try_reserve_exact(count).map_err(|_| OutOfMemory)?;
        Ok(list)
    }

    /// Makes sure that the next `count` pushes allocate nothing.
    pub fn make_room(&mut self, count: usize) -> Result<(), OutOfMemory> {
        self.0.try_reserve(count).map_err(|_| OutOfMemory)
    }

    pub fn try_push(&mut self, value: T) -> Result<(), OutOfMemory> {
        self.make_room(1).map(|()| self.push(value))
    }

    /// Appends a value for which room was made.
    pub fn push(&mut self, value: T) {
        assert!(self.0.push_within_capacity(value).is_ok());
    }

    /// Appends values for which room was made.
    pub fn extend(&mut self, values: impl IntoIterator<Item = T>) {
        values.into_iter().for_each(|value| self.push(value));
    }

    pub fn copy_of(values: &[T]) -> Result<Self, OutOfMemory>
    where
        T: Clone,
    {
        let mut list = Self::with_room(values.len())?;
        list.extend(values.iter().cloned());
        Ok(list)
    }
}

impl<T> Default for List<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> Deref for List<T> {
    type Target = allocator_api2::vec::Vec<T, LockSafe>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<T> DerefMut for List<T> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}

/// The heap refused an allocation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OutOfMemory;

impl fmt::Display for OutOfMemory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("out of memory")
    }
}

impl core::error::Error for OutOfMemory {}

pub(crate) fn try_box<T>(value: T) -> Result<Box<T>, OutOfMemory> {
    Box::try_new_in(value, LockSafe).map_err(|_| OutOfMemory)
}

pub(crate) fn try_with_capacity<T>(capacity: usize) -> Result<Vec<T>, OutOfMemory> {
    let layout = Layout::array::<T>(capacity).map_err(|_| OutOfMemory)?;
    if layout.size() == 0 {
        return Ok(Vec::new());
    }
    // SAFETY: the layout's size is not zero.
    let start = NonNull::new(unsafe { alloc::alloc::alloc(layout) }).ok_or(OutOfMemory)?;
    // SAFETY: that is fresh memory from the global allocator, with the layout of such a vector.
    Ok(unsafe { Vec::from_raw_parts(start.as_ptr().cast(), 0, capacity) })
}

pub(crate) fn try_filled<T: Clone>(value: T, count: usize) -> Result<Vec<T>, OutOfMemory> {
    let mut vector = try_with_capacity(count)?;
    vector.resize(count, value);
    Ok(vector)
}

/// The growing methods of `Vec`, made fallible.
pub(crate) trait TryVec<T> {
    /// Makes sure that the next `count` pushes allocate nothing.
    fn make_room(&mut self, count: usize) -> Result<(), OutOfMemory>;
    fn try_push(&mut self, value: T) -> Result<(), OutOfMemory>;
    fn try_extend(&mut self, values: &[T]) -> Result<(), OutOfMemory>
    where
        T: Copy;
}

impl<T> TryVec<T> for Vec<T> {
    fn make_room(&mut self, count: usize) -> Result<(), OutOfMemory> {
        self.try_reserve(count).map_err(|_| OutOfMemory)
    }

    fn try_push(&mut self, value: T) -> Result<(), OutOfMemory> {
        self.make_room(1)?;
        // `push` would bring a second way to grow into each caller.
        // SAFETY: there is room for one more, which is written before it is counted.
        unsafe {
            self.as_mut_ptr().add(self.len()).write(value);
            self.set_len(self.len() + 1);
        }
        Ok(())
    }

    fn try_extend(&mut self, values: &[T]) -> Result<(), OutOfMemory>
    where
        T: Copy,
    {
        self.make_room(values.len())?;
        self.extend_from_slice(values);
        Ok(())
    }
}
