//! The C interface. The macros define its symbols in whichever crate invokes them, and the rest of
//! this module is what they expand to. That is no part of the API.

use core::ffi::{c_int, c_void};

pub use super::arch::land;
pub use super::c_personality::c_personality;
pub use super::context::Context;
pub use super::itanium::{Exception, Reason, Stop, Trace};

use super::Unwinder;
use super::context::STACK_POINTER;
use super::tables::Tables;
use super::throw::Failure;
use crate::Error;

/// Defines the `_Unwind_*` functions and `__gcc_personality_v0`, served by a static [`Unwinder`].
///
/// Invoke it once, in the final program or library. (A feature would do the same to every other
/// binary in the workspace.)
///
/// `on_failure` is a `fn(&Error)`. It is told why an exception could not be thrown, unless the
/// stack merely had no handler, just before the thrower is told. If unwinding fails between two
/// cleanups there is nobody to return to, and the unwinder panics.
///
/// ```
/// use underpin_unwind::{Unwinder, export_unwinder, tables::DlIteratePhdr};
///
/// static UNWINDER: Unwinder<DlIteratePhdr> = Unwinder::new(DlIteratePhdr);
/// export_unwinder!(UNWINDER, on_failure = |error| eprintln!("cannot throw: {error}"));
///
/// fn main() {
///     assert!(std::panic::catch_unwind(|| panic!("unwound by Underpin")).is_err());
/// }
/// ```
///
/// The unwinder must be a plain `static`. A `const` would be a new one, cache and all, on the stack
/// of each throw.
///
/// ```compile_fail,E0515
/// # use underpin_unwind::{Unwinder, export_unwinder, tables::StaticImage};
/// const UNWINDER: Unwinder<StaticImage> = Unwinder::new(StaticImage);
/// export_unwinder!(UNWINDER);
/// # fn main() {}
/// ```
///
/// ```compile_fail,E0133
/// # use underpin_unwind::{Unwinder, export_unwinder, tables::StaticImage};
/// static mut UNWINDER: Unwinder<StaticImage> = Unwinder::new(StaticImage);
/// export_unwinder!(UNWINDER);
/// # fn main() {}
/// ```
#[macro_export]
macro_rules! export_unwinder {
    ($unwinder:path) => {
        $crate::export_unwinder!($unwinder, on_failure = |_| {});
    };
    ($unwinder:path, on_failure = $on_failure:expr) => {
        const _: () = {
            // The caller's words are resolved here, where the names below cannot capture them.
            use $unwinder as __UNWINDER;
            const __ON_FAILURE: fn(&$crate::Error) = $on_failure;
            // The expansion borrows it in `unsafe` blocks, so check here that safe code could.
            const _: fn() -> &'static dyn ::core::marker::Sync = || &__UNWINDER;
            $crate::__export_unwinder!(__UNWINDER, __ON_FAILURE);
        };
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! __export_unwinder {
    ($unwinder:ident, $on_failure:ident) => {
        const _: () = {
            use ::core::ffi::{c_int, c_void};
            use $crate::__private::{self as abi, Context, Exception, Reason, Stop, Trace};

            $crate::__entry_points! {
                fn _Unwind_RaiseException(exception: *mut Exception, _: usize, _: usize; caller) {
                    abi::raise(&$unwinder, exception, caller, $on_failure)
                }
                fn _Unwind_Resume(exception: *mut Exception, _: usize, _: usize; caller) {
                    abi::resume(&$unwinder, exception, caller)
                }
                fn _Unwind_ForcedUnwind(exception: *mut Exception, stop: Stop, with: usize; caller) {
                    abi::force(&$unwinder, exception, (stop, with), caller, $on_failure)
                }
                fn _Unwind_Backtrace(trace: Trace, argument: *mut c_void, _: usize; caller) {
                    abi::backtrace(&$unwinder, trace, argument, caller)
                }
            }

            #[unsafe(naked)]
            #[unsafe(no_mangle)]
            unsafe extern "C-unwind" fn _Unwind_Resume_or_Rethrow() {
                $crate::__rethrow!(_Unwind_RaiseException, _Unwind_Resume)
            }

            $crate::__c_functions! {
                fn _Unwind_DeleteException(exception: *mut Exception) { abi::delete(exception) }
                fn _Unwind_GetGR(context: &mut Context, register: c_int) -> usize {
                    abi::register(context, register)
                }
                fn _Unwind_SetGR(context: &mut Context, register: c_int, value: usize) {
                    abi::set_register(context, register, value)
                }
                fn _Unwind_GetIP(context: &Context) -> u64 { context.get_ip() }
                fn _Unwind_GetIPInfo(context: &Context, interrupted: *mut c_int) -> u64 {
                    interrupted.write(context.get_interrupted());
                    context.get_ip()
                }
                fn _Unwind_SetIP(context: &mut Context, ip: u64) { context.put_ip(ip) }
                fn _Unwind_GetCFA(context: &Context) -> u64 { context.get_cfa() }
                fn _Unwind_GetLanguageSpecificData(context: &Context) -> u64 { context.get_lsda() }
                fn _Unwind_GetRegionStart(context: &Context) -> u64 { context.get_function() }
                fn _Unwind_GetTextRelBase(context: &Context) -> u64 { context.get_text_base() }
                fn _Unwind_GetDataRelBase(context: &Context) -> u64 { context.get_data_base() }
                fn _Unwind_Find_FDE(pc: usize, bases: *mut [u64; 3]) -> u64 {
                    abi::find_fde(&$unwinder, pc, bases)
                }
                fn _Unwind_FindEnclosingFunction(return_address: usize) -> u64 {
                    let mut bases = [0; 3];
                    abi::find_fde(&$unwinder, return_address.wrapping_sub(1), &raw mut bases);
                    bases[2]
                }
                fn __gcc_personality_v0(
                    version: c_int,
                    actions: c_int,
                    _class: u64,
                    exception: *mut Exception,
                    context: *mut c_void
                ) -> Reason {
                    abi::c_personality(version, actions, exception, context)
                }
            }
        };
    };
}

/// Defines functions that start a walk at their caller. Each body gets three arguments, used or
/// not, and the caller's registers.
#[doc(hidden)]
#[macro_export]
macro_rules! __entry_points {
    ($(fn $name:ident($($argument:tt: $type:ty),*; $caller:ident) { $($body:tt)* })*) => {$(
        // Not "C": the compiler would then leave the invoking crate's own calls to `_Unwind_Resume`
        // out of its exception tables.
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        unsafe extern "C-unwind" fn $name() {
            $crate::__entry_point!($name::body)
        }

        #[allow(non_camel_case_types)]
        enum $name {}

        impl $name {
            unsafe extern "C" fn body($($argument: $type,)* $caller: &mut Context) -> Reason {
                // SAFETY: the C caller upholds the contract that the ABI gives this function.
                unsafe { $($body)* }
            }
        }
    )*};
}

#[doc(hidden)]
#[macro_export]
macro_rules! __c_functions {
    ($(fn $name:ident($($argument:ident: $type:ty),*) $(-> $result:ty)? { $($body:tt)* })*) => {$(
        #[unsafe(no_mangle)]
        #[allow(unused_unsafe)]
        unsafe extern "C" fn $name($($argument: $type),*) $(-> $result)? {
            // SAFETY: the C caller upholds the contract that the ABI gives this function.
            unsafe { $($body)* }
        }
    )*};
}

#[inline(always)]
fn answer<T: Tables, const SLOTS: usize>(
    unwinder: &Unwinder<T, SLOTS>,
    outcome: Result<(), Failure>,
    on_failure: fn(&Error),
) -> Reason {
    let Err(failure) = outcome else { return Reason::INSTALL_CONTEXT };
    // SAFETY: the frame that the walk failed at is still on the stack.
    failure.cause.filter(|cause| !unsafe { unwinder.is_end_of_program(cause) }).inspect(on_failure);
    failure.reason
}

/// # Safety
///
/// `caller` is from the entry point that called this, and `exception` is valid.
#[inline(always)]
pub unsafe fn raise<T: Tables, const SLOTS: usize>(
    unwinder: &Unwinder<T, SLOTS>,
    exception: *mut Exception,
    caller: &mut Context,
    on_failure: fn(&Error),
) -> Reason {
    // SAFETY: the caller's promise is the same.
    answer(unwinder, unsafe { unwinder.raise(exception, caller) }, on_failure)
}

/// # Safety
///
/// As for [`raise`], and the exception has just been through a cleanup.
#[inline(always)]
pub unsafe fn resume<T: Tables, const SLOTS: usize>(
    unwinder: &Unwinder<T, SLOTS>,
    exception: *mut Exception,
    caller: &mut Context,
) -> Reason {
    // SAFETY: the exception says which kind of unwinding it is in.
    let outcome = unsafe {
        match (*exception).stop {
            None => {
                caller.begin();
                if unwinder.reach_cleanup(caller, exception) {
                    return Reason::INSTALL_CONTEXT;
                }
                unwinder.resume(exception, caller)
            }
            Some(stop) => unwinder.force(exception, stop, caller),
        }
    };
    outcome.map_or_else(|failure| cannot_resume(failure.cause), |()| Reason::INSTALL_CONTEXT)
}

#[cold]
fn cannot_resume(cause: Option<Error>) -> ! {
    match cause {
        Some(cause) => panic!("cannot resume unwinding: {cause}"),
        None => panic!("cannot resume unwinding: no frame took the exception"),
    }
}

/// # Safety
///
/// As for [`raise`], and the stop function can be called with its argument.
#[inline(always)]
pub unsafe fn force<T: Tables, const SLOTS: usize>(
    unwinder: &Unwinder<T, SLOTS>,
    exception: *mut Exception,
    (stop, argument): (Stop, usize),
    caller: &mut Context,
    on_failure: fn(&Error),
) -> Reason {
    // SAFETY: the caller's promise is the same.
    unsafe {
        ((*exception).stop, (*exception).target) = (Some(stop), argument);
        answer(unwinder, unwinder.force(exception, stop, caller), on_failure)
    }
}

/// # Safety
///
/// `caller` is from the entry point that called this, and `trace` can be called with `argument`.
#[inline(always)]
pub unsafe fn backtrace<T: Tables, const SLOTS: usize>(
    unwinder: &Unwinder<T, SLOTS>,
    trace: Trace,
    argument: *mut c_void,
    caller: &mut Context,
) -> Reason {
    // SAFETY: the caller's promise is the same.
    unsafe { unwinder.backtrace(trace, argument, caller) }
}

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
pub unsafe fn find_fde<T: Tables, const SLOTS: usize>(
    unwinder: &Unwinder<T, SLOTS>,
    pc: usize,
    bases: *mut [u64; 3],
) -> u64 {
    // SAFETY: the caller vouches for both.
    unsafe {
        let Ok(fde) = unwinder.tables.find(pc).and_then(|found| found.fde()) else { return 0 };
        bases.write([fde.bases.text, fde.bases.data, fde.bases.function]);
        fde.address()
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
    context.place(register as usize).map_or(missing, |place| unsafe { *place }) as usize
}

/// # Safety
///
/// As for [`register`].
#[inline(always)]
pub unsafe fn set_register(context: &mut Context, register: c_int, value: usize) {
    if let Some(place) = context.place(register as usize) {
        // SAFETY: the place is in the context, or in a frame that is on the stack.
        unsafe { *place = value as u64 };
    }
}

macro_rules! getters {
    ($($getter:ident: $field:ident,)*) => {$(
        #[inline(always)]
        pub fn $getter(&self) -> u64 {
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
    pub fn put_ip(&mut self, ip: u64) {
        self.ip = ip;
    }
}
