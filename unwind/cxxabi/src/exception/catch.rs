//! Entering and leaving handlers. Each thread has a list of the exceptions that it is handling.

use core::ffi::c_int;
use core::ptr::{self, NonNull};

use super::{Header, Object, PRIMARY, STAND_IN, memory, throw, type_of};
use crate::flavour::{Exception, Flavour, Outcome, Unwinding};
use crate::rtti::Type;
use crate::{System, ThreadState};

/// `__cxa_begin_catch`.
pub unsafe extern "C" fn begin<F: Flavour>(argument: *mut Exception) -> *mut u8 {
    /// Kept apart, so that the usual case needs no frame.
    #[cold]
    #[inline(never)]
    unsafe extern "C" fn foreign<S: System>(exception: Unwinding) -> *mut u8 {
        // SAFETY: the caller's promise is the same.
        unsafe { (*enter::<S>(exception)).adjusted }
    }
    // SAFETY: a landing pad is calling, with what it was given.
    unsafe {
        let exception = F::landed(argument, true);
        match Header::of(exception) {
            Some(_) => (*enter::<F::System>(exception)).adjusted,
            None => foreign::<F::System>(exception),
        }
    }
}

/// `__cxa_get_exception_ptr`: what `__cxa_begin_catch` will give, for a handler that copies it first.
pub unsafe extern "C" fn peek<F: Flavour>(argument: *mut Exception) -> *mut u8 {
    // SAFETY: as above.
    unsafe {
        Header::of(F::landed(argument, false)).map_or(ptr::null_mut(), |header| (*header).adjusted)
    }
}

/// `__cxa_end_catch`.
pub unsafe extern "C" fn end<F: Flavour>() -> Outcome {
    #[inline(never)]
    unsafe extern "C" fn in_general<F: Flavour>() -> Outcome {
        // SAFETY: the caller's promise is the same.
        unsafe { leave::<F>() }.into()
    }
    let caught = &ThreadState::current::<F::System>().caught;
    // SAFETY: a handler is ending, and an exception in the list is alive.
    unsafe {
        match NonNull::new(caught.get()).map(NonNull::as_ptr) {
            // The usual case: the only handler of an exception that holds its own object.
            Some(header)
                if (*header).handlers == 1
                    && (*header).exception.class == PRIMARY
                    && throw::is_from_here::<F>(header) =>
            {
                (*header).handlers = 0;
                caught.set((*header).next);
                throw::release::<F>(NonNull::new_unchecked(header.add(1).cast())).into()
            }
            _ => in_general::<F>(),
        }
    }
}

/// Makes the exception the one that is being handled.
///
/// # Safety
///
/// The exception is valid, and its unwinding has stopped.
#[inline(always)]
pub(crate) unsafe fn enter<S: System>(exception: Unwinding) -> *mut Header {
    let thread = ThreadState::current::<S>();
    let innermost = thread.caught.get();
    // SAFETY: the caller vouches for the exception, and those in the list are alive.
    unsafe {
        let header = match Header::of(exception) {
            Some(header) => {
                thread.uncaught.update(|count| count.wrapping_sub(1));
                header
            }
            None => stand_in::<S>(exception, innermost),
        };
        (*header).handlers = (*header).handlers.abs() + 1;
        // One that is rethrown and caught inside its handler is still in the list.
        if header != innermost {
            (*header).next = thread.caught.replace(header);
        }
        header
    }
}

/// # Safety
///
/// `innermost` is null, or a caught exception.
#[cold]
unsafe fn stand_in<S: System>(foreign: Unwinding, innermost: *mut Header) -> *mut Header {
    // SAFETY: the caller vouches for one header, and the other is fresh.
    unsafe {
        if !innermost.is_null() && Header::unwinding(innermost) == foreign {
            return innermost;
        }
        let header = memory::allocate_header::<S>();
        header.write(Header::new(STAND_IN, foreign.cast(), 0, None));
        header
    }
}

/// Ends the innermost handler. The exception's destructor may throw.
///
/// # Safety
///
/// That handler makes no more use of the exception.
#[inline(always)]
pub(crate) unsafe fn leave<F: Flavour>() -> Result<(), Unwinding> {
    let caught = &ThreadState::current::<F::System>().caught;
    let header = caught.get();
    if header.is_null() {
        return Ok(());
    }
    // SAFETY: an exception in the list is alive, and nothing refers to one that has been handled.
    unsafe {
        let is_rethrown = (*header).handlers < 0;
        (*header).handlers += if is_rethrown { 1 } else { -1 };
        if (*header).handlers == 0 {
            caught.set((*header).next);
            if !is_rethrown {
                return throw::finish::<F>(header);
            } else if (*header).exception.class == STAND_IN {
                memory::free_header::<F::System>(header);
            }
        }
    }
    Ok(())
}

/// The object of the innermost handler, unless it is another language's.
pub(super) fn current<S: System>() -> Option<Object> {
    let header = NonNull::new(ThreadState::current::<S>().caught.get())?;
    // SAFETY: an exception in the list is alive.
    unsafe { Header::object(header.as_ptr()) }
}

/// `__cxa_current_exception_type`.
pub extern "C" fn current_type<S: System>() -> Option<Type> {
    // SAFETY: as above.
    current::<S>().map(|object| unsafe { type_of(object) })
}

/// `__cxa_get_globals`.
pub extern "C" fn globals<S: System>() -> NonNull<ThreadState> {
    S::thread()
}

/// `std::uncaught_exceptions`.
pub extern "C" fn uncaught<S: System>() -> c_int {
    ThreadState::current::<S>().uncaught.get() as c_int
}

/// `std::uncaught_exception`.
pub extern "C" fn is_any_uncaught<S: System>() -> bool {
    uncaught::<S>() != 0
}
