//! The C functions that start no walk.

use core::ffi::c_int;

use crate::live::Unwinder;
use crate::live::tables::Tables;
use crate::live::throw::itanium::{Exception, Reason};
use crate::live::walk::{Context, STACK_POINTER};

/// # Safety
///
/// `exception` is valid, and is not used again.
pub unsafe fn delete(exception: *mut Exception) {
    // SAFETY: the exception's owner supplied this function to free it.
    unsafe {
        (*exception).cleanup.inspect(|free| free(Reason::FOREIGN_EXCEPTION_CAUGHT, exception))
    };
}

/// The FDE's address, or zero. `bases` is a `struct dwarf_eh_bases`: text, data and function.
///
/// # Safety
///
/// Any code at `pc` stays loaded, and `bases` is writable.
#[inline(always)]
pub unsafe fn find_fde<T: Tables, const SLOTS: usize>(
    unwinder: &Unwinder<T, SLOTS>,
    pc: usize,
    bases: *mut [usize; 3],
) -> usize {
    // SAFETY: the caller vouches for both.
    unsafe {
        let Some((fde, found)) = unwinder.find_fde(pc) else { return 0 };
        bases.write(found.map(|base| base as usize));
        fde as usize
    }
}

/// Zero for a register that the context does not have.
///
/// # Safety
///
/// The context is one that an unwinder is showing to the caller.
#[inline(always)]
pub unsafe fn register(context: &mut Context, register: c_int) -> usize {
    // libgcc's contexts leave the stack pointer out when it is the CFA.
    let missing = if register as usize == STACK_POINTER { context.cfa } else { 0 };
    // SAFETY: the place is in the context, or in a frame that is on the stack.
    context.place(register as usize).map_or(missing, |place| unsafe { *place })
}

/// # Safety
///
/// As for [`register`].
#[inline(always)]
pub unsafe fn set_register(context: &mut Context, register: c_int, value: usize) {
    if let Some(place) = context.place(register as usize) {
        // SAFETY: the place is in the context, or in a frame that is on the stack.
        unsafe { *place = value };
    }
}

macro_rules! getters {
    ($($getter:ident: $field:ident,)*) => {$(
        #[inline(always)]
        pub fn $getter(&self) -> usize {
            self.$field
        }
    )*};
}

#[allow(missing_docs, reason = "each is the C accessor of the same name")]
impl Context {
    getters! {
        get_ip: ip,
        get_cfa: cfa,
        get_lsda: lsda,
        get_function: function,
        get_text_base: text_base,
        get_data_base: data_base,
    }

    #[inline(always)]
    pub fn get_interrupted(&self) -> c_int {
        self.is_interrupted().into()
    }

    #[inline(always)]
    pub fn put_ip(&mut self, ip: usize) {
        self.ip = ip;
    }
}
