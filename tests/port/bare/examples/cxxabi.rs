//! `libcxxabi.so`, with the hobby OS's own way to find tables.

#![no_std]
#![cfg(panic = "abort")]

#[path = "../../../../examples/hobby-os/glue/cxxabi/src/system.rs"]
mod system;
#[path = "../../../../examples/hobby-os/glue/cxxabi/src/tables.rs"]
mod tables;

use tests_port_bare::{OS, print_line};
use underpin_rtld::start::Heap;
use underpin_unwind::{Unwinder, export_unwinder};

static UNWINDER: Unwinder<tables::Loaded, 256> = Unwinder::new(tables::Loaded);

export_unwinder!(UNWINDER, on_failure = |error| print_line(format_args!("cannot unwind: {error}")));
underpin_cxxabi::export_cxxabi!(system::Libc);

underpin_rtld::runtime_support!(OS, beside_libc);

#[global_allocator]
static UNUSED: Heap = Heap::new(&OS);
