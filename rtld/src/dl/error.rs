//! `dlerror`.

use alloc::vec::Vec;
use core::ffi::c_char;
use core::fmt::{self, Write};
use core::ptr;
use core::sync::atomic::Ordering::Relaxed;

use super::loader;
use crate::error::Error;
use crate::state::UNREAD_ERRORS;
use crate::support::{TryVec, try_box};

/// Leaves a failure for [`dlerror`]. A success clears an earlier one, as it does in glibc.
#[inline]
pub fn report<T>(outcome: Result<T, Error>) -> Option<T> {
    match outcome {
        Ok(value) => {
            if UNREAD_ERRORS.load(Relaxed) != 0 {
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
    if UNREAD_ERRORS.load(Relaxed) != 0 {
        loader().embedder.with_error_slot(&mut |slot| {
            if let Some(error) = slot.replace(None) {
                let mut shown = slot.shown.replace(None).or_else(|| try_box(Vec::new()).ok());
                let written = shown.as_mut().and_then(|shown| {
                    shown.clear();
                    match cfg!(feature = "linux") {
                        true => loader().embedder.describe(&error, &mut Appender(shown)).ok()?,
                        false => write!(Appender(shown), "{error}").ok()?,
                    }
                    Appender(shown).write_str("\0").ok().map(|()| shown.as_ptr().cast())
                });
                text = written.unwrap_or(c"out of memory".as_ptr());
                slot.shown.replace(shown);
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
