//! `libcxxabi.so`: the unwinder, and the C++ runtime on top of it.

#![no_std]

mod system;
mod tables;

use abi::print_line;
use underpin_unwind::{Unwinder, export_unwinder};

/// It remembers how to unwind from 256 places, in 16 KiB.
static UNWINDER: Unwinder<tables::Loaded, 256> = Unwinder::new(tables::Loaded);

export_unwinder!(UNWINDER, on_failure = |error| print_line(format_args!("cannot unwind: {error}")));
underpin_cxxabi::export_cxxabi!(system::Libc);

#[panic_handler]
fn panic(info: &core::panic::PanicInfo<'_>) -> ! {
    print_line(format_args!("{}", info.message()));
    abi::exit(134)
}

/// The precompiled `core` names this, but a panic here never unwinds.
#[unsafe(no_mangle)]
extern "C" fn rust_eh_personality() {}
