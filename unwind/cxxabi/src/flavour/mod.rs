//! The two ways in which compiled code is unwound: by tables, or along a chain of `setjmp` buffers.
//!
//! No exception ever passes through a Rust frame, which would be undefined with `panic = "abort"`.
//! A function that throws returns the exception in an [`Outcome`], and a few instructions around it
//! raise that. One that calls code which may throw does so by [`Flavour::attempt`].

#[cfg(all(feature = "setjmp", target_arch = "x86_64"))]
pub mod setjmp;
pub mod tables;

use core::ffi::{c_int, c_void};
use core::ptr::{self, NonNull};

use underpin_unwind::Error;
use underpin_unwind::lsda::{CallSite, Lsda};

use crate::System;

/// `_Unwind_Exception` (Itanium C++ ABI, "Base ABI", 1.2).
#[repr(C, align(16))]
pub struct Exception {
    pub(crate) class: u64,
    pub(crate) cleanup: Option<unsafe extern "C" fn(c_int, Unwinding)>,
    /// The stop function while unwinding is forced, and otherwise zero.
    pub(crate) stop: usize,
    /// The stop function's argument, or else the handler's frame.
    pub(crate) target: usize,
}

/// An exception of any language that is on its way to a handler.
pub type Unwinding = NonNull<Exception>;

/// `_Unwind_Context`, which only its unwinder can read.
pub type Context = *mut c_void;

/// The values of `_Unwind_Reason_Code`.
pub(crate) mod reason {
    use core::ffi::c_int;

    pub(crate) const FOREIGN_EXCEPTION_CAUGHT: c_int = 1;
    pub(crate) const FATAL_PHASE1_ERROR: c_int = 3;
    pub(crate) const HANDLER_FOUND: c_int = 6;
    pub(crate) const INSTALL_CONTEXT: c_int = 7;
    pub(crate) const CONTINUE_UNWIND: c_int = 8;
}

/// The bits of `_Unwind_Action`.
pub(crate) mod action {
    use core::ffi::c_int;

    pub(crate) const SEARCH_PHASE: c_int = 1;
    pub(crate) const HANDLER_FRAME: c_int = 4;
    pub(crate) const FORCE_UNWIND: c_int = 8;
}

/// The version of the interface between unwinders and personality routines.
pub(crate) const VERSION: c_int = 1;

/// What a call returned, and above that what it threw, in two registers. It is one integer because
/// i386 returns every structure in memory.
#[repr(transparent)]
pub struct Outcome(TwoWords);

#[cfg(target_pointer_width = "64")]
type TwoWords = u128;
#[cfg(target_pointer_width = "32")]
type TwoWords = u64;

impl Outcome {
    #[inline(always)]
    pub(crate) fn throwing(exception: Unwinding) -> Self {
        Self((exception.expose_provenance().get() as TwoWords) << usize::BITS)
    }

    #[inline(always)]
    fn into_result(self) -> Result<usize, Unwinding> {
        let exception = ptr::with_exposed_provenance_mut((self.0 >> usize::BITS) as usize);
        NonNull::new(exception).map_or(Ok(self.0 as usize), Err)
    }
}

impl From<Result<usize, Unwinding>> for Outcome {
    #[inline(always)]
    fn from(result: Result<usize, Unwinding>) -> Self {
        result.map_or_else(Self::throwing, |value| Self(value as TwoWords))
    }
}

impl From<Result<(), Unwinding>> for Outcome {
    #[inline(always)]
    fn from(result: Result<(), Unwinding>) -> Self {
        result.map(|()| 0).into()
    }
}

/// What a function's table says about the call that it is in.
pub enum Site {
    /// There is nothing to do.
    Passes,
    /// Nothing may be thrown there.
    Forbidden,
    /// The table's entry.
    Listed(CallSite),
}

/// A way of unwinding, on some system. A method that takes a [`Context`] needs the one that this
/// flavour's unwinder is showing to a personality routine.
///
/// # Safety
///
/// Each method does as it says: the runtime trusts the exceptions and the tables that they give.
pub unsafe trait Flavour {
    /// The system.
    type System: System;

    /// Calls the C function at `function`, and stops whatever it throws. The exception has not been
    /// caught: the caller must catch it, or send it on.
    ///
    /// # Safety
    ///
    /// The function can be called with these arguments, or with as many as it takes.
    unsafe fn attempt(function: usize, arguments: [usize; 2]) -> Result<usize, Unwinding>;

    /// The address of the frame's table, or zero, and that of its function.
    ///
    /// # Safety
    ///
    /// See the trait.
    unsafe fn table(context: Context) -> (usize, usize);

    /// Finds the frame's call in that table.
    ///
    /// # Safety
    ///
    /// See the trait.
    unsafe fn site(context: Context, table: &Lsda<'_>) -> Result<Site, Error>;

    /// Has the frame go on at `landing_pad`, with the handler that `selector` names.
    ///
    /// # Safety
    ///
    /// See the trait.
    unsafe fn land(context: Context, landing_pad: usize, exception: Unwinding, selector: c_int);

    /// The exception that a landing pad means by `argument`. With `is_done`, the pad has finished with it.
    ///
    /// # Safety
    ///
    /// The argument is what a landing pad was given, and has not finished with.
    #[inline(always)]
    unsafe fn landed(argument: *mut Exception, is_done: bool) -> Unwinding {
        let _ = is_done;
        // SAFETY: a landing pad is given the exception's address.
        unsafe { NonNull::new_unchecked(argument) }
    }
}

/// `_Unwind_DeleteException`.
pub unsafe extern "C" fn delete(exception: Unwinding) {
    // SAFETY: the exception's owner supplied this function to free it.
    unsafe {
        exception.as_ref().cleanup.inspect(|free| free(reason::FOREIGN_EXCEPTION_CAUGHT, exception))
    };
}
