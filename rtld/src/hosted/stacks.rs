//! Executable stacks, on which GCC builds trampolines for nested functions.

use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use super::stub::{self, Demand};
use crate::error::ErrorKind;
use crate::state::Object;

static ARE_EXECUTABLE: AtomicBool = AtomicBool::new(false);

/// Has glibc make every stack executable, if `object` needs that. From 2.41 it refuses, unless the
/// program or a tunable asked for them at start-up. The caller holds the load lock.
pub(super) fn provide_for(object: &Object) -> Result<(), ErrorKind> {
    if object.elf().needs_executable_stack() && !ARE_EXECUTABLE.load(Relaxed) {
        stub::load(Demand { size: 0, align: 1, executable_stacks: true }).map_err(|cause| {
            match cause {
                ErrorKind::Host(_) => ErrorKind::Refused(
                    "cannot enable executable stack as shared object requires; link it with \
                 -z noexecstack, or run with GLIBC_TUNABLES=glibc.rtld.execstack=2",
                ),
                cause => cause,
            }
        })?;
        ARE_EXECUTABLE.store(true, Relaxed);
    }
    Ok(())
}
