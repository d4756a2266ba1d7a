//! Chooses how to bring our unwinder in. A process must only ever use one, since frames that are
//! registered with one are unknown to another.

mod module;
mod redirect;
mod usual;

use core::ffi::{CStr, c_char};
use core::mem;

use self::module::Module;

const LIBGCC: &[u8] = b"libgcc_s.so.1";

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: unsafe extern "C" fn() = construct;

/// # Safety
///
/// glibc calls it, holding the lock that keeps other threads from loading or unloading a library.
unsafe extern "C" fn construct() {
    // SAFETY: by the contract. `dlerror` clears any message of ours for the next caller.
    unsafe {
        start();
        libc::dlerror();
    }
}

/// The result only says how far it got. If it stops, Python is left as it was.
///
/// # Safety
///
/// No library is unloaded meanwhile.
unsafe fn start() -> Option<()> {
    // SAFETY: by the contract. The only libraries that are opened are our libgcc and Python's.
    unsafe {
        let own = Module::find(|it| it.holds(construct as *const () as usize))?.path.to_bytes();
        let ours = Path::join(&own[..own.iter().rposition(|&byte| byte == b'/')?])?;
        // Our interpreter loads the unwinder when it is asked for.
        let is_settled = |it: &Module| {
            it.is_named(b"ld-underpin.so") || it.is_unwinder() && !it.is_named(LIBGCC)
        };
        if Module::find(is_settled).is_some() {
            return None;
        }
        if let Some(loaded) = Module::find(|it| it.is_named(LIBGCC)) {
            return redirect::is_unused(&loaded).then(|| redirect::to(ours.as_c_str(), &loaded))?;
        }
        match usual::newer_than(ours.as_c_str()) {
            // A module that is imported later may need one of its helpers.
            Some(newer) => redirect::to(ours.as_c_str(), &Module::open(newer.as_c_str())?.1),
            // glibc gives a library that asks for this name the one that is loaded already.
            None => Module::open(ours.as_c_str()).map(drop),
        }
    }
}

/// The path of a `libgcc_s.so.1`.
struct Path([u8; libc::PATH_MAX as usize]);

impl Path {
    fn join(folder: &[u8]) -> Option<Self> {
        let mut path = Self([0; _]);
        let mut room = &mut path.0[..];
        for part in [folder, b"/", LIBGCC, b"\0"] {
            let (head, rest) = mem::take(&mut room).split_at_mut_checked(part.len())?;
            head.copy_from_slice(part);
            room = rest;
        }
        Some(path)
    }

    fn as_c_str(&self) -> &CStr {
        CStr::from_bytes_until_nul(&self.0).unwrap_or_default()
    }
}

/// A string of glibc's, where null stands for an empty one.
///
/// # Safety
///
/// It outlives the result.
unsafe fn string<'a>(pointer: *const c_char) -> &'a CStr {
    // SAFETY: by the contract.
    if pointer.is_null() { c"" } else { unsafe { CStr::from_ptr(pointer) } }
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    // SAFETY: it only ends the process.
    unsafe { libc::abort() }
}

#[unsafe(no_mangle)]
extern "C" fn rust_eh_personality() {}
