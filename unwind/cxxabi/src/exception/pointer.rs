//! The members of libstdc++'s `std::exception_ptr`, and `std::nested_exception`, which holds one.

use core::ptr;

use super::{Object, catch, terminate, throw, type_of};
use crate::flavour::{Flavour, Outcome};
use crate::rtti::Type;
use crate::{System, new};

/// `this`. An `exception_ptr` is a counted reference to a thrown object, or null.
type This = *mut Option<Object>;

/// The constructor from an object.
pub unsafe extern "C" fn construct(this: This, object: Option<Object>) -> This {
    // SAFETY: `this` is writable, and the caller keeps the object alive.
    unsafe {
        this.write(object);
        retain(this);
    }
    this
}

/// The default constructor.
pub unsafe extern "C" fn construct_null(this: This) {
    // SAFETY: `this` is writable.
    unsafe { this.write(None) }
}

/// The copy constructor.
pub unsafe extern "C" fn copy(this: This, other: This) {
    // SAFETY: the other keeps the object alive.
    unsafe { construct(this, *other) };
}

/// `operator=`.
pub unsafe extern "C" fn assign<F: Flavour>(this: This, other: This) -> This {
    // SAFETY: both are valid. The old object goes last, since it may be the new one or own it.
    unsafe {
        let mut old = *this;
        copy(this, other);
        release::<F>(&raw mut old);
    }
    this
}

/// `swap`.
pub unsafe extern "C" fn swap(this: This, other: This) {
    // SAFETY: both are valid.
    unsafe { ptr::swap(this, other) }
}

/// `operator==` or `operator!=`.
pub unsafe extern "C" fn compare<const EQUAL: bool>(this: This, other: This) -> bool {
    // SAFETY: both are valid.
    unsafe { (*this == *other) == EQUAL }
}

/// `_M_addref`.
pub unsafe extern "C" fn retain(this: This) {
    // SAFETY: whatever `this` was copied from keeps the object alive.
    unsafe { (*this).inspect(|&object| throw::retain(object)) };
}

/// `_M_release`, and the destructor.
pub unsafe extern "C" fn release<F: Flavour>(this: This) {
    // SAFETY: `this` has a reference to give up.
    unsafe {
        this.replace(None).inspect(|&object| terminate::if_thrown::<F>(throw::release::<F>(object)))
    };
}

/// `_M_get`.
pub unsafe extern "C" fn get(this: This) -> Option<Object> {
    // SAFETY: `this` is valid.
    unsafe { *this }
}

/// `__cxa_exception_type`.
pub unsafe extern "C" fn type_info(this: This) -> Option<Type> {
    // SAFETY: `this` keeps the object alive.
    unsafe { (*this).map(|object| type_of(object)) }
}

/// `_M_exception_ptr_cast`: what a handler of this type would get, or null. The type is no pointer.
pub unsafe extern "C" fn cast(this: This, handler: Type) -> *mut u8 {
    // SAFETY: `this` keeps the object alive.
    unsafe { (*this).and_then(|object| handler.catches(type_of(object), object.as_ptr())) }
        .unwrap_or(ptr::null_mut())
}

/// `std::current_exception`.
pub unsafe extern "C" fn current<S: System>(result: This) -> This {
    // SAFETY: the handler keeps the object alive.
    unsafe { construct(result, catch::current::<S>()) }
}

/// `std::rethrow_exception`. Its caller destroys the argument.
pub unsafe extern "C" fn rethrow<F: Flavour>(argument: This) -> Outcome {
    // SAFETY: the argument keeps the object alive.
    unsafe {
        let Some(object) = *argument else {
            F::System::abort(format_args!("std::rethrow_exception was given a null pointer"))
        };
        Outcome::throwing(throw::share::<F>(object))
    }
}

/// `std::nested_exception::~nested_exception`, which also frees the object if `DELETES`.
pub unsafe extern "C" fn destroy_nested<F: Flavour, const DELETES: bool>(nested: *mut usize) {
    // SAFETY: the object is a vtable pointer and an `exception_ptr`.
    unsafe {
        release::<F>(nested.add(1).cast());
        if DELETES {
            new::operator_delete(nested.cast());
        }
    }
}
