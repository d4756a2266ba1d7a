//! `libcxxabi.so`: the unwinder, which remembers 256 places in 18 KiB, and the C++ runtime on top of it.

#![no_std]

use abi::print_line;
use underpin_unwind::{Unwinder, export_unwinder, tables::UnderpinLocate};

static UNWINDER: Unwinder<UnderpinLocate, 256> = Unwinder::new(UnderpinLocate);

export_unwinder!(UNWINDER, on_failure = |error| print_line(format_args!("cannot unwind: {error}")));
underpin_cxxabi::export_cxxabi!(libc, report = print_line);
underpin_platform::panic_handler!(platform::OS);
