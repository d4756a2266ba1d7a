//! Two cells that never make a thread wait, so that the child of a `fork` cannot find them locked.

use core::cell::UnsafeCell;
use core::marker::PhantomData;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use core::sync::atomic::{AtomicPtr, AtomicU8};
use core::{fmt, ptr};

use crate::support::{Box, LockSafe};

const EMPTY: u8 = 0;
const WRITING: u8 = 1;
const FULL: u8 = 2;

/// A value that is set once. Where threads may race to set it, use
/// [`Loader::once`](crate::Loader::once).
pub struct Once<T> {
    state: AtomicU8,
    value: UnsafeCell<Option<T>>,
}

// SAFETY: one thread writes the value, and the others read it only after that.
unsafe impl<T: Send + Sync> Sync for Once<T> {}

impl<T> Once<T> {
    /// An empty cell.
    #[allow(clippy::new_without_default, reason = "it is for statics")]
    pub const fn new() -> Self {
        Self { state: AtomicU8::new(EMPTY), value: UnsafeCell::new(None) }
    }

    /// The value, if it has been set.
    #[inline]
    pub fn get(&self) -> Option<&T> {
        // SAFETY: a full cell has a value, which never changes.
        (self.state.load(Acquire) == FULL)
            .then(|| unsafe { (*self.value.get()).as_ref().unwrap_unchecked() })
    }

    /// Stores `value` unless there is one, and returns what is stored. It panics if another thread
    /// is doing so too.
    pub fn set(&self, value: T) -> &T {
        if self.state.compare_exchange(EMPTY, WRITING, Acquire, Acquire).is_ok() {
            // SAFETY: only this thread has come here, and nobody reads the cell before it is full.
            unsafe { self.value.get().write(Some(value)) };
            self.state.store(FULL, Release);
        }
        self.get().expect("one thread at a time sets it")
    }
}

/// A box, or nothing, that is exchanged in one step. All zeros is an empty one.
pub(crate) struct Slot<T>(AtomicPtr<T>, PhantomData<*mut T>);

// SAFETY: it only ever passes the box whole from one thread to another.
unsafe impl<T: Send> Sync for Slot<T> {}
// SAFETY: as above.
unsafe impl<T: Send> Send for Slot<T> {}

impl<T> Slot<T> {
    pub const fn new() -> Self {
        Self(AtomicPtr::new(ptr::null_mut()), PhantomData)
    }

    pub fn is_empty(&self) -> bool {
        self.0.load(Acquire).is_null()
    }

    pub fn replace(&self, new: Option<Box<T>>) -> Option<Box<T>> {
        let old = self.0.swap(new.map_or(ptr::null_mut(), Box::into_raw), AcqRel);
        // SAFETY: it came from a box, and the swap has made it this thread's alone.
        (!old.is_null()).then(|| unsafe { Box::from_raw_in(old, LockSafe) })
    }
}

impl<T> Drop for Slot<T> {
    fn drop(&mut self) {
        self.replace(None);
    }
}

impl<T> fmt::Debug for Slot<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.is_empty() { "empty" } else { "full" })
    }
}
