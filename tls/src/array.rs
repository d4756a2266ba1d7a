//! A growable array in the [`System`]'s memory, since the global allocator may be the very code
//! that a signal interrupted. Arrays belong to the runtime, which lives for ever, so none is freed.

use crate::{Error, System};
use core::alloc::Layout;
use core::ops::{Deref, DerefMut};
use core::ptr::NonNull;
use core::slice;

pub(crate) struct Array<T> {
    items: NonNull<T>,
    len: usize,
    capacity: usize,
}

impl<T: Copy> Array<T> {
    pub const fn new() -> Self {
        Self { items: NonNull::dangling(), len: 0, capacity: 0 }
    }

    /// Inserts `item` before position `index`. Every call passes the runtime's one system.
    pub fn insert(&mut self, system: &dyn System, index: usize, item: T) -> Result<(), Error> {
        if self.len == self.capacity {
            self.grow(system).ok_or(Error::OutOfMemory)?;
        }
        let last = self.len;
        // SAFETY: `len` is below the capacity.
        unsafe { self.items.add(last).write(item) };
        self.len += 1;
        self.copy_within(index..last, index + 1);
        self[index] = item;
        Ok(())
    }

    pub fn push(&mut self, system: &dyn System, item: T) -> Result<(), Error> {
        self.insert(system, self.len, item)
    }

    pub fn remove(&mut self, index: usize) {
        self.copy_within(index + 1.., index);
        self.len -= 1;
    }

    fn grow(&mut self, system: &dyn System) -> Option<()> {
        let capacity = (self.capacity * 2).max(4);
        let old_layout = Layout::array::<T>(self.capacity).ok()?;
        let items = system.allocate(Layout::array::<T>(capacity).ok()?)?.cast();
        if self.capacity > 0 {
            // SAFETY: the new allocation is the larger, and the old one came from this system.
            unsafe {
                items.copy_from_nonoverlapping(self.items, self.len);
                system.deallocate(self.items.cast(), old_layout);
            }
        }
        (self.items, self.capacity) = (items, capacity);
        Some(())
    }
}

impl<T> Deref for Array<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: the first `len` items are initialised.
        unsafe { slice::from_raw_parts(self.items.as_ptr(), self.len) }
    }
}

impl<T> DerefMut for Array<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: the first `len` items are initialised, and the array owns them.
        unsafe { slice::from_raw_parts_mut(self.items.as_ptr(), self.len) }
    }
}
