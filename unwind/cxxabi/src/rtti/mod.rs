//! Run-time type information (Itanium C++ ABI, 2.9). Compilers emit the objects, and the runtime has
//! their classes. The virtual functions are those of libstdc++'s `<typeinfo>` and `<cxxabi.h>`.

/// The address point of the vtable that `export/classes.rs` defines for a mangled class name.
macro_rules! vtable {
    ($class:literal) => {{
        unsafe extern "C" {
            #[link_name = concat!("_ZTV", $class)]
            static VTABLE: [usize; 2];
        }
        (&raw const VTABLE).wrapping_add(1).cast::<()>()
    }};
}

/// The [`Type`] that it defines. This needs an `unsafe` block, whose contract is met in any program
/// that has invoked `export_cxxabi!`.
macro_rules! type_info {
    ($class:literal) => {{
        unsafe extern "C" {
            #[link_name = concat!("_ZTI", $class)]
            static TYPE_INFO: [usize; 2];
        }
        $crate::rtti::Type::at(core::ptr::NonNull::new_unchecked(
            (&raw const TYPE_INFO).cast_mut().cast(),
        ))
    }};
}

mod bases;
pub mod cast;
mod demangle;
pub mod matching;
mod name;
mod search;

use core::ffi::{CStr, c_uint};
use core::ptr::NonNull;

pub(crate) use demangle::Demangled;

/// A pointer to a `std::type_info` that stays loaded. `==` says whether two are the same type.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Type(NonNull<TypeInfo>);

#[repr(C)]
struct TypeInfo {
    vtable: *const Vtable,
    name: *const u8,
}

/// A program may override these, as `std::ios_base::failure` and some tracers do.
#[repr(C)]
struct Vtable {
    destructors: [usize; 2],
    is_pointer: unsafe extern "C" fn(Type) -> bool,
    is_function: unsafe extern "C" fn(Type) -> bool,
    do_catch: unsafe extern "C" fn(Type, Type, *mut *mut u8, c_uint) -> bool,
    do_upcast: unsafe extern "C" fn(Type, Type, *mut *mut u8) -> bool,
}

impl Type {
    /// # Safety
    ///
    /// A `type_info` is there for as long as the result is used.
    #[inline(always)]
    pub(crate) unsafe fn at(address: NonNull<u8>) -> Self {
        Self(address.cast())
    }

    #[inline(always)]
    pub(crate) fn address(self) -> NonNull<u8> {
        self.0.cast()
    }

    /// Whether both are one object. A type may have a `type_info` in each library.
    #[inline(always)]
    fn is(self, other: Self) -> bool {
        self.0 == other.0
    }

    #[inline(always)]
    fn vtable(self) -> *const Vtable {
        // SAFETY: the `type_info` is loaded.
        unsafe { self.0.as_ref().vtable }
    }

    /// The mangled name. GCC puts `*` before that of a type which is private to one file.
    #[inline(always)]
    fn raw_name(self) -> *const u8 {
        // SAFETY: as above.
        unsafe { self.0.as_ref().name }
    }

    /// The mangled name, as `type_info::name` gives it.
    pub(crate) fn name(&self) -> &[u8] {
        // SAFETY: the name is a C string, loaded with its `type_info`.
        let name = unsafe { CStr::from_ptr(self.raw_name().cast()) }.to_bytes();
        name.strip_prefix(b"*").unwrap_or(name)
    }

    /// What the class of this `type_info` adds to the vtable pointer and the name.
    #[inline(always)]
    fn extension<T>(self) -> *const T {
        self.0.as_ptr().wrapping_add(1).cast()
    }
}

impl PartialEq for Type {
    #[inline(always)]
    fn eq(&self, other: &Self) -> bool {
        // SAFETY: both names are C strings.
        self.is(*other) || unsafe { name::are_one_type(self.raw_name(), other.raw_name()) }
    }
}
