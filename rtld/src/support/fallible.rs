//! Heap allocation that reports failure, so that a load that runs out of memory can roll back.
//!
//! The core allocates only through this module and `try_reserve`.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::alloc::Layout;
use core::fmt;
use core::mem::MaybeUninit;
use core::ptr::NonNull;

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
    Ok(Box::write(try_box_uninit()?, value))
}

pub(crate) fn try_box_uninit<T>() -> Result<Box<MaybeUninit<T>>, OutOfMemory> {
    const { assert!(size_of::<T>() != 0) };
    // SAFETY: the layout's size is not zero.
    let place =
        NonNull::new(unsafe { alloc::alloc::alloc(Layout::new::<T>()) }).ok_or(OutOfMemory)?;
    // SAFETY: that is fresh memory from the global allocator, with the layout of `T`.
    Ok(unsafe { Box::from_raw(place.as_ptr().cast()) })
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
        self.push(value);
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
