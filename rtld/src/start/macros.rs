//! The symbols of an interpreter. They are macros so that they exist only in the crate that asks.

/// Defines `_start`, which starts a program with a `static` [`Loader`](crate::Loader) and some
/// [`Hooks`](crate::start::Hooks), and `_dl_debug_state`, which debuggers look for by name.
#[doc(hidden)]
#[macro_export]
macro_rules! interpreter_entry {
    ($loader:path, $hooks:expr) => {
        const _: () = {
            #[unsafe(no_mangle)]
            #[unsafe(naked)]
            unsafe extern "C" fn _start() -> ! {
                $crate::__start_instructions!(underpin_begin)
            }

            unsafe extern "C" fn underpin_begin(stack: *mut usize, header: *const u8) -> ! {
                let (loader, hooks) = (&$loader, &$hooks);
                // SAFETY: only `_start` calls this, and only the kernel comes there.
                unsafe {
                    $crate::start::__private::run(loader, hooks, (stack, header), _dl_debug_state)
                }
            }

            #[unsafe(no_mangle)]
            #[inline(never)]
            extern "C" fn _dl_debug_state() {
                // Something to do, or the calls would be optimised away.
                ::core::hint::black_box(_dl_debug_state as extern "C" fn());
            }
        };
    };
}

/// Defines what compiled Rust needs where there is no C library.
///
/// | Form | Defines |
/// |---|---|
/// | `runtime_support!(OS, beside_libc)` | A panic handler that calls [`Platform::abort`](crate::Platform::abort), and the personality routine to which `core` refers |
/// | `runtime_support!(OS)` | Those, and `memcpy`, `strlen` and their kin |
/// | `runtime_support!(OS, without_unwinder)` | Those, and the `_Unwind_Resume` to which `alloc` refers |
#[doc(hidden)]
#[macro_export]
macro_rules! runtime_support {
    ($platform:path, beside_libc $(,)?) => {
        $crate::start::__private::panic_handler!($platform);
    };
    ($platform:path $(,)?) => {
        $crate::runtime_support!($platform, beside_libc);
        $crate::__memory_functions!();
    };
    ($platform:path, without_unwinder $(,)?) => {
        $crate::runtime_support!($platform);
        $crate::__no_unwinder!();
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! __no_unwinder {
    () => {
        const _: () = {
            #[unsafe(no_mangle)]
            extern "C" fn _Unwind_Resume() -> ! {
                panic!("an exception reached code that has no unwinder")
            }
        };
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! __memory_functions {
    () => {
        const _: () = {
            use ::core::ffi::c_int;
            use $crate::start::__private as memory;

            // The compiler's own helpers ask whether there are faster atomic instructions.
            #[cfg(target_arch = "aarch64")]
            #[unsafe(no_mangle)]
            extern "C" fn getauxval(_kind: usize) -> usize {
                0
            }

            $crate::__c_symbols! {
                fn memmove(to: *mut u8, from: *const u8, size: usize) -> *mut u8 {
                    memory::copy(to, from, size);
                    to
                }
                fn memcpy(to: *mut u8, from: *const u8, size: usize) -> *mut u8 {
                    memory::copy(to, from, size);
                    to
                }
                fn memset(to: *mut u8, byte: c_int, size: usize) -> *mut u8 {
                    memory::fill(to, byte as u8, size);
                    to
                }
                fn memcmp(left: *const u8, right: *const u8, size: usize) -> c_int {
                    memory::compare(left, right, size)
                }
                fn bcmp(left: *const u8, right: *const u8, size: usize) -> c_int {
                    memory::compare(left, right, size)
                }
                fn strlen(string: *const u8) -> usize { memory::length(string) }
            }
        };
    };
}
