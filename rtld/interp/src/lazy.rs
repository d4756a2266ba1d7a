//! A value that is worked out when it is first needed.

use alloc::boxed::Box;
use core::ptr;
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::{AcqRel, Acquire};

/// Unlike a `Once` it never waits, so the child of a `fork` cannot find it half done. Threads that
/// race each do the work, and one result is kept.
pub struct Lazy<T>(AtomicPtr<T>);

impl<T: Send + Sync> Lazy<T> {
    pub const fn new() -> Self {
        Self(AtomicPtr::new(ptr::null_mut()))
    }

    pub fn get(&self, make: impl FnOnce() -> T) -> &T {
        if self.0.load(Acquire).is_null() {
            let made = Box::into_raw(Box::new(make()));
            let _ = self.0.compare_exchange(ptr::null_mut(), made, AcqRel, Acquire);
        }
        // SAFETY: it now points to a box that is never freed or changed.
        unsafe { &*self.0.load(Acquire) }
    }
}
