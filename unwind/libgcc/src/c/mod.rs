//! The C interface, served by one unwinder.

#[cfg(feature = "counting")]
mod counter;
mod diagnose;
// Other architectures have only the static library, which needs neither of these.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
mod helpers;
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
mod libunwind;
mod runtime;

use underpin_unwind::tables::{DlFindObject, DlIteratePhdr, Libunwind, Registry};
use underpin_unwind::{Error, Unwinder, export_registry, export_unwinder};

use runtime::{Malloc, complain};

#[cfg(feature = "counting")]
use counter::Counter as LastResort;
#[cfg(not(feature = "counting"))]
use underpin_unwind::tables::Libunwind as LastResort;

static UNWINDER: Unwinder<(DlFindObject, (Registry<Malloc>, LastResort))> =
    Unwinder::new((DlFindObject, (Registry::new(Malloc), LastResort)));

export_unwinder!(UNWINDER, on_failure = |error| complain(format_args!("cannot unwind: {error}")));
export_registry!(
    *registry(),
    on_failure = cannot_register,
    as_llvm = Libunwind::is_loaded,
    is_found = is_a_modules_own
);

// An empty note by which `underpin check` knows a file that holds this unwinder, even a stripped one.
core::arch::global_asm!(
    ".pushsection .note.underpin, \"aR\", %note",
    ".balign 4",
    ".long 9, 0, 1",
    ".asciz \"Underpin\"",
    ".balign 4",
    ".popsection",
);

fn registry() -> &'static Registry<Malloc> {
    &UNWINDER.tables().1.0
}

/// On Alpine, every program and library registers its own `.eh_frame` as it starts. Indexing that of
/// libstdc++ again would cost each process milliseconds.
///
/// # Safety
///
/// `section` is well formed.
unsafe fn is_a_modules_own(section: usize) -> bool {
    // SAFETY: by the contract.
    cfg!(target_env = "musl") && unsafe { DlIteratePhdr::__has_section(section) }
}

fn cannot_register(error: &Error) {
    complain(format_args!("cannot register frames: {error}"));
}

/// Served the exceptions of GCC 2, which never ran on aarch64; libgcc exports it there by default.
/// Null says that the address has no FDE.
#[cfg(target_arch = "aarch64")]
#[unsafe(no_mangle)]
extern "C" fn __frame_state_for(_pc: usize, _state: usize) -> usize {
    0
}
