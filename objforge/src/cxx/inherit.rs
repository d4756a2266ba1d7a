//! Calls from a class defined in Rust to the code of its C++ bases.

use super::declaration::Declaration;
use super::entry::Function;
use super::vtable::Word;
use super::{Class, Interface, Object, Ref, each};
use core::fmt;
use core::ptr::{self, NonNull};

/// The C++ code of a class. It is apart from the [`Declaration`], so that a program that only
/// checks or calls an interface refers to none of these symbols.
pub struct Code {
    /// For each entry, its function, or `None` if it is pure.
    pub functions: &'static [Option<Word>],
    /// That of each direct base.
    pub bases: &'static [&'static Code],
}

/// What a method that C++ implements can be called on: a [`Ref`], the value of an [`Object`], or
/// [`Inherited`]. Name it as a bound where generic code calls such a method.
///
/// # Safety
/// Only this crate implements it.
#[diagnostic::on_unimplemented(message = "`{Self}` is not declared with `#[cxx::class]`")]
pub unsafe trait Receiver: Sized {
    #[doc(hidden)]
    const CLASS: &'static Declaration;
    #[doc(hidden)]
    const CODE: &'static Code;

    /// The address of that class.
    #[doc(hidden)]
    fn __address(&self) -> *mut u8;
}

// SAFETY: `Object::expose` has exposed the whole of any object whose value can be reached.
unsafe impl<T: Class> Receiver for T {
    const CLASS: &'static Declaration = T::DECLARATION;
    const CODE: &'static Code = <T as Class>::CODE;

    #[inline(always)]
    fn __address(&self) -> *mut u8 {
        const { assert!(T::DECLARATION.has_code, "no base of the class has any C++ code") };
        let value = ptr::from_ref(self).expose_provenance();
        ptr::with_exposed_provenance_mut(value.wrapping_sub(Object::<T>::VALUE))
    }
}

// SAFETY: it points to an `I`.
unsafe impl<I: Interface + ?Sized> Receiver for Ref<'_, I> {
    const CLASS: &'static Declaration = I::DECLARATION;
    const CODE: &'static Code = I::CODE;

    #[inline(always)]
    fn __address(&self) -> *mut u8 {
        Ref::as_ptr(*self).cast()
    }
}

/// An object whose methods are those of its C++ bases, whatever its class overrides.
pub struct Inherited<'a, T>(&'a T);

// SAFETY: as for `T`.
unsafe impl<T: Class> Receiver for Inherited<'_, T> {
    const CLASS: &'static Declaration = T::DECLARATION;
    const CODE: &'static Code = <T as Class>::CODE;

    #[inline(always)]
    fn __address(&self) -> *mut u8 {
        self.0.__address()
    }
}

impl<T> fmt::Debug for Inherited<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Inherited").finish_non_exhaustive()
    }
}

/// Lets an override call the function that it replaces: `cxx::inherited(self).sync()` is C++'s
/// `Base::sync()`. A call to a function that is pure there does not compile.
///
/// # Safety
/// `value` is in an [`Object`], as `self` is whenever C++ calls a method.
#[inline]
pub unsafe fn inherited<T: Class>(value: &T) -> Inherited<'_, T> {
    Inherited(value)
}

/// C++'s `this`, as the base `I`, for a class whose bases have C++ code.
///
/// # Safety
/// `value` is in an [`Object`], as `self` is whenever C++ calls a method.
#[inline]
pub unsafe fn this<I: Interface + ?Sized>(value: &impl Class) -> Ref<'_, I> {
    // SAFETY: the caller's contract.
    unsafe { Ref::from_raw(NonNull::new_unchecked(base::<_, I>(value).cast())) }
}

/// The `this` for a function of `I` that is not virtual.
#[inline(always)]
pub fn base<R: Receiver, I: Interface + ?Sized>(receiver: &R) -> *mut u8 {
    receiver.__address().wrapping_add(const { R::CLASS.base::<I>() }.offset_as::<I>())
}

/// The C++ function that has the last word on a method, and the offset of its class.
#[derive(Clone, Copy)]
pub struct Overrider {
    function: Word,
    offset: usize,
}

enum Search {
    Absent,
    Pure,
    Found(Overrider),
    /// The method's class is a base more than once, and no one function serves them all.
    Ambiguous,
}

impl Overrider {
    /// What `R` inherits for `function`. Used in a constant, it stops the build with the `refusal`
    /// if that is not one function.
    pub const fn of<R: Receiver>(function: Function, refusal: &str) -> Self {
        match search(R::CLASS, R::CODE, &function, 0) {
            Search::Found(found) => found,
            _ => panic!("{}", refusal),
        }
    }

    /// The `this` and the function for a call.
    #[inline(always)]
    pub fn on(self, receiver: &impl Receiver) -> (*mut u8, *const ()) {
        (receiver.__address().wrapping_add(self.offset), self.function.0)
    }
}

/// What fills the slot of an opaque `function`, in the vtable at offset `at` of `class`.
pub(super) const fn opaque(
    class: &Declaration,
    code: &Code,
    function: &Function,
    at: usize,
) -> Word {
    match search(class, code, function, 0) {
        Search::Found(Overrider { function, offset }) if offset == at => function,
        Search::Pure => {
            panic!("a base has an opaque function that is pure, so it cannot be derived from")
        }
        _ => panic!("an opaque function can be inherited only from a class that shares its vtable"),
    }
}

/// With no virtual bases, the final overrider is the first on the way down to the method's class.
const fn search(class: &Declaration, code: &Code, function: &Function, offset: usize) -> Search {
    if let Some(entry) = function.entry_in(class) {
        return match code.functions[entry] {
            Some(function) => Search::Found(Overrider { function, offset }),
            None => Search::Pure,
        };
    }
    let mut result = Search::Absent;
    each!(index, base in class.bases => {
        let inner = search(base, code.bases[index], function, offset + class.base_offset(index));
        result = match (result, inner) {
            (Search::Absent, only) | (only, Search::Absent) => only,
            _ => Search::Ambiguous,
        };
    });
    result
}
