//! Whether a handler's type matches a thrown one (C++, \[except.handle\]): the virtual functions of the
//! `type_info` classes.
//!
//! `outer` says how far into a pointer type the comparison is. It is twice the number of pointers passed,
//! plus one while all of those point to `const`.

use core::ffi::c_uint;
use core::ptr;

use super::bases::{Bases, Found, Visited};
use super::{Type, Vtable};

const ALL_CONST: c_uint = 1;
const ONE_POINTER: c_uint = 2;

/// What `__pbase_type_info` adds. Only a pointer to a member has the class.
#[repr(C)]
struct Pointer {
    flags: c_uint,
    pointee: Type,
    class: Type,
}

const CONST: c_uint = 1;
/// `const`, `volatile` and `restrict`, which a handler may add.
const QUALIFIERS: c_uint = 7;
/// `transaction_safe` and `noexcept`, which a handler may drop.
const PROMISES: c_uint = 0x60;

/// A pointer type has one more virtual function.
#[repr(C)]
struct PointerVtable {
    common: Vtable,
    pointer_catch: unsafe extern "C" fn(Type, Type, *mut *mut u8, c_uint) -> bool,
}

impl Type {
    /// What a handler of this type gets, if it catches `object`.
    ///
    /// # Safety
    ///
    /// The object has the type `thrown`. It may be null if that is a class.
    #[inline]
    pub(crate) unsafe fn catches(self, thrown: Self, mut object: *mut u8) -> Option<*mut u8> {
        // SAFETY: the caller vouches for the object.
        unsafe {
            if ((*thrown.vtable()).is_pointer)(thrown) {
                object = *object.cast();
            }
            ((*self.vtable()).do_catch)(self, thrown, &raw mut object, ALL_CONST).then_some(object)
        }
    }

    /// The first letter of a mangled name says what kind of type it is.
    fn is_member_pointer(self) -> bool {
        self.name().starts_with(b"M")
    }
}

/// `__is_pointer_p`, `__is_function_p`, and the `__do_upcast` of what is not a class.
pub extern "C" fn answer<const ANSWER: bool>() -> bool {
    ANSWER
}

/// `type_info::__do_catch`.
pub extern "C" fn catch_same(handler: Type, thrown: Type) -> bool {
    handler == thrown
}

/// `__class_type_info::__do_catch`.
pub unsafe extern "C" fn catch_class(
    handler: Type,
    thrown: Type,
    object: *mut *mut u8,
    outer: c_uint,
) -> bool {
    // SAFETY: the caller vouches for the object.
    handler == thrown
        || outer < 2 * ONE_POINTER
            && unsafe { ((*thrown.vtable()).do_upcast)(thrown, handler, object) }
}

/// `__pbase_type_info::__do_catch`.
pub unsafe extern "C" fn catch_pointer(
    handler: Type,
    thrown: Type,
    object: *mut *mut u8,
    outer: c_uint,
) -> bool {
    /// Null pointers to a data member and to a member function.
    static NULL_MEMBERS: [[isize; 2]; 2] = [[-1, 0], [0, 0]];
    if handler == thrown {
        return true;
    }
    let (is_outermost, is_member) = (outer < ONE_POINTER, handler.is_member_pointer());
    // SAFETY: the handler is a pointer type, and the thrown type is read as one only if it is.
    unsafe {
        let Pointer { flags: wanted, pointee, .. } = *handler.extension();
        if is_outermost && thrown.name() == b"Dn" {
            let is_function = ((*pointee.vtable()).is_function)(pointee);
            *object = if is_member {
                NULL_MEMBERS[usize::from(is_function)].as_ptr().cast_mut().cast()
            } else {
                ptr::null_mut()
            };
            return true;
        }
        let is_same_kind = if is_member {
            thrown.is_member_pointer()
        } else {
            ((*thrown.vtable()).is_pointer)(thrown)
        };
        if !is_same_kind || outer & ALL_CONST == 0 {
            return false;
        }
        let given = (*thrown.extension::<Pointer>()).flags;
        let fixed_promises = if is_outermost { wanted & PROMISES } else { PROMISES };
        if given & !wanted & QUALIFIERS != 0 || (given ^ wanted) & fixed_promises != 0 {
            return false;
        }
        let outer = if wanted & CONST == 0 { outer & !ALL_CONST } else { outer };
        ((*handler.vtable().cast::<PointerVtable>()).pointer_catch)(handler, thrown, object, outer)
    }
}

/// `__pbase_type_info::__pointer_catch`.
pub unsafe extern "C" fn catch_pointee(
    handler: Type,
    thrown: Type,
    object: *mut *mut u8,
    outer: c_uint,
) -> bool {
    // SAFETY: both are pointer types.
    unsafe {
        let [handler, thrown] =
            [handler, thrown].map(|pointer| (*pointer.extension::<Pointer>()).pointee);
        ((*handler.vtable()).do_catch)(handler, thrown, object, outer + ONE_POINTER)
    }
}

/// `__pointer_type_info::__pointer_catch`: `void *` catches a pointer to any object.
pub unsafe extern "C" fn catch_object_pointee(
    handler: Type,
    thrown: Type,
    object: *mut *mut u8,
    outer: c_uint,
) -> bool {
    // SAFETY: both are pointer types.
    unsafe {
        let [wanted, given] =
            [handler, thrown].map(|pointer| (*pointer.extension::<Pointer>()).pointee);
        match outer < ONE_POINTER && wanted.name() == b"v" {
            true => !((*given.vtable()).is_function)(given),
            false => catch_pointee(handler, thrown, object, outer),
        }
    }
}

/// `__pointer_to_member_type_info::__pointer_catch`.
pub unsafe extern "C" fn catch_member_pointee(
    handler: Type,
    thrown: Type,
    object: *mut *mut u8,
    outer: c_uint,
) -> bool {
    // SAFETY: both are pointers to members.
    unsafe {
        // A member's type does not convert to a base class, so it is compared as if a pointer deeper.
        (*handler.extension::<Pointer>()).class == (*thrown.extension::<Pointer>()).class
            && catch_pointee(handler, thrown, object, outer + ONE_POINTER)
    }
}

/// `__class_type_info::__do_upcast`: moves `object` to its one public base of the target type.
pub unsafe extern "C" fn upcast(class: Type, target: Type, object: *mut *mut u8) -> bool {
    let mut search =
        Upcast { target, found: Found::Nothing, address: ptr::null_mut(), visited: Visited::new() };
    // SAFETY: the object is null, or of that class.
    unsafe {
        search.visit(class, *object, Place { virtual_base: None, offset: 0 }, true);
        search.found.unique_and_public().inspect(|_| *object = search.address).is_some()
    }
}

/// Names a subobject without its address, since a null pointer can be thrown too.
#[derive(Clone, Copy, PartialEq)]
struct Place {
    /// The innermost virtual base that has it.
    virtual_base: Option<Type>,
    offset: isize,
}

struct Upcast {
    target: Type,
    found: Found<Place>,
    address: *mut u8,
    visited: Visited<(*mut u8, bool)>,
}

impl Upcast {
    /// # Safety
    ///
    /// `object` is null, or a subobject of that class.
    unsafe fn visit(&mut self, class: Type, object: *mut u8, place: Place, is_public: bool) {
        if class == self.target {
            self.address = object;
            return self.found.add(place, is_public);
        }
        // SAFETY: the caller vouches for the object, and so for its bases.
        unsafe {
            let bases = match class.bases() {
                Bases::None => return,
                Bases::Single(base) => return self.visit(base, object, place, is_public),
                Bases::Listed(bases) => bases,
            };
            for base in bases {
                let inner = if object.is_null() { object } else { base.within(object) };
                let is_public = is_public && base.is_public();
                let visit = (base.class.address().as_ptr(), is_public);
                if !base.is_virtual() {
                    self.visit(
                        base.class,
                        inner,
                        Place { offset: place.offset + base.offset(), ..place },
                        is_public,
                    );
                } else if !self.visited.contains(visit) {
                    self.visit(
                        base.class,
                        inner,
                        Place { virtual_base: Some(base.class), offset: 0 },
                        is_public,
                    );
                    self.visited.add(visit);
                }
            }
        }
    }
}
