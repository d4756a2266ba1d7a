//! What the loader keeps for each thread. The embedder finds room for it, and clears it once the
//! thread has ended.

use alloc::vec::Vec;
use core::mem::{self, MaybeUninit};
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicUsize};

use crate::error::{Details, Error};
use crate::state::Pin;
use crate::support::{Box, Slot, try_box};

/// How many slots have an error that has not been read. While none has, success touches no slot.
pub(crate) static UNREAD_ERRORS: AtomicUsize = AtomicUsize::new(0);

/// One thread's `dlerror` state. Drop it when the thread exits.
#[derive(Debug)]
pub struct ErrorSlot {
    has_unread: AtomicBool,
    unread: Slot<Details>,
    /// The text that `dlerror` last returned.
    pub(crate) shown: Slot<Vec<u8>>,
}

impl ErrorSlot {
    /// A slot with no error.
    pub const fn new() -> Self {
        Self { has_unread: AtomicBool::new(false), unread: Slot::new(), shown: Slot::new() }
    }

    pub(crate) fn replace(&self, error: Option<Error>) -> Option<Error> {
        let is_new = error.is_some();
        let changes = self.has_unread.load(Relaxed) != is_new
            && self.has_unread.swap(is_new, Relaxed) != is_new;
        if changes {
            UNREAD_ERRORS.fetch_add(if is_new { 1 } else { usize::MAX }, Relaxed);
        }
        let old = self.unread.replace(error.and_then(|error| error.0));
        (is_new != changes).then_some(Error(old))
    }
}

impl Default for ErrorSlot {
    fn default() -> Self {
        Self::new()
    }
}

impl Drop for ErrorSlot {
    fn drop(&mut self) {
        self.replace(None);
    }
}

/// The record of one thread. All zeros is a fresh one, and a `fork` always finds it whole.
#[derive(Debug)]
pub struct ThreadRecord {
    /// Its `dlerror` state.
    pub error: ErrorSlot,
    /// The libraries whose `thread_local` destructors it has run. The destructors of its pthread keys
    /// run later, and may be theirs too.
    pins: Slot<Kept>,
}

struct Kept {
    pin: Pin,
    older: Option<Box<Kept>>,
}

impl ThreadRecord {
    /// A fresh record.
    #[allow(clippy::new_without_default, reason = "it is no part of the API")]
    pub const fn new() -> Self {
        Self { error: ErrorSlot::new(), pins: Slot::new() }
    }

    /// Keeps `pin` until the record is cleared, or for good if there is no memory to note it.
    pub fn keep(&self, pin: Pin) {
        let older = self.pins.replace(None);
        // One pin serves for a whole run of a library's destructors.
        let newest = if older.as_ref().is_some_and(|kept| kept.pin.0 == pin.0) {
            older
        } else if let Ok(place) = try_box(MaybeUninit::uninit()) {
            Some(Box::write(place, Kept { pin, older }))
        } else {
            mem::forget(pin);
            older
        };
        self.pins.replace(newest);
    }

    /// Lets go of the pins of `objects`.
    #[cfg(feature = "hosted")]
    pub(crate) fn release(&self, objects: &[crate::support::Shared<crate::state::Object>]) {
        let mut next = self.pins.replace(None);
        while let Some(mut kept) = next {
            next = kept.older.take();
            if !objects.contains(&kept.pin.0) {
                kept.older = self.pins.replace(None);
                self.pins.replace(Some(kept));
            }
        }
    }

    /// Whether it keeps any library loaded.
    pub fn has_pins(&self) -> bool {
        !self.pins.is_empty()
    }

    /// Makes it fresh again, once its thread has ended.
    pub fn clear(&self) {
        self.error.replace(None);
        self.error.shown.replace(None);
        let mut next = self.pins.replace(None);
        while let Some(mut kept) = next {
            next = kept.older.take();
        }
    }
}
