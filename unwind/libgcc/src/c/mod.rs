//! The C interface, served by one unwinder.

mod diagnose;
mod runtime;

use underpin_unwind::tables::{DlFindObject, Registry};
use underpin_unwind::{Unwinder, export_registry, export_unwinder};

use runtime::{Malloc, complain};

static UNWINDER: Unwinder<(DlFindObject, Registry<Malloc>)> =
    Unwinder::new((DlFindObject, Registry::new(Malloc)));

export_unwinder!(UNWINDER, on_failure = |error| complain(format_args!("cannot unwind: {error}")));
export_registry!(
    UNWINDER.tables().1,
    on_failure = |error| complain(format_args!("cannot register frames: {error}"))
);

/// Served the exceptions of GCC 2, which never ran on aarch64; libgcc exports it there by default.
/// Null says that the address has no FDE.
#[cfg(target_arch = "aarch64")]
#[unsafe(no_mangle)]
extern "C" fn __frame_state_for(_pc: usize, _state: usize) -> usize {
    0
}
