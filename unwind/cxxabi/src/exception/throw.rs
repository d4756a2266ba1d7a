//! Throwing, and the count of references that decides when a thrown object is destroyed.

use core::ffi::c_int;
use core::ptr::{self, NonNull};
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

use super::{DEPENDENT, Header, Object, PRIMARY, Primary, STAND_IN, memory, terminate};
use crate::flavour::{Flavour, Outcome, Unwinding, reason};
use crate::rtti::Type;
use crate::{System, ThreadState};

/// `__cxa_init_primary_exception`.
#[inline]
pub unsafe extern "C" fn initialise<F: Flavour>(
    object: Object,
    type_info: Type,
    destructor: usize,
) -> *mut u8 {
    let header = Header::new(PRIMARY, type_info.address(), destructor, Some(clean_up::<F>));
    let primary = Primary::of(object);
    // SAFETY: the object is from `__cxa_allocate_exception`.
    unsafe { ((*primary).references, (*primary).header) = (AtomicU32::new(0), header) };
    primary.cast()
}

/// `__cxa_throw`.
pub unsafe extern "C" fn throw<F: Flavour>(
    object: Object,
    type_info: Type,
    destructor: usize,
) -> Outcome {
    // SAFETY: the caller's promise is the same.
    Outcome::throwing(unsafe { launch::<F>(object, type_info, destructor) })
}

/// # Safety
///
/// As for `__cxa_throw`.
#[inline(always)]
unsafe fn launch<F: Flavour>(object: Object, type_info: Type, destructor: usize) -> Unwinding {
    // SAFETY: nobody else has the object yet.
    unsafe {
        let primary = initialise::<F>(object, type_info, destructor).cast::<Primary>();
        (*primary).references = AtomicU32::new(1);
        count_uncaught::<F::System>();
        NonNull::new_unchecked(&raw mut (*primary).header.exception)
    }
}

#[inline(always)]
fn count_uncaught<S: System>() {
    ThreadState::current::<S>().uncaught.update(|count| count.wrapping_add(1));
}

/// `__cxa_rethrow`.
pub unsafe extern "C" fn rethrow<F: Flavour>() -> Outcome {
    let header = ThreadState::current::<F::System>().caught.get();
    if header.is_null() {
        terminate::terminate::<F>();
    }
    // SAFETY: a caught exception lives until its handler ends.
    Outcome::throwing(unsafe {
        match Header::object(header) {
            // A destructor is rethrowing what is already in flight, and that flight needs the header.
            Some(object) if (*header).handlers < 0 => return Outcome::throwing(share::<F>(object)),
            Some(_) => count_uncaught::<F::System>(),
            None if (*header).handlers < 0 => terminate::with_cause::<F>(
                &"an exception that is not one of C++ was rethrown while it was in flight",
            ),
            None => {}
        }
        (*header).handlers = -(*header).handlers.abs();
        Header::unwinding(header)
    })
}

/// A new exception with the object of another.
///
/// # Safety
///
/// The caller has a reference to the object.
pub(super) unsafe fn share<F: Flavour>(object: Object) -> Unwinding {
    let header = memory::allocate_header::<F::System>();
    count_uncaught::<F::System>();
    // SAFETY: the header is fresh.
    unsafe {
        retain(object);
        header.write(Header::new(DEPENDENT, object, 0, Some(clean_up::<F>)));
        Header::unwinding(header)
    }
}

/// # Safety
///
/// The object is an exception's, and is alive.
pub(super) unsafe fn retain(object: Object) {
    // SAFETY: the caller vouches for the object.
    unsafe { (*Primary::of(object)).references.fetch_add(1, Relaxed) };
}

/// Gives up a reference, and destroys the object with the last. Its destructor may throw.
///
/// # Safety
///
/// The caller has that reference.
#[inline(always)]
pub(super) unsafe fn release<F: Flavour>(object: Object) -> Result<(), Unwinding> {
    let primary = Primary::of(object);
    // SAFETY: the reference keeps the header alive, and the last one makes it ours alone.
    unsafe {
        // Nobody can copy a reference that they do not have, so a count of one needs no atomic update.
        if (*primary).references.load(Acquire) != 1
            && (*primary).references.fetch_sub(1, AcqRel) != 1
        {
            return Ok(());
        }
        let destroyed = match (*primary).header.destructor {
            0 => Ok(0),
            destructor => F::attempt(destructor, [object.as_ptr().expose_provenance(), 0]),
        };
        memory::free_object::<F::System>(object);
        destroyed.map(drop)
    }
}

/// Whether this runtime made the exception. A library may have a runtime of its own, whose exceptions
/// have the same class but other memory.
///
/// # Safety
///
/// The header is valid.
#[inline(always)]
pub(super) unsafe fn is_from_here<F: Flavour>(header: *mut Header) -> bool {
    let ours = clean_up::<F> as unsafe extern "C" fn(_, _);
    // SAFETY: the header is valid.
    unsafe { (*header).exception.cleanup }.is_some_and(|cleanup| ptr::fn_addr_eq(cleanup, ours))
}

/// Ends an exception that has been handled, by way of the runtime that made it.
///
/// # Safety
///
/// The header is valid, and is not used again.
#[inline(always)]
pub(super) unsafe fn finish<F: Flavour>(header: *mut Header) -> Result<(), Unwinding> {
    // SAFETY: the caller vouches for the header, and the exception's maker for its cleanup.
    unsafe {
        if is_from_here::<F>(header) {
            return finish_own::<F>(header);
        }
        let exception = Header::unwinding(header);
        if (*header).exception.class == STAND_IN {
            memory::free_header::<F::System>(header);
        }
        let Some(cleanup) = exception.as_ref().cleanup else { return Ok(()) };
        let why = reason::FOREIGN_EXCEPTION_CAUGHT as usize;
        F::attempt(cleanup as usize, [why, exception.as_ptr().expose_provenance()]).map(drop)
    }
}

/// # Safety
///
/// As for [`finish`], and this runtime made the exception.
#[inline(always)]
unsafe fn finish_own<F: Flavour>(header: *mut Header) -> Result<(), Unwinding> {
    // SAFETY: the exception had a reference to its object, and only a primary header is part of that.
    unsafe {
        let object = Header::object(header);
        if (*header).exception.class == DEPENDENT {
            memory::free_header::<F::System>(header);
        }
        object.map_or(Ok(()), |object| release::<F>(object))
    }
}

/// Another language or runtime has caught one of our exceptions, and is done with it.
unsafe extern "C" fn clean_up<F: Flavour>(_reason: c_int, exception: Unwinding) {
    // SAFETY: only our own headers name this function.
    unsafe {
        let Some(header) = Header::of(exception) else { return };
        match (*header).handlers {
            // It was rethrown by a handler that is still active, and now lasts until that ends.
            handlers @ ..0 => (*header).handlers = -handlers,
            _ => terminate::if_thrown::<F>(finish_own::<F>(header)),
        }
    }
}

/// The exceptions that the runtime itself throws. Each is only a vtable pointer.
#[derive(Clone, Copy)]
pub(crate) enum Standard {
    Alloc,
    ArrayLength,
    ArrayNewLength,
    Cast,
    Exception,
    Typeid,
}

impl Standard {
    /// The address point of the class's vtable.
    fn vtable(self) -> *const Type {
        match self {
            Self::Alloc => vtable!("St9bad_alloc"),
            Self::ArrayLength => vtable!("St16bad_array_length"),
            Self::ArrayNewLength => vtable!("St20bad_array_new_length"),
            Self::Cast => vtable!("St8bad_cast"),
            Self::Exception => vtable!("St13bad_exception"),
            Self::Typeid => vtable!("St10bad_typeid"),
        }
        .cast()
    }

    pub(super) fn type_info(self) -> Type {
        // SAFETY: a vtable has its class's `type_info` just before its address point.
        unsafe { *self.vtable().sub(1) }
    }

    /// A new exception of this class, for the caller to raise.
    #[cold]
    pub(crate) fn launch<F: Flavour>(self) -> Unwinding {
        let object = memory::allocate_object::<F::System>(size_of::<usize>());
        // SAFETY: that makes the object, whose destructor does nothing.
        unsafe {
            object.cast().write(self.vtable());
            launch::<F>(object, self.type_info(), 0)
        }
    }
}

macro_rules! throwers {
    ($($(#[$doc:meta])* $name:ident: $class:ident,)*) => {$(
        $(#[$doc])*
        pub extern "C" fn $name<F: Flavour>() -> Outcome {
            Outcome::throwing(Standard::$class.launch::<F>())
        }
    )*};
}

throwers! {
    /// `__cxa_bad_cast`.
    bad_cast: Cast,
    /// `__cxa_bad_typeid`.
    bad_typeid: Typeid,
    /// `__cxa_throw_bad_array_length`.
    bad_array_length: ArrayLength,
    /// `__cxa_throw_bad_array_new_length`.
    bad_array_new_length: ArrayNewLength,
}
