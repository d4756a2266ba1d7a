//! Unwinding by tables, through the C interface of whichever unwinder the program has.

use core::ffi::c_int;
use core::marker::PhantomData;

use underpin_unwind::Error;
use underpin_unwind::lsda::Lsda;

use super::{Context, Flavour, Site, Unwinding, action, reason};
use crate::System;
use crate::arch::{self, LANDING_REGISTERS};

unsafe extern "C" {
    fn _Unwind_GetLanguageSpecificData(context: Context) -> usize;
    fn _Unwind_GetRegionStart(context: Context) -> usize;
    fn _Unwind_GetIPInfo(context: Context, interrupted: *mut c_int) -> usize;
    fn _Unwind_SetIP(context: Context, ip: usize);
    fn _Unwind_SetGR(context: Context, register: c_int, value: usize);
}

/// The usual flavour.
pub struct Tables<S>(PhantomData<S>);

// SAFETY: the exceptions and the tables are those that the unwinder gives.
unsafe impl<S: System> Flavour for Tables<S> {
    type System = S;

    #[inline(always)]
    unsafe fn attempt(function: usize, [first, second]: [usize; 2]) -> Result<usize, Unwinding> {
        // SAFETY: the caller's promise is the same.
        unsafe { arch::attempt(first, second, function) }.into_result()
    }

    unsafe fn table(context: Context) -> (usize, usize) {
        // SAFETY: the context is this unwinder's.
        unsafe { (_Unwind_GetLanguageSpecificData(context), _Unwind_GetRegionStart(context)) }
    }

    unsafe fn site(context: Context, table: &Lsda<'_>) -> Result<Site, Error> {
        let mut interrupted = 0;
        // SAFETY: as above.
        let ip = unsafe { _Unwind_GetIPInfo(context, &raw mut interrupted) };
        // A return address is just past its call, and may be the first of another site.
        let pc = ip.wrapping_sub(usize::from(interrupted == 0));
        Ok(table.call_site_at(pc as u64)?.map_or(Site::Forbidden, Site::Listed))
    }

    unsafe fn land(context: Context, landing_pad: usize, exception: Unwinding, selector: c_int) {
        // SAFETY: as above.
        unsafe {
            _Unwind_SetGR(context, LANDING_REGISTERS[0], exception.as_ptr().expose_provenance());
            _Unwind_SetGR(context, LANDING_REGISTERS[1], selector as usize);
            _Unwind_SetIP(context, landing_pad);
        }
    }
}

/// The personality routine of [`arch::attempt`].
///
/// # Safety
///
/// The unwinder is calling this about that function's frame.
pub(crate) unsafe extern "C" fn catch_everything(
    _version: c_int,
    actions: c_int,
    _class: u64,
    exception: Unwinding,
    context: Context,
) -> c_int {
    if actions & action::SEARCH_PHASE != 0 {
        return reason::HANDLER_FOUND;
    }
    let mut interrupted = 0;
    // SAFETY: the context is the unwinder's, and the landing pad is that far from the only call.
    unsafe {
        let ip = _Unwind_GetIPInfo(context, &raw mut interrupted);
        if interrupted != 0 {
            // A signal handler is cancelling the thread, and the frame is not in its call.
            return reason::CONTINUE_UNWIND;
        }
        _Unwind_SetGR(context, LANDING_REGISTERS[1], exception.as_ptr().expose_provenance());
        _Unwind_SetIP(context, ip + arch::LANDING_OFFSET);
    }
    reason::INSTALL_CONTEXT
}
