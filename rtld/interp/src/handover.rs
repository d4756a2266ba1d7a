//! Starting a program that `underpin run` has taken from glibc's loader. See `cli/handover`.
//!
//! Until the program's first initialiser, a failure gives the process back, since glibc's loader
//! may manage what we cannot.

use alloc::string::ToString;
use alloc::vec::Vec;
use core::ffi::{CStr, c_char};
use core::ops::Range;
use core::{fmt, ptr, slice};

use spin::mutex::SpinMutex;
use underpin_rtld::Object;
use underpin_rtld::start::{Aux, LoadedProgram, Stack};

use crate::linux::{abi, call};

/// The entry of the auxiliary vector that points to a [`Handover`]. No kernel makes one.
const AT_UNDERPIN: Aux = Aux(0x7570_696e);

/// What we are told. `cli/handover/src/takeover/ours.rs` has the same definition.
#[repr(C)]
pub struct Handover {
    interpreter: *const c_char,
    unwinder: *const c_char,
    pub trace: bool,
    /// The address and size of the `_rtld_global_ro` that glibc's loader has filled in.
    facts: [usize; 2],
    decline: Decline,
}

type Decline = unsafe extern "C" fn(reason: *const u8, length: usize) -> !;

/// The way back to glibc's loader, while it is open.
static DECLINE: SpinMutex<Option<Decline>> = SpinMutex::new(None);
/// The libraries to unmap before taking it.
static MAPPED: SpinMutex<Vec<Range<usize>>> = SpinMutex::new(Vec::new());

impl Handover {
    /// The handover by which this process started, if there was one. It opens the way back.
    pub fn receive(stack: &Stack) -> Option<&'static Self> {
        let address = stack.auxiliary(AT_UNDERPIN)?;
        // SAFETY: only the handover library makes the entry, and it never frees the structure.
        let handover = unsafe { &*ptr::with_exposed_provenance::<Self>(address) };
        *DECLINE.lock() = Some(handover.decline);
        Some(handover)
    }

    /// Our own path: the program's `PT_INTERP` names glibc's loader.
    pub fn interpreter(&self) -> &'static CStr {
        // SAFETY: it is a string that is never freed.
        unsafe { CStr::from_ptr(self.interpreter) }
    }

    pub fn facts(&self) -> &'static [u8] {
        let [address, size] = self.facts;
        // SAFETY: glibc's loader stays mapped, and does not run again while we use this.
        unsafe { slice::from_raw_parts(ptr::with_exposed_provenance(address), size) }
    }

    pub fn unwinder(&self) -> &'static CStr {
        // SAFETY: it is a string that is never freed.
        unsafe { CStr::from_ptr(self.unwinder) }
    }
}

/// Runs a step that may fail while the libraries are mapped. A load that fails unmaps its own.
pub fn while_mapped<T>(program: &LoadedProgram, step: impl FnOnce() -> T) -> T {
    if DECLINE.lock().is_some() {
        let libraries = program.objects().skip(1).map(|library| library.range());
        let own_address = ptr::from_ref(&MAPPED).addr();
        *MAPPED.lock() = libraries.filter(|range| !range.contains(&own_address)).collect();
        yield_to_rival(program);
    }
    let result = step();
    MAPPED.lock().clear();
    result
}

/// Declines if a library would serve the program's throws ahead of our unwinder, as `libunwind.so.8`
/// can. glibc's loader is then told to load ours first.
fn yield_to_rival(program: &LoadedProgram) {
    let is_unwinder = |object: &&Object| object.definition(b"_Unwind_RaiseException").is_some();
    let Some(first) = program.objects().skip(1).find(is_unwinder) else { return };
    // SAFETY: nothing writes the notes.
    if !unsafe { first.image() }.notes().flatten().any(|note| note.owner == b"Underpin") {
        decline(format_args!("ours must be loaded before {first}"));
    }
}

/// Closes the way back, because the program is about to run.
pub fn commit() {
    *DECLINE.lock() = None;
}

/// Gives the process back to glibc's loader, if that is still possible.
#[cold]
pub fn decline(reason: fmt::Arguments<'_>) {
    let Some(decline) = DECLINE.lock().take() else { return };
    let reason = reason.to_string();
    crate::glibc::rseq::withdraw();
    // SAFETY: nothing here runs again, and no initialiser has run.
    unsafe {
        for range in MAPPED.lock().iter() {
            let _ = call(abi::__NR_munmap, [range.start, range.len()]);
        }
        decline(reason.as_ptr(), reason.len())
    }
}
