//! A reference-counted pointer whose creation can fail, which `Arc`'s cannot on stable Rust.

use core::mem::offset_of;
use core::ops::Deref;
use core::ptr::{self, NonNull};
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{AcqRel, Relaxed};

use crate::support::{Box, LockSafe, OutOfMemory};

/// Keeps a value's memory alive. Two are equal if they point to the same value.
pub(crate) struct Shared<T>(NonNull<Counted<T>>);

#[repr(C)] // The value comes first, so that reaching it takes no code.
struct Counted<T> {
    value: T,
    count: AtomicUsize,
}

// SAFETY: as for `Arc`: any thread that has a pointer may use the value, or drop it.
unsafe impl<T: Send + Sync> Send for Shared<T> {}
// SAFETY: as above.
unsafe impl<T: Send + Sync> Sync for Shared<T> {}

impl<T> Shared<T> {
    pub fn new(value: T) -> Result<Self, OutOfMemory> {
        Self::new_with(|| value)
    }

    /// Builds a large value in its place, rather than on the stack.
    #[inline]
    pub fn new_with(make: impl FnOnce() -> T) -> Result<Self, OutOfMemory> {
        let place = Box::try_new_uninit_in(LockSafe).map_err(|_| OutOfMemory)?;
        let counted = Box::write(place, Counted { count: AtomicUsize::new(1), value: make() });
        let counted = NonNull::from(Box::leak(counted));
        counted.expose_provenance();
        Ok(Self(counted))
    }

    /// Another pointer to the value at `address`.
    ///
    /// # Safety
    ///
    /// That value is in a `Shared<T>` that outlives this call.
    pub unsafe fn from_address(address: usize) -> Self {
        let counted = ptr::with_exposed_provenance_mut(address - offset_of!(Counted<T>, value));
        // SAFETY: the caller vouches that a live `Counted<T>` is there.
        let shared = Self(unsafe { NonNull::new_unchecked(counted) });
        shared.counted().count.fetch_add(1, Relaxed);
        shared
    }

    fn counted(&self) -> &Counted<T> {
        // SAFETY: this pointer's share of the count keeps the allocation alive.
        unsafe { self.0.as_ref() }
    }
}

impl<T> Deref for Shared<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.counted().value
    }
}

impl<T> Clone for Shared<T> {
    fn clone(&self) -> Self {
        self.counted().count.fetch_add(1, Relaxed);
        Self(self.0)
    }
}

impl<T> PartialEq for Shared<T> {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl<T> Drop for Shared<T> {
    fn drop(&mut self) {
        if self.counted().count.fetch_sub(1, AcqRel) == 1 {
            // SAFETY: it came from a `Box`, and this was the last pointer to it.
            drop(unsafe { Box::from_raw_in(self.0.as_ptr(), LockSafe) });
        }
    }
}

impl<T: core::fmt::Debug> core::fmt::Debug for Shared<T> {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        T::fmt(self, f)
    }
}
