//! A C++ object on the heap, which either language can own and free.

use super::{Class, Constructors, Interface, Object, Pass, Ref, construct};
use alloc::boxed::Box;
use core::ffi::c_void;
use core::fmt;
use core::mem::ManuallyDrop;
use core::ptr::NonNull;

/// An `I *` that its holder must `delete`, as dropping this does.
///
/// It is one pointer, so it can stand in signatures for an `I *` whose ownership passes, and
/// `Option<Owned<I>>` for one that may be null. It does not stand for a `std::unique_ptr`, which is
/// passed differently, but C++ can put it in one.
///
/// Its functions are called as `Owned::get(&object)`.
#[repr(transparent)]
pub struct Owned<I: Interface + ?Sized>(Ref<'static, I>);

// SAFETY: it is a transparent wrapper of a `Ref`. That it has a destructor changes nothing in how
// Rust passes it.
unsafe impl<I: Interface + ?Sized> Pass for Owned<I> {
    const MANGLINGS: &'static str = "P";
}

// SAFETY: as above, with null for `None`.
unsafe impl<I: Interface + ?Sized> Pass for Option<Owned<I>> {
    const MANGLINGS: &'static str = "P";
}

// SAFETY: the object may be destroyed on another thread, since its trait demands `Send`. Being
// `Sync` is inherited from `Ref`, which is all that a shared `Owned` gives.
unsafe impl<I: Interface + Send + Sync + ?Sized> Send for Owned<I> {}

impl<I: Interface + ?Sized> Owned<I> {
    /// Makes an object of `value` on Rust's heap, which `delete` through any base with a virtual
    /// destructor returns it to. It does not compile if `I` has no such destructor.
    ///
    /// # Panics
    /// If `T` has `I`'s C++ class as a base, but declared by another trait.
    pub fn new<T: Class + 'static>(value: T) -> Self {
        Self::from_box(Box::new(Object::for_box(value)))
    }

    /// The same, where the C++ `constructors` of its bases run, as in [`Object::construct`].
    pub fn construct<T: Class + 'static>(
        constructors: impl Constructors<T>,
        value: impl FnOnce() -> T,
    ) -> Self {
        let mut place = Box::new_uninit();
        // SAFETY: the place is vacant, and nothing moves the object out of its box.
        Self::from_box(unsafe {
            construct::object(place.as_mut_ptr(), T::BOXED_BASES, constructors, value);
            place.assume_init()
        })
    }

    /// Leaks an object whose vtables will free it.
    fn from_box<T: Class + 'static>(object: Box<Object<T>>) -> Self {
        const { assert!(I::DECLARATION.has_destructor, "the interface has no virtual destructor") };
        let offset = const { T::DECLARATION.base::<I>() }.offset_as::<I>();
        let object = NonNull::from(Box::leak(object));
        // SAFETY: `T` has an `I` there, and the object lives until it is deleted.
        Self(unsafe { Ref::from_raw(object.byte_add(offset).cast()) })
    }

    /// Adopts a C++ `I *`.
    ///
    /// # Safety
    /// - It came from C++'s `new` or from [`into_raw`](Self::into_raw), and nothing else deletes it.
    /// - It meets the contract of [`Ref::from_raw`] until it is deleted. If the trait is `Send`, any
    ///   thread may delete it.
    pub unsafe fn from_raw(pointer: NonNull<c_void>) -> Self {
        // SAFETY: the caller's contract.
        Self(unsafe { Ref::from_raw(pointer) })
    }

    /// Gives up the C++ `I *`, which its new owner must `delete`.
    pub fn into_raw(this: Self) -> *mut c_void {
        Ref::as_ptr(ManuallyDrop::new(this).0)
    }

    /// The object, for calls.
    pub fn get(this: &Self) -> Ref<'_, I> {
        this.0
    }
}

impl<I: Interface + ?Sized> Drop for Owned<I> {
    fn drop(&mut self) {
        // SAFETY: this owns the object, and every `Ref` to it has borrowed from this.
        unsafe { Ref::delete(self.0) }
    }
}

impl<I: Interface + ?Sized> fmt::Debug for Owned<I> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Owned<{}>({:p})", I::DECLARATION.name, Ref::as_ptr(self.0))
    }
}
