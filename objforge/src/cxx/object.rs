//! An instance of a class that is defined in Rust.

use super::construct::{self, Constructors};
use super::declaration::Declaration;
use super::inherit::Code;
use super::vtable::{Place, Word};
use super::{Interface, Ref};
use crate::{Own, Slot};
use core::cell::{Cell, UnsafeCell};
use core::fmt;
use core::marker::{PhantomData, PhantomPinned};
use core::mem::{self, ManuallyDrop, MaybeUninit};
use core::ops::{Deref, DerefMut};
use core::pin::Pin;
use core::ptr::{self, NonNull};

/// A type with [`#[class]`](macro@super::class).
///
/// # Safety
/// Only that macro implements this.
#[diagnostic::on_unimplemented(message = "`{Self}` is not declared with `#[cxx::class]`")]
pub unsafe trait Class: Sized {
    /// Bytes for the bases, without their tail padding.
    #[doc(hidden)]
    type Bases;
    /// A [`Members`], which says whether the bases have any.
    #[doc(hidden)]
    type Members;
    /// A [`Start`], which says where the bases may lie.
    #[doc(hidden)]
    type Start;
    #[doc(hidden)]
    const DECLARATION: &'static Declaration;
    #[doc(hidden)]
    const TYPE_INFO: Word;
    /// Whether the type has lifetime parameters.
    #[doc(hidden)]
    const BORROWS: bool;
    /// What those bytes start as.
    #[doc(hidden)]
    const NEW_BASES: &'static [Word];
    /// The same for an object in a `Box`, whose vtables free it.
    #[doc(hidden)]
    const BOXED_BASES: &'static [Word];
    #[doc(hidden)]
    const CODE: &'static Code;

    /// Runs the C++ destructors of the direct bases whose indices are `chosen`, the last first.
    #[doc(hidden)]
    unsafe fn destroy_bases(object: *mut u8, chosen: impl Fn(usize) -> bool);
}

/// Stands for the data members of a class's bases, which anyone who shares the object can write.
pub struct Members<const ANY: bool>(PhantomData<Cell<()>>);

// SAFETY: it has no contents.
unsafe impl Sync for Members<false> {}

/// Has no size, but the alignment of a class's bases. It is not `Unpin` if they must stay `PINNED`.
#[repr(C)]
pub struct Start<const ALIGN: usize, const PINNED: bool>(
    <Number<ALIGN> as Alignment>::Type,
    PhantomPinned,
)
where
    Number<ALIGN>: Alignment;

impl<const ALIGN: usize> Unpin for Start<ALIGN, false> where Number<ALIGN>: Alignment {}

pub struct Number<const N: usize>;

#[diagnostic::on_unimplemented(message = "a C++ base can be aligned to 4096 bytes at most")]
pub trait Alignment {
    type Type;
}

macro_rules! alignments {
    ($($bytes:literal)*) => {$(
        const _: () = {
            #[repr(align($bytes))]
            pub struct Aligned;

            impl Alignment for Number<$bytes> {
                type Type = Aligned;
            }
        };
    )*};
}

alignments! { 8 16 32 64 128 256 512 1024 2048 4096 }

/// A C++ object whose bases are those of `T`, and whose one data member is a `T`.
///
/// It can be moved while nothing refers to it, unless it had to be [constructed](Self::construct).
/// C++ may destroy it, by `delete` or by calling its
/// destructor: either drops the `T` and frees nothing, and Rust then does not drop it again. To
/// give an object away, make an `Owned` instead.
///
/// It is `Send` if `T` is. It is `Sync` if `T` is and no base declares any `data`.
#[repr(C)]
pub struct Object<T: Class> {
    start: [T::Start; 0],
    /// The first word is null once the object has been destroyed.
    bases: UnsafeCell<T::Bases>,
    value: UnsafeCell<ManuallyDrop<T>>,
}

// SAFETY: with no declared data members, safe code reads only the vtable pointers of the bases, which
// nothing but destruction writes. The rest of a `layout` is reached only by `unsafe` functions and raw
// pointers. All else that a shared object gives is `&T`.
unsafe impl<T: Class<Members: Sync> + Sync> Sync for Object<T> {}

impl<T: Class> Object<T> {
    /// How far into the object its value is.
    pub(super) const VALUE: usize = mem::offset_of!(Self, value);

    /// Makes an object of `value`. The data members of its bases are zero. It does not compile if a
    /// base needs its constructor to run.
    #[inline]
    pub fn new(value: T) -> Self {
        // SAFETY: these are the class's own.
        unsafe { Self::with_bases(T::NEW_BASES, value) }
    }

    /// Makes an object in `slot`. The C++ `constructors` of its bases run there, and then `value`:
    /// `Object::construct(pin!(Slot::new()), unsafe { <dyn Base>::new() }, || Mine(0))`.
    ///
    /// If one of those throws or panics, the bases before it are destroyed. The value is made last so
    /// that it never exists without the bases that its `Drop` may use.
    #[inline]
    pub fn construct(
        slot: Pin<&mut Slot<Self>>,
        constructors: impl Constructors<T>,
        value: impl FnOnce() -> T,
    ) -> Pin<Own<'_, Self>> {
        // SAFETY: the place is vacant, and is pinned once it is filled.
        slot.emplace_pinned(|place| unsafe {
            construct::object(place.as_mut_ptr(), T::NEW_BASES, constructors, value);
            place.assume_init_mut()
        })
    }

    /// As [`new`](Self::new), but `delete` takes it for the contents of a `Box`. So put it in one, and leak that.
    #[cfg(feature = "alloc")]
    pub(super) fn for_box(value: T) -> Self {
        // SAFETY: these are the class's own.
        unsafe { Self::with_bases(T::BOXED_BASES, value) }
    }

    /// # Safety
    /// `words` are `T`'s `NEW_BASES` or `BOXED_BASES`.
    #[inline]
    unsafe fn with_bases(words: &[Word], value: T) -> Self {
        const {
            let is_needed = T::DECLARATION.needs_constructor;
            assert!(!is_needed, "a base needs its constructor to run: use `construct`, not `new`");
        }
        let mut bases = MaybeUninit::<T::Bases>::uninit();
        // SAFETY: the words cover the bases, which are plain bytes.
        let bases = unsafe {
            let bytes = bases.as_mut_ptr().cast::<u8>();
            bytes.copy_from_nonoverlapping(words.as_ptr().cast(), size_of::<T::Bases>());
            bases.assume_init()
        };
        let value = UnsafeCell::new(ManuallyDrop::new(value));
        Object { start: [], bases: UnsafeCell::new(bases), value }
    }

    /// The object as its base `I`, or the first such base if there are several.
    ///
    /// # Panics
    /// If C++ has destroyed the object, as dereferencing it then does. Also if `T` has that C++
    /// class as a base, but declared by a trait other than `I`'s.
    #[inline]
    pub fn base<I: Interface + ?Sized>(&self) -> Ref<'_, I> {
        self.assert_alive();
        let offset = const { T::DECLARATION.base::<I>() }.offset_as::<I>();
        // SAFETY: the object is alive and borrowed, and its vtables were made from `I`'s trait.
        unsafe { Ref::from_raw(NonNull::from(self).byte_add(offset).cast()) }
    }

    /// Whether C++ has destroyed the object.
    #[inline]
    pub fn is_destroyed(this: &Self) -> bool {
        // SAFETY: the bases start with an aligned vtable pointer.
        unsafe { this.bases.get().cast::<*const ()>().read() }.is_null()
    }

    #[inline]
    fn assert_alive(&self) {
        assert!(!Self::is_destroyed(self), "C++ has destroyed this object");
        Self::expose(self);
    }

    /// A reference to the value does not cover the bases. This lets an inherited method reach them.
    #[inline(always)]
    fn expose(this: *const Self) {
        if T::DECLARATION.has_code {
            this.expose_provenance();
        }
    }

    /// # Safety
    /// `this` is alive, and nothing borrows its value.
    #[inline]
    pub(super) unsafe fn destroy(this: *mut Self) {
        Self::expose(this);
        let bases = EndOfBases(this);
        // The value's destructor may use bases that have C++ code, so those end after it. Any others
        // end first, so that nothing can reach the value while it is being dropped.
        let _afterwards = T::DECLARATION.has_code.then_some(bases);
        // SAFETY: the caller's contract.
        unsafe { ManuallyDrop::drop(&mut *UnsafeCell::raw_get(&raw const (*this).value)) }
    }
}

/// Destroys an object's bases when it is dropped, and marks the object as destroyed.
struct EndOfBases<T: Class>(*mut Object<T>);

impl<T: Class> Drop for EndOfBases<T> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: only `Object::destroy` makes one, for a live object. C++ destructors write the
        // vtable pointers, so the mark comes last.
        unsafe {
            T::destroy_bases(self.0.cast(), |_| true);
            self.0.cast::<*const ()>().write(ptr::null());
        }
    }
}

impl<T: Class> Deref for Object<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.assert_alive();
        // SAFETY: the value is alive, and virtual functions only share it.
        unsafe { &*self.value.get() }
    }
}

impl<T: Class> DerefMut for Object<T> {
    fn deref_mut(&mut self) -> &mut T {
        self.assert_alive();
        self.value.get_mut()
    }
}

impl<T: Class + fmt::Debug> fmt::Debug for Object<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if Self::is_destroyed(self) { f.write_str("<destroyed>") } else { T::fmt(self, f) }
    }
}

impl<T: Class> Drop for Object<T> {
    #[inline]
    fn drop(&mut self) {
        if (mem::needs_drop::<T>() || T::DECLARATION.has_code) && !Self::is_destroyed(self) {
            // SAFETY: it is alive, and borrowed exclusively.
            unsafe { Self::destroy(self) }
        }
    }
}

/// The Rust value of an object.
///
/// # Safety
/// `this` is the base at `P` of an `Object<T>` that is alive for `'a`.
#[inline(always)]
pub unsafe fn value<'a, T: Class, P: Place>(this: *mut u8) -> &'a T {
    // SAFETY: the caller's contract.
    unsafe {
        let object = this.sub(P::OFFSET).cast::<Object<T>>();
        Object::expose(object);
        &*(*object).value.get()
    }
}

/// The destructor, for a `this` that is the base at `P`.
pub const fn destructor<T: Class, P: Place>() -> Word {
    unsafe extern "C" fn thunk<T: Class, P: Place>(this: *mut u8) {
        // SAFETY: C++ calls this once, through a live object's vtable or on an exception.
        unsafe { Object::<T>::destroy(this.sub(P::OFFSET).cast()) }
    }
    Word(thunk::<T, P> as *const ())
}

/// The destructor that also frees an object in a `Box`, for a `this` that is the base at `P`.
#[cfg(feature = "alloc")]
pub const fn deleter<T: Class, P: Place>() -> Word {
    unsafe extern "C" fn thunk<T: Class, P: Place>(this: *mut u8) {
        // SAFETY: only `Owned` makes objects whose vtables have this, and it leaks their `Box`.
        // The object is deleted once.
        drop(unsafe { alloc::boxed::Box::from_raw(this.sub(P::OFFSET).cast::<Object<T>>()) });
    }
    Word(thunk::<T, P> as *const ())
}

/// With no heap, no object is in a `Box`, so no vtable in use has this.
#[cfg(not(feature = "alloc"))]
pub use destructor as deleter;
