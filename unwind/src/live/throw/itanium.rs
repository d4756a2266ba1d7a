//! The types that the Itanium C++ ABI's "Base ABI" shares between unwinders and languages.

use core::ffi::{c_int, c_void};

use crate::live::walk::Context;

/// `_Unwind_Reason_Code`. Other people's code returns these, so it cannot be an `enum`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub struct Reason(c_int);

impl Reason {
    pub(crate) const NO_REASON: Self = Self(0);
    pub(crate) const FOREIGN_EXCEPTION_CAUGHT: Self = Self(1);
    pub(crate) const FATAL_PHASE2_ERROR: Self = Self(2);
    pub(crate) const FATAL_PHASE1_ERROR: Self = Self(3);
    pub(crate) const END_OF_STACK: Self = Self(5);
    pub(crate) const HANDLER_FOUND: Self = Self(6);
    pub(crate) const INSTALL_CONTEXT: Self = Self(7);
    pub(crate) const CONTINUE_UNWIND: Self = Self(8);
}

/// The bits of `_Unwind_Action`.
pub(crate) mod action {
    use core::ffi::c_int;

    pub(crate) const SEARCH_PHASE: c_int = 1;
    pub(crate) const CLEANUP_PHASE: c_int = 2;
    pub(crate) const HANDLER_FRAME: c_int = 4;
    pub(crate) const FORCE_UNWIND: c_int = 8;
    pub(crate) const END_OF_STACK: c_int = 16;
}

/// The version of the interface, which personality routines and stop functions check.
pub(crate) const VERSION: c_int = 1;

/// `_Unwind_Exception`. The private words are used as libgcc uses them, because a copy of it that
/// was linked into some library may resume what this unwinder began.
#[repr(C)]
pub struct Exception {
    pub(crate) class: u64,
    pub(crate) cleanup: Option<unsafe extern "C" fn(Reason, *mut Exception)>,
    /// `private_1`: set only while unwinding is forced.
    pub(crate) stop: Option<Stop>,
    /// `private_2`: the stop function's argument, or else the identity of the handler's frame.
    pub(crate) target: usize,
}

/// `_Unwind_Personality_Fn`.
pub(crate) type Personality =
    unsafe extern "C" fn(c_int, c_int, u64, *mut Exception, *mut Context) -> Reason;

/// `_Unwind_Stop_Fn`.
pub type Stop =
    unsafe extern "C" fn(c_int, c_int, u64, *mut Exception, *mut Context, usize) -> Reason;

/// `_Unwind_Trace_Fn`.
pub type Trace = unsafe extern "C" fn(*mut Context, *mut c_void) -> Reason;
