//! What a static program links in place of `ld.so` and `libcxxabi.so`.

#![no_std]

use abi::print_line;
use underpin_unwind::{Unwinder, export_unwinder, tables::StaticImage};

underpin_rtld::static_runtime!(platform::OS, thread_block = platform::THREAD_BLOCK);

/// The smallest unwinder: one that remembers nothing.
static UNWINDER: Unwinder<StaticImage, 0> = Unwinder::new(StaticImage);

export_unwinder!(UNWINDER, on_failure = |error| print_line(format_args!("cannot unwind: {error}")));
underpin_cxxabi::export_cxxabi!(libc, report = print_line);
