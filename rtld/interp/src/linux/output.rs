//! Messages, and the end of the process.

use core::fmt;

pub use underpin_tls::kernel::{Stream, exit, print, write_all};

/// Ends the process with the status by which shells know that a program could not be run, unless
/// glibc's loader can still have it back.
#[cold]
pub fn fail(message: fmt::Arguments<'_>) -> ! {
    crate::handover::decline(message);
    print(Stream::Error, message);
    exit(127)
}
