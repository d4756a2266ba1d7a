//! A reference to a C++ object, whichever language defined its class.

use super::declaration::Declaration;
use super::entry::Entry;
use super::vtable::{Top, Word};
use super::{Class, Interface, Member, Object, object, type_info};
use core::cell::Cell;
use core::ffi::{CStr, c_void};
use core::marker::PhantomData;
use core::ptr::{self, NonNull};
use core::{fmt, mem};

/// A C++ `I &`, on which the methods of `I`'s trait make virtual calls.
///
/// It is one pointer, so it can stand in `extern` signatures for `I &` or a non-null `I *`, and
/// `Option<Ref<I>>` for any `I *`. There is no `&mut`: a derived class keeps members in its base's
/// tail padding. It is `Send` and `Sync` if `I`'s trait has `Sync` as a supertrait.
///
/// Apart from the casts, its own functions are called as `Ref::destroy(object)`, so that they
/// hide no virtual function of the same name.
#[repr(transparent)]
pub struct Ref<'a, I: ?Sized> {
    base: NonNull<*const Word>,
    marker: PhantomData<(&'a (), *mut I)>,
}

// SAFETY: a class defined in Rust is `Sync` if its interface is, and `from_raw` demands the same of
// any other. Such an interface has no data members: `Declaration::of_interface` sees to that.
unsafe impl<I: Interface + Sync + ?Sized> Send for Ref<'_, I> {}
// SAFETY: as above.
unsafe impl<I: Interface + Sync + ?Sized> Sync for Ref<'_, I> {}

impl<'a, I: Interface + ?Sized> Ref<'a, I> {
    /// Adopts a C++ `I *`.
    ///
    /// # Safety
    /// - It points to the `I` in an object that stays alive for `'a`, and whose declaration agrees
    ///   with the trait. [`rtti::Class::check`](crate::rtti::Class::check) checks much of that.
    /// - Whatever safe code can do through the trait, and to the declared data members, is valid.
    ///   If the trait is `Sync`, that includes calls from several threads at once.
    /// - Under `panic = "abort"`, an exception from it meets the conditions of
    ///   [`throw`](super::throw).
    #[inline]
    pub unsafe fn from_raw(pointer: NonNull<c_void>) -> Self {
        Ref { base: pointer.cast(), marker: PhantomData }
    }

    /// The C++ `I *`.
    #[inline]
    pub fn as_ptr(this: Self) -> *mut c_void {
        this.base.as_ptr().cast()
    }

    /// The object as `I`'s base `B`, or the first such base if there are several.
    ///
    /// # Panics
    /// If `I` has that C++ class as a base, but declared by a trait other than `B`'s.
    #[inline]
    pub fn upcast<B: Interface + ?Sized>(self) -> Ref<'a, B> {
        let offset = const { I::DECLARATION.base::<B>() }.offset_as::<B>();
        // SAFETY: the object agrees with the declaration, which has a `B` there.
        unsafe { Ref::from_raw(self.base.byte_add(offset).cast()) }
    }

    /// The Rust value, if the object is an [`Object<T>`].
    pub fn downcast_ref<T: Class + 'static>(self) -> Option<&'a T> {
        const { assert!(!T::BORROWS, "a downcast cannot recover a class's lifetimes") };
        // SAFETY: only `T`'s vtables have its `type_info`.
        (prefix(self).type_info == T::TYPE_INFO.0)
            .then(|| unsafe { object::value::<T, Top>(whole(self)) })
    }

    /// Whether this is the very object that holds `value`.
    pub fn holds<T: Class>(this: Self, value: &T) -> bool {
        prefix(this).type_info == T::TYPE_INFO.0
            && whole(this).addr() + Object::<T>::VALUE == ptr::from_ref(value).addr()
    }

    /// Whether the object's class was defined in Rust.
    pub fn is_forged(this: Self) -> bool {
        let record = prefix(this).type_info;
        // SAFETY: that word is a `type_info`, or null in code built without RTTI.
        !record.is_null() && unsafe { type_info::is_forged(record.cast()) }
    }

    /// What `typeid(object).name()` gives. `None` if its class was built without RTTI.
    pub fn type_name(this: Self) -> Option<&'a CStr> {
        let record = NonNull::new(prefix(this).type_info.cast_mut())?.cast::<*const u8>();
        // SAFETY: a `type_info` has its name in its second word. g++ marks a local one with `*`.
        unsafe {
            let name = record.add(1).read();
            Some(CStr::from_ptr(name.add(usize::from(*name == b'*')).cast()))
        }
    }

    /// Runs the virtual destructor, and frees nothing.
    ///
    /// # Safety
    /// Nothing uses the object afterwards, or has borrowed from it.
    pub unsafe fn destroy(this: Self) {
        // SAFETY: the caller's contract.
        unsafe { call_destructor(this, 0) }
    }

    /// C++'s `delete`.
    ///
    /// # Safety
    /// As for [`destroy`](Self::destroy), and the object came from `new` or is defined in Rust.
    pub unsafe fn delete(this: Self) {
        // SAFETY: the caller's contract.
        unsafe { call_destructor(this, 1) }
    }
}

/// The two words before the slots of every vtable.
#[repr(C)]
struct Prefix {
    offset_to_top: isize,
    type_info: *const (),
}

#[inline(always)]
fn prefix<I: ?Sized>(object: Ref<'_, I>) -> Prefix {
    // SAFETY: the object is alive, so it starts with a vtable pointer.
    unsafe { object.base.read().cast::<Prefix>().sub(1).read() }
}

/// The start of the whole object: `dynamic_cast<void *>`.
fn whole<I: Interface + ?Sized>(object: Ref<'_, I>) -> *mut u8 {
    object.base.as_ptr().wrapping_byte_offset(prefix(object).offset_to_top).cast()
}

/// The `this` and the function for a virtual call.
///
/// # Safety
/// `I` has a slot of that `index`.
#[inline(always)]
pub unsafe fn slot<I: Interface + ?Sized>(
    object: Ref<'_, I>,
    index: usize,
) -> (*mut u8, *const ()) {
    // SAFETY: the caller's contract.
    (object.base.as_ptr().cast(), unsafe { object.base.read().add(index).read() }.0)
}

/// A data member.
///
/// # Safety
/// `I` has a data member `T` at `offset`.
#[inline(always)]
pub unsafe fn member_at<I: ?Sized, T: Member>(object: Ref<'_, I>, offset: usize) -> &Cell<T> {
    // SAFETY: the caller's contract.
    unsafe { object.base.byte_add(offset).cast().as_ref() }
}

/// Calls the destructor's slot 0, or its slot 1, which also frees.
///
/// # Safety
/// That of [`Ref::destroy`] or [`Ref::delete`].
#[inline]
unsafe fn call_destructor<I: Interface + ?Sized>(object: Ref<'_, I>, which: usize) {
    let first = const { destructor_slot(I::DECLARATION) };
    // SAFETY: the declaration has a destructor there, and the caller may destroy the object.
    unsafe {
        let (this, function) = slot(object, first + which);
        mem::transmute::<*const (), unsafe extern "C" fn(*mut u8)>(function)(this);
    }
}

const fn destructor_slot(class: &Declaration) -> usize {
    assert!(class.has_destructor, "the interface has no virtual destructor");
    if class.inherits_destructor() {
        return destructor_slot(class.bases[0]);
    }
    let mut entry = 0;
    while entry < class.entries.len() && !matches!(class.entries[entry], Entry::Destructor) {
        entry += 1;
    }
    class.slot_of(entry)
}

impl<I: ?Sized> Clone for Ref<'_, I> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<I: ?Sized> Copy for Ref<'_, I> {}

impl<I: Interface + ?Sized> fmt::Debug for Ref<'_, I> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Ref<{}>({:p})", I::DECLARATION.name, self.base)
    }
}
