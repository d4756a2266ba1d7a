//! Storage for many objects, cut from the caller's bytes.

use super::object::Home;
use super::{Own, layout_of};
use core::alloc::Layout;
use core::cell::Cell;
use core::fmt;
use core::marker::PhantomData;
use core::mem::MaybeUninit;
use core::ptr::NonNull;

/// Hands out the caller's bytes from front to back.
///
/// An arena cannot pin: it could be forgotten along with a handle, and the bytes then reused with
/// no destructor run. Use a [`Slot`](super::Slot) for that.
#[derive(Debug)]
pub struct Arena<'a> {
    bytes: NonNull<[u8]>,
    used: Cell<usize>,
    borrow: PhantomData<&'a mut [MaybeUninit<u8>]>,
}

// SAFETY: the arena is an exclusive borrow of bytes. It cannot move while a handle borrows it, and
// never touches the objects of forgotten ones.
unsafe impl Send for Arena<'_> {}

struct InArena;

impl Home for InArena {
    unsafe fn vacate<T>(_: NonNull<u8>) {}
}

impl<'a> Arena<'a> {
    /// An empty arena over `bytes`, which may have any alignment.
    pub const fn new(bytes: &'a mut [MaybeUninit<u8>]) -> Self {
        let length = bytes.len();
        Arena {
            bytes: NonNull::slice_from_raw_parts(NonNull::from_mut(bytes).cast(), length),
            used: Cell::new(0),
            borrow: PhantomData,
        }
    }

    /// Moves `value` into the arena, or drops it and fails if there is no room.
    #[inline]
    pub fn put<T>(&self, value: T) -> Result<Own<'_, T>, Error> {
        self.emplace(|place| place.write(value))
    }

    /// Has `build` construct the value where it will stay, and return it. If there is no room,
    /// it fails without calling `build`.
    ///
    /// # Panics
    /// If `build` returns a reference to anything else.
    #[inline]
    pub fn emplace<T>(
        &self,
        build: impl FnOnce(&mut MaybeUninit<T>) -> &mut T,
    ) -> Result<Own<'_, T>, Error> {
        let object = self.allocate(layout_of::<T>())?;
        // SAFETY: nobody else gets these bytes until `reset`, which the handle's borrow prevents.
        Ok(unsafe { Own::build::<InArena>(object.cast(), build) })
    }

    /// Reserves raw bytes, which stay valid until the arena is reset or its borrow ends. It fails
    /// if there is no room.
    #[inline]
    pub fn allocate(&self, layout: Layout) -> Result<NonNull<u8>, Error> {
        let (used, remaining) = (self.used.get(), self.remaining());
        let padding = (self.bytes.addr().get() + used).wrapping_neg() & (layout.align() - 1);
        // A `Layout`'s size and alignment cannot overflow when added.
        let needed = padding + layout.size();
        if needed > remaining {
            return Err(Error::Full { needed, remaining });
        }
        self.used.set(used + needed);
        // SAFETY: the offset was just checked against the length.
        Ok(unsafe { self.bytes.cast::<u8>().add(used + padding) })
    }

    /// How many bytes have not been handed out.
    pub fn remaining(&self) -> usize {
        self.bytes.len() - self.used.get()
    }

    /// Makes all the bytes available again.
    pub fn reset(&mut self) {
        self.used.set(0);
    }
}

/// Why an object could not be placed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Error {
    /// An arena had no room for it.
    #[non_exhaustive]
    Full {
        /// The bytes that the object needed, with the padding to align it.
        needed: usize,
        /// The bytes that were left.
        remaining: usize,
    },
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self::Full { needed, remaining } = self;
        write!(f, "the arena is full: {needed} bytes needed, {remaining} left")
    }
}

impl core::error::Error for Error {}
