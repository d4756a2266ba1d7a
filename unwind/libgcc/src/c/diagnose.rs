//! Tells a C program why its stack cannot be unwound. `underpin_unwind.h` documents the interface.

use core::ffi::{c_char, c_int};
use core::ops::ControlFlow;

use underpin_unwind::ErrorKind;

use super::UNWINDER;
use super::runtime::{Line, copy_text};

/// # Safety
///
/// `address` is null or writable, and `message` is null or has room for `size` bytes.
#[unsafe(no_mangle)]
unsafe extern "C" fn underpin_unwind_diagnose(
    address: *mut usize,
    message: *mut c_char,
    size: usize,
) -> c_int {
    let error = UNWINDER.trace(|_| ControlFlow::Continue(())).err();
    let line = match error {
        Some(error) => Line::new(format_args!("{error}")),
        None => Line::new(format_args!("")),
    };
    // SAFETY: the caller vouches for both pointers.
    unsafe {
        if !address.is_null() {
            address.write(error.map_or(0, |error| error.address() as usize));
        }
        copy_text(line.as_bytes(), message, size);
    }
    error.map_or(0, |error| match error.kind() {
        ErrorKind::NoModule => 1,
        ErrorKind::NoTables | ErrorKind::NoFde => 2,
        ErrorKind::BadRule | ErrorKind::BadExpression => 4,
        ErrorKind::NoProgress => 5,
        _ => 3,
    })
}
