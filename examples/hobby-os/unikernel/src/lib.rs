//! One binary that has the loader inside it, with no `ld.so`, as a unikernel has or a kernel that loads
//! modules. It starts with no thread pointer and no heap, and runs `programs/module.cpp`.

#![no_std]

use core::ffi::{CStr, c_char, c_int};

use abi::print_line;
use platform::OS;
use underpin_rtld::port::libc_support::builtin::{self, Binary};
use underpin_rtld::port::libc_support::static_program;
use underpin_rtld::port::start::Heap;
use underpin_rtld::{Error, OpenOptions};
use underpin_unwind::tables::{StaticImage, UnderpinLocate};
use underpin_unwind::{Unwinder, export_unwinder};

#[global_allocator]
static HEAP: Heap = Heap::new(&OS);

underpin_rtld::runtime_support!(OS, beside_libc);

// These four are only for C++ exceptions.
static UNWINDER: Unwinder<(StaticImage, UnderpinLocate), 0> =
    Unwinder::new((StaticImage, UnderpinLocate));
export_unwinder!(UNWINDER, on_failure = |error| print_line(format_args!("cannot unwind: {error}")));
underpin_cxxabi::export_cxxabi!(libc, report = print_line);
underpin_rtld::builtin_loader!();

core::arch::global_asm!(".global _start", "_start: call {}", sym start);

extern "C" fn start() -> ! {
    let outcome = run().inspect_err(|error| print_line(format_args!("{error}")));
    abi::exit(u8::from(outcome.is_err()))
}

fn run() -> Result<(), Error> {
    // SAFETY: nothing has run before this, the module is trusted, and its function has that type.
    unsafe {
        let loader = builtin::set_up(&OS, Binary::new(Some(static_program::image()), exports))?;
        for _ in 0..2 {
            let module = loader.open(b"module.so", OpenOptions::new())?;
            let function: extern "C" fn() = core::mem::transmute(module.symbol(b"run", None)?);
            function();
        }
    }
    Ok(())
}

/// What modules may call.
fn exports(name: &[u8]) -> Option<usize> {
    // Only their addresses are taken, so the type does not matter.
    macro_rules! linked {
        ($($symbol:ident),*) => {$(
            if name == stringify!($symbol).as_bytes() {
                unsafe extern "C" {
                    fn $symbol();
                }
                return Some($symbol as *const () as usize);
            }
        )*};
    }
    linked!(__cxa_allocate_exception, __cxa_throw, __cxa_begin_catch, __cxa_end_catch);
    linked!(__gxx_personality_v0, _Unwind_Resume, _ZTIi);
    (name == b"report").then_some(report as *const () as usize)
}

/// # Safety
///
/// `text` is a C string.
unsafe extern "C" fn report(text: *const c_char, number: c_int) {
    // SAFETY: by the contract.
    let text = unsafe { CStr::from_ptr(text) }.to_str().unwrap_or("?");
    print_line(format_args!("{text} {number}"));
}
