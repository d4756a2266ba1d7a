//! x86-64: the hidden pointer for a result is simply the first argument, before `this`.

/// Any arguments can follow it.
pub const fn fits_hidden_pointer(_: &[core::alloc::Layout]) {}

/// Has `call` run `function` as `function(hidden, this, arguments...)`.
#[inline(always)]
pub fn call_with_hidden_pointer(
    place: *mut u8,
    function: *const (),
    call: impl FnOnce(*mut u8, *const ()),
) {
    call(place, function);
}

/// Defines `$entry`, by which C++ calls `$shim(hidden, this, arguments...)`.
#[doc(hidden)]
#[macro_export]
macro_rules! __cxx_hidden_pointer_entry {
    ($entry:ident, $shim:ident, $generics:tt, $parameters:tt) => {
        use $shim as $entry;
    };
}
pub use __cxx_hidden_pointer_entry as hidden_pointer_entry;
