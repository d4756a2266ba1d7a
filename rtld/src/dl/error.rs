//! `dlerror`.

use alloc::vec::Vec;
use core::ffi::c_char;
use core::fmt::{self, Write};
use core::ptr;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use spin::mutex::SpinMutex;

use super::loader;
use crate::error::Error;
use crate::support::fallible::TryVec;

/// How many slots have an error that has not been read. While none has, success touches no slot.
static UNREAD: AtomicUsize = AtomicUsize::new(0);

/// One thread's `dlerror` state. Drop it when the thread exits.
#[derive(Debug, Default)]
pub struct ErrorSlot(SpinMutex<Contents>);

#[derive(Debug, Default)]
struct Contents {
    unread: Option<Error>,
    /// The text that `dlerror` last returned.
    shown: Vec<u8>,
}

impl ErrorSlot {
    /// A slot with no error.
    pub const fn new() -> Self {
        Self(SpinMutex::new(Contents { unread: None, shown: Vec::new() }))
    }

    pub(crate) fn replace(&self, error: Option<Error>) -> Option<Error> {
        let is_new = error.is_some();
        let old = core::mem::replace(&mut self.0.lock().unread, error);
        match (old.is_some(), is_new) {
            (false, true) => UNREAD.fetch_add(1, Relaxed),
            (true, false) => UNREAD.fetch_sub(1, Relaxed),
            _ => 0,
        };
        old
    }
}

impl Drop for ErrorSlot {
    fn drop(&mut self) {
        self.replace(None);
    }
}

/// Leaves a failure for [`dlerror`]. A success clears an earlier one, as it does in glibc.
#[inline]
pub fn report<T>(outcome: Result<T, Error>) -> Option<T> {
    match outcome {
        Ok(value) => {
            if UNREAD.load(Relaxed) != 0 {
                store(None);
            }
            Some(value)
        }
        Err(error) => {
            store(Some(error));
            None
        }
    }
}

#[cold]
fn store(mut error: Option<Error>) {
    loader().embedder.with_error_slot(&mut |slot| drop(slot.replace(error.take())));
}

/// The last failure on this thread, once, or else null. The text lasts until the next call.
pub extern "C" fn dlerror() -> *mut c_char {
    let mut text = ptr::null();
    if UNREAD.load(Relaxed) != 0 {
        loader().embedder.with_error_slot(&mut |slot| {
            if let Some(error) = slot.replace(None) {
                let shown = &mut slot.0.lock().shown;
                shown.clear();
                let written = write!(Appender(shown), "{error}\0");
                text =
                    if written.is_ok() { shown.as_ptr().cast() } else { c"out of memory".as_ptr() };
            }
        });
    }
    text.cast_mut()
}

struct Appender<'a>(&'a mut Vec<u8>);

impl Write for Appender<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.try_extend(text.as_bytes()).map_err(|_| fmt::Error)
    }
}
