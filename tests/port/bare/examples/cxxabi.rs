//! `libcxxabi.so`, as the hobby OS has it.

#![no_std]
#![cfg(panic = "abort")]

use tests_port_bare::{OS, print_line};
use underpin_rtld::start::Heap;
use underpin_unwind::{Unwinder, export_unwinder, tables::UnderpinLocate};

static UNWINDER: Unwinder<UnderpinLocate, 256> = Unwinder::new(UnderpinLocate);

export_unwinder!(UNWINDER, on_failure = |error| print_line(format_args!("cannot unwind: {error}")));
underpin_cxxabi::export_cxxabi!(libc, report = print_line);

underpin_rtld::runtime_support!(OS, beside_libc);

#[global_allocator]
static UNUSED: Heap = Heap::new(&OS);
