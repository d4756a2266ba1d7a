//! What a static program links.

#![no_std]
#![cfg(panic = "abort")]

use tests_port_bare::{OS, THREAD_BLOCK, print_line};
use underpin_unwind::{Unwinder, export_unwinder, tables::StaticImage};

underpin_rtld::static_runtime!(OS, thread_block = THREAD_BLOCK);

static UNWINDER: Unwinder<StaticImage, 0> = Unwinder::new(StaticImage);

export_unwinder!(UNWINDER, on_failure = |error| print_line(format_args!("cannot unwind: {error}")));
underpin_cxxabi::export_cxxabi!(libc, report = print_line);
