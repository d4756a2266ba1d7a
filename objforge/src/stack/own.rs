//! The owning handle.

use super::object::{Class, Header, Home, Object, Pointer, Words};
use core::any::TypeId;
use core::fmt;
use core::marker::PhantomData;
use core::mem::{ManuallyDrop, MaybeUninit};
use core::ops::{Deref, DerefMut};
use core::pin::Pin;
use core::ptr::{self, NonNull};

/// Owns an object whose storage lives for `'a`. It is one word, even when `T` is `dyn Trait`.
#[repr(transparent)]
pub struct Own<'a, T: ?Sized> {
    /// Live fields, right after their [`Header`].
    fields: NonNull<u8>,
    /// Invariant in `T`: a slot drops a forgotten object as the type it was given, so a handle must
    /// not let anything shorter-lived be written there.
    marker: PhantomData<(&'a mut (), *mut T, T)>,
}

// SAFETY: the handle is the only way to its object, like a `Box`.
unsafe impl<T: ?Sized + Send> Send for Own<'_, T> {}
// SAFETY: a shared handle gives only `&T`, and never writes the header.
unsafe impl<T: ?Sized + Sync> Sync for Own<'_, T> {}
impl<T: ?Sized> Unpin for Own<'_, T> {}

impl<T> Own<'_, T> {
    /// Has `build` fill in the fields, then writes the header. If it panics there is no object.
    ///
    /// # Safety
    /// `object` is aligned, vacant storage of kind `H`, which only the handle uses while it lives.
    #[inline]
    pub(super) unsafe fn build<H: Home>(
        object: NonNull<Object<T>>,
        build: impl FnOnce(&mut MaybeUninit<T>) -> &mut T,
    ) -> Self {
        // SAFETY: the fields are inside the caller's storage.
        let fields = unsafe { object.cast::<u8>().add(Object::<T>::FIELDS) };
        // SAFETY: the storage is ours alone. A `&mut T` to it proves that it holds a `T`.
        let built = build(unsafe { fields.cast().as_mut() });
        assert!(
            ptr::eq(built, fields.cast().as_ptr()),
            "the constructor returned something other than the place it was given"
        );
        let header = Header { class: Class::of::<T, H>(), table: MaybeUninit::uninit() };
        // SAFETY: `Object` leaves at least a header's room, suitably aligned, before the fields.
        unsafe { fields.cast::<Header>().sub(1).write(header) };
        Own { fields, marker: PhantomData }
    }

    /// Moves the value out of its storage.
    pub fn into_inner(self) -> T {
        let this = ManuallyDrop::new(self);
        // SAFETY: the handle is consumed without being dropped, so the value leaves exactly once.
        unsafe {
            let value = this.pointer().read();
            (this.class().vacate)(this.fields);
            value
        }
    }
}

#[cfg(feature = "alloc")]
impl<T> Own<'_, T> {
    /// Puts `value` on the heap, behind the same handle: the way out when an arena is full.
    pub fn boxed(value: T) -> Self {
        use alloc::boxed::Box;

        struct Heap;

        impl Home for Heap {
            const FORGED: bool = false;

            unsafe fn vacate<T>(fields: NonNull<u8>) {
                // SAFETY: this is the box that `boxed` leaked.
                drop(unsafe {
                    let object = fields.sub(Object::<T>::FIELDS);
                    Box::<MaybeUninit<Object<T>>>::from_raw(object.cast().as_ptr())
                });
            }
        }

        let object = NonNull::from(Box::leak(Box::<Object<T>>::new_uninit()));
        // SAFETY: a fresh allocation, which only `Heap::vacate` frees.
        unsafe { Self::build::<Heap>(object.cast(), |place| place.write(value)) }
    }
}

impl<'a, T: ?Sized> Own<'a, T> {
    /// Whether the object is in a slot or an arena, rather than on the heap.
    pub fn is_forged(this: &Self) -> bool {
        this.class().forged
    }

    fn header(&self) -> NonNull<Header> {
        // SAFETY: the header precedes the fields in the same storage.
        unsafe { self.fields.cast().sub(1) }
    }

    fn class(&self) -> &'static Class {
        // SAFETY: `build` wrote the header.
        unsafe { self.header().as_ref() }.class
    }

    fn pointer(&self) -> *mut T {
        let words = Words {
            address: self.fields.as_ptr(),
            // SAFETY: `build` wrote the header.
            table: unsafe { self.header().as_ref() }.table,
        };
        // SAFETY: a thin pointer is the address alone, and `erase` stored a wide one's table.
        unsafe { Pointer { words }.whole }
    }

    /// # Safety
    /// The object is a `U`, and its header has the table that a `U` needs.
    unsafe fn retype<U: ?Sized>(self) -> Own<'a, U> {
        Own { fields: ManuallyDrop::new(self).fields, marker: PhantomData }
    }
}

// Only a `'static` type coerces to a `'static` one, so the object's `TypeId` hides no lifetime.
impl<'a, T: ?Sized + 'static> Own<'a, T> {
    /// Whether the object is a `U`.
    pub fn is<U: 'static>(&self) -> bool {
        (self.class().type_id)() == TypeId::of::<U>()
    }

    /// The object, if it is a `U`.
    pub fn downcast_ref<U: 'static>(&self) -> Option<&U> {
        // SAFETY: the type was just checked, and the handle is borrowed.
        self.is::<U>().then(|| unsafe { self.fields.cast().as_ref() })
    }

    /// The object, if it is a `U`.
    pub fn downcast_mut<U: 'static>(&mut self) -> Option<&mut U> {
        // SAFETY: the type was just checked, and the handle is borrowed exclusively.
        self.is::<U>().then(|| unsafe { self.fields.cast().as_mut() })
    }

    /// A handle to the object as a `U`, or this handle back.
    pub fn downcast<U: 'static>(self) -> Result<Own<'a, U>, Self> {
        if !self.is::<U>() {
            return Err(self);
        }
        // SAFETY: the type was just checked, and a sized type needs no table.
        Ok(unsafe { self.retype() })
    }
}

impl<T: ?Sized> Deref for Own<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: the handle owns a live object.
        unsafe { &*self.pointer() }
    }
}

impl<T: ?Sized> DerefMut for Own<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: the handle owns a live object, and is borrowed exclusively.
        unsafe { &mut *self.pointer() }
    }
}

impl<T: ?Sized> Drop for Own<'_, T> {
    fn drop(&mut self) {
        if let Some(destroy) = self.class().destroy {
            // SAFETY: the class is this object's, and this is the handle's last use.
            unsafe { destroy(self.fields) }
        }
    }
}

impl<T: ?Sized + fmt::Debug> fmt::Debug for Own<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        T::fmt(self, f)
    }
}

/// What [`erase!`](crate::erase) expands to. It is no part of the API.
#[doc(hidden)]
impl<'a, T: ?Sized> Own<'a, T> {
    /// # Safety
    /// `coerce` returns its argument, changed by an implicit coercion at most.
    #[inline(always)]
    pub unsafe fn erase<U: ?Sized>(this: Self, coerce: fn(*mut T) -> *mut U) -> Own<'a, U> {
        let whole = coerce(this.pointer());
        // SAFETY: `table` may be uninitialised, as it is for a thin pointer. The header is ours to
        // write, and the caller vouches that the object is a `U`.
        unsafe {
            (*this.header().as_ptr()).table = Pointer { whole }.words.table;
            this.retype()
        }
    }

    /// # Safety
    /// As for [`erase`](Self::erase).
    #[inline(always)]
    pub unsafe fn erase_pinned<U: ?Sized>(
        this: Pin<Self>,
        coerce: fn(*mut T) -> *mut U,
    ) -> Pin<Own<'a, U>> {
        // SAFETY: the object does not move, and is pinned again at once.
        unsafe { Pin::new_unchecked(Self::erase(Pin::into_inner_unchecked(this), coerce)) }
    }
}
