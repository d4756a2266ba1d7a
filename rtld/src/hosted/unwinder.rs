//! Tells Underpin's unwinder, if the host has it, of each of our objects. [`imports`](super::imports)
//! serves any other.

use core::arch::global_asm;
use core::ffi::c_int;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{Acquire, Release};
use core::{mem, ptr};

use crate::error::ErrorKind;
use crate::state::Object;
use crate::support::Shared;

type Register = unsafe extern "C" fn(start: usize, end: usize, eh_frame_hdr: usize) -> c_int;
type Deregister = unsafe extern "C" fn(start: usize);

/// The addresses of the two functions by which Underpin's unwinder is told, or 0.
static UNDERPINS: [AtomicUsize; 2] = [const { AtomicUsize::new(0) }; 2];

// Weak references also make the linker export the functions from a program that links them statically.
global_asm!(
    ".weak underpin_unwind_register_module, underpin_unwind_deregister_module",
    ".pushsection .data.rel.ro.underpin_unwinder, \"aw\"",
    ".balign 8",
    ".globl {table}",
    ".hidden {table}",
    "{table}: .8byte underpin_unwind_register_module, underpin_unwind_deregister_module",
    ".popsection",
    table = sym LINKED,
);

unsafe extern "C" {
    #[link_name = concat!("underpin_rtld_unwinder_", env!("CARGO_PKG_VERSION_MAJOR"), "_", env!("CARGO_PKG_VERSION_MINOR"))]
    safe static LINKED: [usize; 2];
}

pub(super) fn find_host(startup: &[Shared<Object>]) {
    let definition =
        |name: &[u8]| startup.iter().find_map(|object| object.definition(name)).unwrap_or(0);
    let names: [&[u8]; 2] =
        [b"underpin_unwind_register_module", b"underpin_unwind_deregister_module"];
    for ((function, linked), name) in UNDERPINS.iter().zip(LINKED).zip(names) {
        function.store(if linked != 0 { linked } else { definition(name) }, Release);
    }
}

/// An address in Underpin's unwinder, or 0.
pub(super) fn underpins_address() -> usize {
    UNDERPINS[0].load(Acquire)
}

fn underpins() -> Option<(Register, Deregister)> {
    let [register, deregister] = UNDERPINS
        .each_ref()
        .map(|function| ptr::with_exposed_provenance::<()>(function.load(Acquire)));
    // SAFETY: each address is 0 or that of such a function.
    unsafe {
        mem::transmute::<*const (), Option<Register>>(register)
            .zip(mem::transmute::<*const (), Option<Deregister>>(deregister))
    }
}

pub(super) fn add(object: &Object) -> Result<(), ErrorKind> {
    let (Some((register, _)), Some(tables)) = (underpins(), object.eh_frame_hdr()) else {
        return Ok(());
    };
    // SAFETY: the object stays mapped until `remove`.
    match unsafe { register(object.range().start, object.range().end, tables) } {
        0 => Ok(()),
        _ => Err(ErrorKind::Refused("the unwinder could not register it")),
    }
}

pub(super) fn remove(object: &Object) {
    if let (Some((_, deregister)), Some(_)) = (underpins(), object.eh_frame_hdr()) {
        // SAFETY: `add` registered it, and none of its code is running.
        unsafe { deregister(object.range().start) };
    }
}
