//! The C interface. The macros define its symbols in whichever crate invokes them, and the rest of
//! this module is what they expand to. That is no part of the API.

mod accessors;
mod c_personality;
mod entry_points;
pub mod llvm;

pub use super::arch::land;
pub use super::observer::{Job, Miss, Observer};
pub use super::throw::itanium::{Exception, Reason, Stop, Trace};
pub use super::walk::Context;
pub use accessors::{delete, find_fde, register, set_register};
pub use c_personality::c_personality;
pub use entry_points::{backtrace, force, raise, resume};

/// Defines the `_Unwind_*` functions and `__gcc_personality_v0`, served by a static
/// [`Unwinder`](crate::Unwinder).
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
                    abi::force(&$unwinder, exception, stop, with, caller, $on_failure)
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
                fn _Unwind_GetIP(context: &Context) -> usize { context.get_ip() }
                fn _Unwind_GetIPInfo(context: &Context, interrupted: *mut c_int) -> usize {
                    interrupted.write(context.get_interrupted());
                    context.get_ip()
                }
                fn _Unwind_SetIP(context: &mut Context, ip: usize) { context.put_ip(ip) }
                fn _Unwind_GetCFA(context: &Context) -> usize { context.get_cfa() }
                fn _Unwind_GetLanguageSpecificData(context: &Context) -> usize { context.get_lsda() }
                fn _Unwind_GetRegionStart(context: &Context) -> usize { context.get_function() }
                fn _Unwind_GetTextRelBase(context: &Context) -> usize { context.get_text_base() }
                fn _Unwind_GetDataRelBase(context: &Context) -> usize { context.get_data_base() }
                fn _Unwind_Find_FDE(pc: usize, bases: *mut [usize; 3]) -> usize {
                    abi::find_fde(&$unwinder, pc, bases)
                }
                fn _Unwind_FindEnclosingFunction(return_address: usize) -> usize {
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
