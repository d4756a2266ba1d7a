//! An `ld.so` for x86-64 Linux that starts programs as musl's own loader does.

#![no_std]

extern crate alloc;

use core::ffi::{CStr, c_char, c_int, c_void};
use core::mem::MaybeUninit;
use core::ops::ControlFlow::{Break, Continue};
use core::ptr;

use underpin_elf::Elf;
use underpin_rtld::port::dl::{self, Constants};
use underpin_rtld::port::start::{self, Aux, Hooks, Image, MappedProgram, Request, Stack};
use underpin_rtld::port::{Linux, Platform};

static LINUX: Linux = Linux::INTERPRETER;

/// The room for musl's record of a thread. `libc/glue.c` checks that it is enough.
const THREAD_BLOCK: usize = 256;

/// `build` sets this to the folder that has `libc.so`.
const LIBRARIES: &str = env!("MUSL_LIBRARIES");

const AT_SECURE: Aux = Aux(23);
const AT_SYSINFO_EHDR: Aux = Aux(33);

underpin_rtld::interpreter!(LINUX, thread_block = THREAD_BLOCK, hooks = Musl, dl = Constants::MUSL);

struct Musl;

// SAFETY: the hooks only read the stack, and `interpreter!` copies the one string that is kept.
unsafe impl Hooks for Musl {
    unsafe fn begin(&self, stack: &mut Stack) -> Request {
        let mut request = Request::new();
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let origin = LINUX.program_directory(&mut buffer).unwrap_or_default();
        request.origin = Some(origin.to_vec().leak());
        request.bind_now = true;
        request.search.library_path = variable(stack, b"LD_LIBRARY_PATH=");
        request.search.system_directories = &[LIBRARIES];
        request.search.untrusted = is_privileged(stack);
        request
    }

    unsafe fn add_libraries(&self, program: &mut MappedProgram, stack: &Stack) {
        let names = variable(stack, b"LD_PRELOAD=").split(|byte| b" :".contains(byte));
        for name in names.filter(|name| !name.is_empty()) {
            // As under musl's loader, the program starts without one that is missing.
            let _ = program.preload(name);
        }
        // A signal can interrupt the kernel's own library, and an unwinder must then find it.
        if let Some(vdso) = vdso(stack) {
            // SAFETY: the kernel has mapped it, ready to run.
            if let Err(error) = unsafe { program.add_ready(vdso) } {
                LINUX.abort(format_args!("{error}"));
            }
        }
    }

    fn libc_starts_first(&self) -> bool {
        true
    }
}

fn is_privileged(stack: &Stack) -> bool {
    stack.auxiliary(AT_SECURE).is_some_and(|value| value != 0)
}

/// The value of a variable, unless the program has privileges that whoever set it lacks.
fn variable(stack: &Stack, name: &[u8]) -> &'static [u8] {
    stack.variables(name).next().filter(|_| !is_privileged(stack)).map_or(b"", |(_, value)| value)
}

fn vdso(stack: &Stack) -> Option<Image<'static>> {
    let header = stack.auxiliary(AT_SYSINFO_EHDR).filter(|&header| header != 0)?;
    // SAFETY: the kernel has mapped it whole and for good.
    let elf = unsafe { Elf::from_mapped_header(ptr::with_exposed_provenance(header)) }.ok()?;
    Some(Image::new(b"linux-vdso.so.1", elf.bias()?, elf.segments()))
}

/// Whether another object defines `name` before the one that holds `libc` does. `dlsym` cannot tell,
/// because it also finds the stub of a program that merely takes a function's address.
///
/// # Safety
///
/// `name` is a C string.
#[unsafe(no_mangle)]
unsafe extern "C" fn musl_is_replaced(name: *const c_char, libc: usize) -> bool {
    // SAFETY: by the contract.
    let name = unsafe { CStr::from_ptr(name) }.to_bytes();
    let loader = start::process().expect("the program has started").loader();
    let first = loader.for_each_object(|object| match object.definition(name) {
        Some(_) => Break(!object.range().contains(&libc)),
        None => Continue(()),
    });
    first == Some(true)
}

/// What the glue's `dlopen` calls.
///
/// # Safety
///
/// As for `dlopen`.
#[unsafe(no_mangle)]
unsafe extern "C" fn musl_open(
    name: *const c_char,
    flags: c_int,
    caller: *const c_void,
) -> *mut c_void {
    // SAFETY: the contract is the same.
    unsafe { dl::dlopen_from(name, Constants::MUSL.flags(flags), caller) }
}
