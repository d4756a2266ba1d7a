//! The bytes of a stack object: where its header is, and what the header says.

use core::alloc::Layout;
use core::any::TypeId;
use core::marker::PhantomData;
use core::mem::{self, MaybeUninit};
use core::ptr::{self, NonNull};

/// The two words before an object's fields.
#[repr(C)]
pub(super) struct Header {
    pub class: &'static Class,
    /// The second word of a wide pointer to the fields. Unset until the type is erased.
    pub table: MaybeUninit<*const ()>,
}

/// Gives an object its size and alignment. The header in use is the one that ends where the fields
/// begin, so a handle finds it at a fixed distance however they are aligned.
#[repr(C)]
pub(super) struct Object<T> {
    header: Header,
    fields: T,
}

impl<T> Object<T> {
    /// How far into the object its fields are.
    pub const FIELDS: usize = mem::offset_of!(Self, fields);
}

/// The size and alignment of an object that holds a `T`, header included.
pub const fn layout_of<T>() -> Layout {
    Layout::new::<Object<T>>()
}

/// What a handle must know of its object once the type is erased.
pub(super) struct Class {
    /// Drops the fields and vacates their place. `None` when there is nothing to do.
    pub destroy: Option<unsafe fn(NonNull<u8>)>,
    /// [`Home::vacate`].
    pub vacate: unsafe fn(NonNull<u8>),
    pub type_id: fn() -> TypeId,
    pub forged: bool,
}

/// A kind of storage.
pub(super) trait Home {
    /// False for the heap, which must hear of every object's end.
    const FORGED: bool = true;

    /// Notes that the `T` at `fields` is gone.
    ///
    /// # Safety
    /// `fields` is in this kind of storage, and nothing uses it afterwards.
    unsafe fn vacate<T>(fields: NonNull<u8>);
}

impl Class {
    pub fn of<T, H: Home>() -> &'static Class {
        const {
            &Class {
                destroy: if mem::needs_drop::<T>() || !H::FORGED {
                    Some(destroy::<T, H>)
                } else {
                    None
                },
                vacate: H::vacate::<T>,
                type_id: type_id_without_lifetimes::<T>,
                forged: H::FORGED,
            }
        }
    }
}

/// # Safety
/// `fields` is a live `T` in an `H`, and nothing uses it afterwards.
unsafe fn destroy<T, H: Home>(fields: NonNull<u8>) {
    /// Vacates even if the destructor panics: a slot would otherwise run it again.
    struct Vacate<T, H: Home>(NonNull<u8>, PhantomData<(T, H)>);

    impl<T, H: Home> Drop for Vacate<T, H> {
        fn drop(&mut self) {
            // SAFETY: the caller of `destroy` gave the object up.
            unsafe { H::vacate::<T>(self.0) }
        }
    }

    let _vacate = Vacate::<T, H>(fields, PhantomData);
    // SAFETY: the caller's contract.
    unsafe { fields.cast::<T>().drop_in_place() }
}

/// The `TypeId` of `T` with its lifetimes made `'static`, so that objects may borrow. It identifies
/// `T` only when something else proves that `T` is `'static`.
fn type_id_without_lifetimes<T>() -> TypeId {
    trait Identify {
        fn id(&self) -> TypeId
        where
            Self: 'static;
    }

    impl<T> Identify for PhantomData<T> {
        fn id(&self) -> TypeId
        where
            Self: 'static,
        {
            TypeId::of::<T>()
        }
    }

    // SAFETY: only a lifetime changes, on a value that holds no data.
    unsafe { mem::transmute::<&dyn Identify, &(dyn Identify + 'static)>(&PhantomData::<T>) }.id()
}

/// A pointer as its words, since stable Rust cannot take a wide pointer apart.
#[repr(C)]
pub(super) union Pointer<T: ?Sized> {
    pub whole: *mut T,
    pub words: Words,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Words {
    pub address: *mut u8,
    pub table: MaybeUninit<*const ()>,
}

// The language does not promise the order of those words. Should it change, this stops the build.
const _: () = {
    let whole = ptr::null_mut::<u8>() as *mut dyn Send;
    // SAFETY: the compiler evaluates this, and would refuse to read what is not there.
    assert!(unsafe { Pointer { whole }.words.address }.is_null());
    let whole = ptr::slice_from_raw_parts_mut(ptr::null_mut::<u8>(), 1);
    // SAFETY: as above.
    assert!(unsafe { Pointer { whole }.words.address }.is_null());
};
