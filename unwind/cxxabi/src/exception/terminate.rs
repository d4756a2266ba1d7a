//! The ways in which the runtime ends a program.

use core::ffi::{CStr, c_char};
use core::marker::PhantomData;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};
use core::{fmt, mem, ptr};

use underpin_elf::Text;

use super::{Header, catch, type_of};
use crate::System;
use crate::flavour::{Exception, Flavour, Unwinding};
use crate::rtti::Demangled;

/// A function that the program has chosen to be called. It may throw, so call it by `Flavour::attempt`.
pub type Handler = unsafe extern "C" fn();

/// Where a program keeps its choice of a handler. `H` is [`Handler`] or an `Option` of one.
pub(crate) struct Choice<H>(AtomicPtr<()>, PhantomData<H>);

impl Choice<Handler> {
    pub(crate) const fn of(handler: Handler) -> Self {
        Self(AtomicPtr::new(handler as *mut ()), PhantomData)
    }
}

impl Choice<Option<Handler>> {
    pub(crate) const fn none() -> Self {
        Self(AtomicPtr::new(ptr::null_mut()), PhantomData)
    }
}

impl<H> Choice<H> {
    #[inline(always)]
    pub(crate) fn get(&self) -> H {
        // SAFETY: both kinds of `H` are one pointer, and only an `H` is stored.
        unsafe { mem::transmute_copy(&self.0.load(Acquire)) }
    }

    pub(crate) fn replace(&self, handler: H) -> H {
        // SAFETY: as above.
        unsafe { mem::transmute_copy(&self.0.swap(mem::transmute_copy(&handler), AcqRel)) }
    }
}

static CHOICE: Choice<Handler> = Choice::of(default_handler);

unsafe extern "C" {
    /// [`explain`], unless the program has replaced it.
    #[link_name = "_ZN9__gnu_cxx27__verbose_terminate_handlerEv"]
    fn default_handler();
    #[link_name = "_ZSt9terminatev"]
    pub(super) fn std_terminate();
}

/// `std::get_terminate`.
#[inline]
pub extern "C" fn handler() -> Handler {
    CHOICE.get()
}

/// `std::set_terminate`.
pub unsafe extern "C" fn set_handler(handler: Option<Handler>) -> Handler {
    CHOICE.replace(handler.unwrap_or(default_handler))
}

/// `std::terminate`.
#[cold]
pub extern "C" fn terminate<F: Flavour>() -> ! {
    // SAFETY: whoever chose the handler vouched for it.
    unsafe { by::<F>(handler()) }
}

/// # Safety
///
/// The handler can be called.
pub(super) unsafe fn by<F: Flavour>(handler: Handler) -> ! {
    // SAFETY: the caller's promise is the same.
    let how = if unsafe { F::attempt(handler as usize, [0; 2]) }.is_ok() {
        "returned"
    } else {
        "threw an exception"
    };
    F::System::abort(format_args!("the terminate handler {how}"))
}

/// Terminates for an exception that can go no further, which counts as caught meanwhile.
#[cold]
pub unsafe extern "C" fn because_of<F: Flavour>(exception: Unwinding) -> ! {
    // SAFETY: the exception is valid, and every header has a handler.
    unsafe {
        let header: *mut Header = catch::enter::<F::System>(exception);
        by::<F>((*header).terminate)
    }
}

/// `__cxa_call_terminate`.
pub unsafe extern "C" fn from_landing_pad<F: Flavour>(argument: *mut Exception) -> ! {
    if argument.is_null() {
        terminate::<F>();
    }
    // SAFETY: a landing pad is calling, with what it was given.
    unsafe { because_of::<F>(F::landed(argument, true)) }
}

/// For a call that must not throw.
///
/// # Safety
///
/// Any exception is valid.
#[inline(always)]
pub(crate) unsafe fn if_thrown<F: Flavour>(result: Result<(), Unwinding>) {
    if let Err(exception) = result {
        // SAFETY: the caller's promise is the same.
        unsafe { because_of::<F>(exception) }
    }
}

/// What [`with_cause`] was given, or null.
static CAUSE: AtomicPtr<&str> = AtomicPtr::new(ptr::null_mut());

/// The size of the exception for which there was no memory, or zero.
static WANTED: AtomicUsize = AtomicUsize::new(0);

#[cold]
pub(super) fn out_of_memory<S: System>(size: usize) -> ! {
    WANTED.store(size, Relaxed);
    // SAFETY: `std::terminate` has no preconditions, and lets no exception out.
    unsafe { std_terminate() };
    S::abort(format_args!("std::terminate returned"))
}

/// The default terminate handler, which says what was thrown.
pub extern "C" fn explain<F: Flavour>() -> ! {
    static IS_ENTERED: AtomicBool = AtomicBool::new(false);
    let abort = F::System::abort;
    // SAFETY: a cause is a constant.
    let cause = unsafe { CAUSE.load(Relaxed).as_ref() };
    if let Some(cause) = cause {
        abort(format_args!("{cause}"));
    } else if IS_ENTERED.swap(true, Relaxed) {
        abort(format_args!("terminate called recursively"));
    } else if let size @ 1.. = WANTED.load(Relaxed) {
        abort(format_args!("terminate called with no memory for an exception of {size} bytes"));
    } else if crate::ThreadState::current::<F::System>().caught.get().is_null() {
        abort(format_args!("terminate called without an active exception"));
    }
    let Some(object) = catch::current::<F::System>() else {
        F::System::abort(format_args!("terminate called for an exception that is not one of C++"))
    };
    // SAFETY: the object is being handled. The third function of a `std::exception` is `what`.
    let (thrown, what) = unsafe {
        let thrown = type_of(object);
        let what = type_info!("St9exception").catches(thrown, object.as_ptr()).and_then(|base| {
            let function = *(*base.cast::<*const usize>()).add(2);
            let text = F::attempt(function, [base.expose_provenance(), 0])
                .ok()
                .filter(|&text| text != 0)?;
            Some(CStr::from_ptr(ptr::with_exposed_provenance::<c_char>(text)))
        });
        (thrown, what)
    };
    let what = fmt::from_fn(|f| {
        let mut lines =
            what.iter().flat_map(|what| what.to_bytes().split(|&byte| byte == b'\n')).enumerate();
        lines.try_for_each(|(number, line)| {
            write!(f, "\n{}{}", if number == 0 { "  what():  " } else { "" }, Text(line))
        })
    });
    F::System::abort(format_args!(
        "terminate called after throwing an instance of '{}'{what}",
        Demangled(thrown.name())
    ))
}

/// `__cxa_pure_virtual`.
pub extern "C" fn pure_virtual<F: Flavour>() -> ! {
    with_cause::<F>(&"pure virtual method called")
}

/// `__cxa_deleted_virtual`.
pub extern "C" fn deleted_virtual<F: Flavour>() -> ! {
    with_cause::<F>(&"deleted virtual method called")
}

/// Terminates. Unless the program has a handler that ends it otherwise, its last words are the cause.
#[cold]
pub(crate) fn with_cause<F: Flavour>(cause: &'static &'static str) -> ! {
    CAUSE.store(ptr::from_ref(cause).cast_mut(), Relaxed);
    // SAFETY: whoever chose the handler vouched for it.
    let _ = unsafe { F::attempt(handler() as usize, [0; 2]) };
    F::System::abort(format_args!("{cause}"))
}
