//! Serving `dl*` for a libc that ignores [the hook](super::dl) while its loader is active. 2.34 and
//! 2.35 did so until their bug 29078 was fixed.
//!
//! Leaving the loader inactive would switch off libc's check for forged streams. So we take the place
//! of the public functions, and of the four in `_rtld_global_ro` that libc's own loads go through.

use core::ffi::{c_char, c_int, c_void};
use core::ptr;

use underpin_tls::thread_pointer;

use super::dl::{close, dlclose, open, versioned_symbol};
use super::layout::Descriptor;

/// What to use for the public function `name`.
pub fn substitute(name: &[u8]) -> Option<usize> {
    match name {
        b"dlclose" => Some((dlclose as *const ()).expose_provenance()),
        _ => underpin_rtld::dl::symbol(name),
    }
}

/// `_dl_lookup_symbol_x`, `_dl_open`, `_dl_close` and `_dl_catch_error`, in the order of their fields.
/// Each of ours ignores the arguments after those that it declares.
pub fn functions() -> [*const (); 4] {
    [look_up as *const (), open as *const (), close as *const (), catch_error as *const ()]
}

/// libc adds the first word of the link map that this returns to the value of `symbol`. We give it a
/// word of this thread's with the whole address, and a symbol whose value is 0.
///
/// # Safety
///
/// Only libc calls it. A version starts with its name.
unsafe extern "C" fn look_up(
    name: *const c_char,
    handle: *mut c_void,
    symbol: &mut *const [u64; 3],
    _scope: usize,
    version: Option<&*const c_char>,
) -> *const *mut c_void {
    *symbol = &[0; 3];
    // SAFETY: by the contract. The word is in the descriptor's padding, and has no other use.
    unsafe {
        let found = thread_pointer().add(Descriptor::FOUND_ADDRESS).cast::<*mut c_void>();
        found.write(versioned_symbol(handle, name, version.copied().unwrap_or(ptr::null())));
        found
    }
}

/// Ours report a failure by a null result, which libc passes on, so there is nothing to catch.
///
/// # Safety
///
/// Only libc calls it.
unsafe extern "C" fn catch_error(
    _file: usize,
    message: &mut *const c_char,
    _is_allocated: usize,
    operate: unsafe extern "C" fn(*mut c_void),
    arguments: *mut c_void,
) -> c_int {
    *message = ptr::null();
    // SAFETY: libc vouches for its own function.
    unsafe { operate(arguments) };
    0
}
