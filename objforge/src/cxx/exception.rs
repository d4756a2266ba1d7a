//! C++ exceptions: throwing one from Rust, and letting them through.
//!
//! Under `panic = "abort"`, a call to a `"C-unwind"` function gets a landing pad that aborts. A
//! `"C"` call gets none, so there the unwinder steps over the Rust frames by their unwind tables.

use super::object::destructor;
use super::vtable::{Top, Word};
use super::{Class, Object};

/// The type of a pointer to a C++ function that may throw.
#[cfg(panic = "unwind")]
#[doc(hidden)]
#[macro_export]
macro_rules! __cxx_function {
    ($($signature:tt)*) => { unsafe extern "C-unwind" fn $($signature)* };
}

/// The type of a pointer to a C++ function that may throw.
#[cfg(not(panic = "unwind"))]
#[doc(hidden)]
#[macro_export]
macro_rules! __cxx_function {
    ($($signature:tt)*) => { unsafe extern "C" fn $($signature)* };
}
pub use __cxx_function as function;

unsafe extern "C" {
    fn __cxa_allocate_exception(size: usize) -> *mut u8;
}

#[cfg(panic = "unwind")]
unsafe extern "C-unwind" {
    fn __cxa_throw(exception: *mut u8, type_info: Word, destructor: Word) -> !;
    /// `operator new`.
    #[link_name = "_Znwm"]
    pub(super) safe fn allocate(size: usize) -> *mut u8;
}

#[cfg(not(panic = "unwind"))]
unsafe extern "C" {
    fn __cxa_throw(exception: *mut u8, type_info: Word, destructor: Word) -> !;
    /// `operator new`.
    #[link_name = "_Znwm"]
    pub(super) safe fn allocate(size: usize) -> *mut u8;
}

/// Throws `exception` as C++ would. A handler for any of its bases catches it, and the C++ runtime
/// drops it afterwards. With no handler, `std::terminate` is called.
///
/// # Safety
/// Every frame up to the handler may be left by an exception. Under `panic = "abort"` the Rust ones
/// run no destructors, so they must hold nothing that relies on one.
pub unsafe fn throw<T: Class + Send + Sync + 'static>(exception: T) -> ! {
    const { assert!(align_of::<Object<T>>() <= 16, "C++ aligns an exception to 16 bytes at most") };
    // SAFETY: the runtime returns room for the object or terminates, and then owns it.
    unsafe {
        let place = __cxa_allocate_exception(size_of::<Object<T>>());
        place.cast::<Object<T>>().write(Object::new(exception));
        __cxa_throw(place, T::TYPE_INFO, destructor::<T, Top>())
    }
}
