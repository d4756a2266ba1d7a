//! Storage for one object of a known type.

use super::Own;
use super::object::{Home, Object};
use core::fmt;
use core::mem::{self, MaybeUninit};
use core::pin::Pin;
use core::ptr::NonNull;

/// Room for one object that holds a `T`, usually a local variable.
///
/// If a handle is forgotten, the slot drops the object before its bytes are reused. That is what
/// makes pinning sound.
#[repr(C)]
pub struct Slot<T> {
    object: MaybeUninit<Object<T>>,
    /// Whether `object` has a destructor that has yet to run.
    occupied: bool,
}

struct InSlot;

impl Home for InSlot {
    unsafe fn vacate<T>(fields: NonNull<u8>) {
        // SAFETY: the handle's pointer came from the whole slot, which starts with its object.
        unsafe {
            let slot = fields.sub(Object::<T>::FIELDS).cast::<Slot<T>>();
            (*slot.as_ptr()).occupied = false;
        }
    }
}

// SAFETY: the header holds only addresses of constants, so the slot is as mobile as its `T`.
unsafe impl<T: Send> Send for Slot<T> {}
// SAFETY: a shared slot gives access to nothing.
unsafe impl<T> Sync for Slot<T> {}

impl<T> Slot<T> {
    /// An empty slot.
    pub const fn new() -> Self {
        Slot { object: MaybeUninit::uninit(), occupied: false }
    }

    /// Moves `value` into the slot.
    #[inline]
    pub fn put(&mut self, value: T) -> Own<'_, T> {
        self.emplace(|place| place.write(value))
    }

    /// Has `build` construct the value where it will stay, and return it.
    ///
    /// # Panics
    /// If `build` returns a reference to anything else.
    #[inline]
    pub fn emplace(&mut self, build: impl FnOnce(&mut MaybeUninit<T>) -> &mut T) -> Own<'_, T> {
        self.clear();
        let slot = NonNull::from(self);
        // SAFETY: the slot is vacant, and borrowed for as long as the handle lives.
        unsafe {
            let handle = Own::build::<InSlot>(slot.cast(), build);
            (*slot.as_ptr()).occupied = mem::needs_drop::<T>();
            handle
        }
    }

    /// Moves `value` into the slot and pins it there.
    #[inline]
    pub fn put_pinned(self: Pin<&mut Self>, value: T) -> Pin<Own<'_, T>> {
        self.emplace_pinned(|place| place.write(value))
    }

    /// [`emplace`](Self::emplace), and pins the value. It panics when that does.
    #[inline]
    pub fn emplace_pinned(
        self: Pin<&mut Self>,
        build: impl FnOnce(&mut MaybeUninit<T>) -> &mut T,
    ) -> Pin<Own<'_, T>> {
        // SAFETY: the slot is `Unpin` only if `T` is. Otherwise it stays put until it is dropped,
        // and `clear` drops the object in place before the bytes are reused.
        unsafe { Pin::new_unchecked(self.get_unchecked_mut().emplace(build)) }
    }

    /// Drops an object whose handle was forgotten.
    #[inline]
    fn clear(&mut self) {
        if mem::needs_drop::<T>() && mem::take(&mut self.occupied) {
            // SAFETY: the object was live, and its handle's borrow of the slot has ended.
            unsafe {
                let fields = self.object.as_mut_ptr().byte_add(Object::<T>::FIELDS);
                fields.cast::<T>().drop_in_place();
            }
        }
    }
}

impl<T> Default for Slot<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> fmt::Debug for Slot<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Slot").finish_non_exhaustive()
    }
}

impl<T> Drop for Slot<T> {
    #[inline]
    fn drop(&mut self) {
        self.clear();
    }
}
