//! The types that mean the same in a Rust signature as in a C++ one.

use super::Ref;
use core::pin::Pin;
use core::ptr::NonNull;

/// A type that a virtual function can take or return.
///
/// Numbers, `bool`, thin pointers and references, [`Ref`] and `Option<unsafe extern "C-unwind" fn>`
/// have it. Implement it for a `#[repr(C)]` struct or enum.
///
/// # Safety
/// It is passed as C passes it, and the C++ type that it stands for has a trivial copy constructor
/// and destructor. Any other C++ type, however small, is taken by address and returned through an
/// [`Out`](super::Out).
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be passed to or from C++ by value",
    note = "return a class through `cxx::Out`; for a plain C struct, implement `cxx::Pass`"
)]
pub unsafe trait Pass {
    /// The letters with which the mangled C++ type can start, if it is not a class or an enum.
    #[doc(hidden)]
    const MANGLINGS: &'static str = "";
}

/// A type that can be a data member of an interface.
///
/// # Safety
/// Zero bytes are a value of it, it is laid out as in C, and its alignment is 8 at most. It may
/// move to another thread, as it does when its [`Object`](super::Object) is sent there.
pub unsafe trait Member: Copy + 'static {}

macro_rules! scalars {
    ($($scalar:ty: $manglings:literal,)*) => {$(
        // SAFETY: C has the same type.
        unsafe impl Pass for $scalar {
            const MANGLINGS: &'static str = $manglings;
        }
        // SAFETY: as above, and zero is one.
        unsafe impl Member for $scalar {}
    )*};
}

scalars! {
    bool: "b", f32: "f", f64: "d",
    i8: "ac", i16: "s", i32: "iw", i64: "lx", isize: "lx",
    u8: "hcD", u16: "tD", u32: "jwD", u64: "my", usize: "my",
}

macro_rules! pointers {
    ($(<$parameter:ident $(: ?$sized:ident)?> $pointer:ty,)*) => {$(
        // SAFETY: one thin pointer, which is also how C++ passes a reference.
        unsafe impl<$parameter $(: ?$sized)?> Pass for $pointer {
            const MANGLINGS: &'static str = "PROD";
        }
    )*};
}

pointers! {
    <T> *const T, <T> *mut T, <T> NonNull<T>, <T> Option<NonNull<T>>,
    <T> &T, <T> &mut T, <T> Option<&T>, <T> Option<&mut T>, <T> Pin<&mut T>,
    <I: ?Sized> Ref<'_, I>, <I: ?Sized> Option<Ref<'_, I>>,
}

macro_rules! functions {
    ($($first:ident $($rest:ident)*)?) => {
        // SAFETY: it is a C function pointer, with null for `None`.
        unsafe impl<R, $($first, $($rest),*)?> Pass
            for Option<unsafe extern "C-unwind" fn($($first, $($rest),*)?) -> R>
        {
            const MANGLINGS: &'static str = "PR";
        }
        $(functions!($($rest)*);)?
    };
}

functions!(A B C D E F G H I J K L);

// SAFETY: `void`, as a result.
unsafe impl Pass for () {}
// SAFETY: null is a pointer.
unsafe impl<T: 'static> Member for *const T {}
// SAFETY: as above.
unsafe impl<T: 'static> Member for *mut T {}
// SAFETY: C lays out arrays alike.
unsafe impl<T: Member, const N: usize> Member for [T; N] {}
