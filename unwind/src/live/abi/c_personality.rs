//! The personality routine of C, which has `__attribute__((cleanup))` and no way to catch.
//!
//! A program that puts another unwinder ahead of libgcc_s still gets this routine from it, and
//! passes that unwinder's contexts. So it reads them only through whichever accessors are in force.

use core::ffi::{c_int, c_void};

use gimli::constants::{self as dw, DwEhPe};

use crate::cursor::Bases;
use crate::error::Result;
use crate::live::arch::EXCEPTION_DATA;
use crate::live::memory;
use crate::live::throw::itanium::{Exception, Reason, VERSION, action};
use crate::lsda::Lsda;

/// Calls an accessor through the global offset table, even if this very file defines it.
macro_rules! call {
    ($name:ident($($argument:expr => $type:ty),*) $(-> $result:ty)?) => {{
        unsafe extern "C" {
            fn $name();
        }
        type Accessor = unsafe extern "C" fn($($type),*) $(-> $result)?;
        core::mem::transmute::<usize, Accessor>(got_address!("", "{name}", name = sym $name))($($argument),*)
    }};
}

type Opaque = *mut c_void;

/// `__gcc_personality_v0`.
///
/// # Safety
///
/// An unwinder is calling this about a frame of C code.
#[inline]
pub unsafe fn c_personality(
    version: c_int,
    actions: c_int,
    exception: *mut Exception,
    context: Opaque,
) -> Reason {
    if version != VERSION {
        return Reason::FATAL_PHASE1_ERROR;
    } else if actions & action::CLEANUP_PHASE == 0 {
        return Reason::CONTINUE_UNWIND;
    }
    // SAFETY: the context is the calling unwinder's, and so are the accessors.
    unsafe {
        let landing_pad = match landing_pad(context) {
            Ok(Some(landing_pad)) => landing_pad,
            // Unlike C++, C lets an exception pass a call that the table does not list.
            Ok(None) => return Reason::CONTINUE_UNWIND,
            Err(_) => return Reason::FATAL_PHASE2_ERROR,
        };
        for (register, value) in EXCEPTION_DATA.into_iter().zip([exception.expose_provenance(), 0])
        {
            call!(_Unwind_SetGR(context => Opaque, register.into() => c_int, value => usize));
        }
        call!(_Unwind_SetIP(context => Opaque, landing_pad as usize => usize));
    }
    Reason::INSTALL_CONTEXT
}

/// # Safety
///
/// As for [`c_personality`].
#[inline]
unsafe fn landing_pad(context: Opaque) -> Result<Option<u64>> {
    // SAFETY: as there; and the LSDA is that of a frame on this thread's stack.
    unsafe {
        let lsda = call!(_Unwind_GetLanguageSpecificData(context => Opaque) -> usize) as u64;
        if lsda == 0 {
            return Ok(None);
        }
        let mut interrupted = 0;
        let ip = call!(_Unwind_GetIPInfo(context => Opaque, &raw mut interrupted => *mut c_int) -> usize)
            as u64;
        let function = call!(_Unwind_GetRegionStart(context => Opaque) -> usize) as u64;
        let mut bases = Bases { function, ..Bases::default() };
        // LLVM's unwinder aborts if it is asked for these, so ask only if the first field needs one.
        match DwEhPe(memory().cursor(lsda).byte()?).application() {
            dw::DW_EH_PE_textrel => {
                bases.text = call!(_Unwind_GetTextRelBase(context => Opaque) -> usize) as u64
            }
            dw::DW_EH_PE_datarel => {
                bases.data = call!(_Unwind_GetDataRelBase(context => Opaque) -> usize) as u64
            }
            _ => {}
        }
        let pc = ip.wrapping_sub((interrupted == 0).into());
        let site = Lsda::parse_at(memory(), lsda, bases)?.call_site_at(pc)?;
        Ok(site.and_then(|site| site.landing_pad()))
    }
}
