//! The personality routine of C, which has `__attribute__((cleanup))` and no way to catch.

use core::ffi::c_int;

use super::arch::EXCEPTION_DATA;
use super::context::Context;
use super::exports::set_register;
use super::itanium::{Exception, Reason, VERSION, action};
use super::memory;
use crate::lsda::Lsda;

/// `__gcc_personality_v0`.
///
/// # Safety
///
/// An unwinder is calling this about a frame of C code.
pub unsafe fn c_personality(
    version: c_int,
    actions: c_int,
    exception: *mut Exception,
    context: &mut Context,
) -> Reason {
    if version != VERSION {
        return Reason::FATAL_PHASE1_ERROR;
    }
    if actions & action::CLEANUP_PHASE == 0 || context.lsda == 0 {
        return Reason::CONTINUE_UNWIND;
    }
    // SAFETY: the LSDA is that of a frame on this thread's stack.
    let lsda = Lsda::parse_at(unsafe { memory() }, context.lsda, context.bases());
    let Ok(site) = lsda.and_then(|lsda| lsda.call_site_at(context.pc())) else {
        return Reason::FATAL_PHASE2_ERROR;
    };
    // Unlike C++, C lets an exception pass a call that the table does not list.
    let Some(landing_pad) = site.and_then(|site| site.landing_pad()) else {
        return Reason::CONTINUE_UNWIND;
    };
    // SAFETY: the unwinder has made room for these two registers.
    unsafe {
        set_register(context, EXCEPTION_DATA[0].into(), exception.expose_provenance());
        set_register(context, EXCEPTION_DATA[1].into(), 0);
    }
    context.ip = landing_pad;
    Reason::INSTALL_CONTEXT
}
