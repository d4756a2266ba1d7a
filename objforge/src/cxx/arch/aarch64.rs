//! aarch64: the hidden pointer for a result travels in `x8`, which Rust cannot name in a signature.
//! Two stubs move it to and from the front of the arguments. They make no frame, so exceptions pass,
//! and they rely on `x7` being free.

use crate::cxx::each;
use core::alloc::Layout;
use core::arch::naked_asm;

/// Stops the build unless these `arguments` leave `x7` free.
pub const fn fits_hidden_pointer(arguments: &[Layout]) {
    let (mut words, mut is_paired) = (0, false);
    each!(index, argument in arguments => {
        words += argument.size().div_ceil(8);
        is_paired |= argument.align() > 8;
    });
    assert!(
        words <= 6 && !is_paired,
        "on aarch64, a method with an `Out` takes six words of other arguments at most"
    );
}

/// Has `call` run `function` as `function(hidden, this, arguments...)`.
#[inline(always)]
pub fn call_with_hidden_pointer(
    place: *mut u8,
    function: *const (),
    call: impl FnOnce(*mut u8, *const ()),
) {
    let mut pair = [place.cast_const().cast(), function];
    call(pair.as_mut_ptr().cast(), first_argument_to_x8 as *const ());
}

/// `x0` points to the hidden pointer and the function, and `x1` to `x7` hold the real arguments.
#[unsafe(naked)]
unsafe extern "C" fn first_argument_to_x8() {
    naked_asm!(
        "hint #34", // A landing pad, where branch targets are enforced.
        "ldp x8, x16, [x0]",
        "mov x0, x1; mov x1, x2; mov x2, x3; mov x3, x4; mov x4, x5; mov x5, x6; mov x6, x7",
        "br x16",
    )
}

/// Defines `$entry`, by which C++ calls `$shim(hidden, this, arguments...)`.
#[doc(hidden)]
#[macro_export]
macro_rules! __cxx_hidden_pointer_entry {
    ($entry:ident, $shim:ident, [$($generics:tt)*], [$($parameter:ident),*]) => {
        #[allow(non_snake_case)]
        #[unsafe(naked)]
        unsafe extern "C" fn $entry<$($generics)*>() {
            ::core::arch::naked_asm!(
                "hint #34",
                "mov x7, x6; mov x6, x5; mov x5, x4; mov x4, x3; mov x3, x2; mov x2, x1; mov x1, x0",
                "mov x0, x8",
                "b {shim}",
                shim = sym $shim::<$($parameter),*>,
            )
        }
    };
}
pub use __cxx_hidden_pointer_entry as hidden_pointer_entry;
