//! Executable stacks, on which GCC builds trampolines for nested functions.

use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use super::stub::{self, Demand};
use crate::error::ErrorKind;
use crate::glibc::{STACKS_DENIED, STACKS_FORBIDDEN};
use crate::state::Object;

static ARE_EXECUTABLE: AtomicBool = AtomicBool::new(false);

/// Has glibc make every stack executable, if `object` needs that. From 2.41 it refuses, unless the
/// program or a tunable asked for them at start-up. The caller holds the load lock.
pub(super) fn provide_for(object: &Object) -> Result<(), ErrorKind> {
    if object.elf().needs_executable_stack() && !ARE_EXECUTABLE.load(Relaxed) {
        // glibc's message names the stub, and has no cure.
        let reworded = |cause| match cause {
            ErrorKind::Host(text) if text.as_bytes().ends_with(b"Invalid argument") => {
                ErrorKind::Refused(STACKS_FORBIDDEN)
            }
            ErrorKind::Host(text) if text.as_bytes().ends_with(b"Permission denied") => {
                ErrorKind::Refused(STACKS_DENIED)
            }
            cause => cause,
        };
        stub::load(Demand { size: 0, align: 1, executable_stacks: true }).map_err(reworded)?;
        ARE_EXECUTABLE.store(true, Relaxed);
    }
    Ok(())
}
