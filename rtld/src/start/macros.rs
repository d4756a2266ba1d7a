//! The symbols of an interpreter. They are macros so that they exist only in the crate that asks.

/// Defines a whole program interpreter, from a `static` [`Platform`](crate::Platform) and optionally
/// some [`Hooks`](crate::start::Hooks). It searches `/lib` and `/usr/lib`. See [`start`](crate::start)
/// for how to link it.
///
/// It is [`runtime_support!`](crate::runtime_support), a global [`Heap`](crate::start::Heap), a
/// [`Loader`](crate::Loader) and [`interpreter_entry!`](crate::interpreter_entry). Use those instead
/// to supply an [`Embedder`](crate::Embedder) of your own.
#[macro_export]
macro_rules! interpreter {
    ($platform:path) => {
        $crate::interpreter!($platform, ());
    };
    ($platform:path, $hooks:expr) => {
        const _: () = {
            use $crate::start::{Heap, Plain, Runtime};

            #[global_allocator]
            static UNDERPIN_HEAP: Heap = Heap::new(&$platform);
            static UNDERPIN_TLS_HEAP: Heap = Heap::new(&$platform);
            static UNDERPIN_TLS: Runtime = Runtime::new(&UNDERPIN_TLS_HEAP);
            static UNDERPIN_LOADER: $crate::Loader =
                $crate::Loader::new(&$platform, &Plain(&UNDERPIN_TLS));

            $crate::runtime_support!($platform, without_unwinder);
            $crate::interpreter_entry!(UNDERPIN_LOADER, $hooks);
        };
    };
}

/// Defines `_start`, which starts a program with a `static` [`Loader`](crate::Loader) and some
/// [`Hooks`](crate::start::Hooks), and `_dl_debug_state`, which debuggers look for by name.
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
                unsafe { $crate::start::run(loader, hooks, (stack, header), _dl_debug_state) }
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

/// Defines what compiled Rust needs where there is no C library: a panic handler that calls
/// [`Platform::abort`](crate::Platform::abort), and `memcpy`, `strlen` and their kin. With
/// `without_unwinder` it also satisfies the standard library's reference to `_Unwind_Resume`; with
/// `beside_libc` it leaves out the functions that a C library has.
#[macro_export]
macro_rules! runtime_support {
    ($platform:path, without_unwinder) => {
        $crate::runtime_support!($platform, without_unwinder, panic_details = true);
    };
    ($platform:path, without_unwinder, panic_details = $details:expr) => {
        $crate::runtime_support!(@panics $platform, $details);
        $crate::runtime_support!(@memory);

        const _: () = {
            #[unsafe(no_mangle)]
            extern "C" fn _Unwind_Resume() -> ! {
                panic!("an exception reached the interpreter")
            }
        };
    };
    ($platform:path, beside_libc) => {
        $crate::runtime_support!(@panics $platform, true);
    };
    (@panics $platform:path, $details:expr) => {
        const _: () = {
            #[panic_handler]
            fn panic(info: &::core::panic::PanicInfo<'_>) -> ! {
                if $details {
                    $crate::Platform::abort(&$platform, format_args!("underpin: {info}"))
                }
                let message = format_args!("underpin: internal error; debug assertions say more");
                $crate::Platform::abort(&$platform, message)
            }

            #[unsafe(no_mangle)]
            extern "C" fn rust_eh_personality(_version: i32, actions: i32) -> i32 {
                // No exception may pass, so report a fatal error of this phase. The thrower's own
                // runtime then ends the process, and can say what was thrown.
                const SEARCH_PHASE: i32 = 1;
                if actions & SEARCH_PHASE != 0 { 3 } else { 2 }
            }
        };
    };
    ($platform:path) => {
        $crate::runtime_support!($platform, beside_libc);
        $crate::runtime_support!(@memory);
    };
    (@memory) => {
        const _: () = {
            use ::core::ffi::c_int;
            use $crate::start::memory;

            // The compiler's own helpers ask whether there are faster atomic instructions.
            #[cfg(target_arch = "aarch64")]
            #[unsafe(no_mangle)]
            extern "C" fn getauxval(_kind: usize) -> usize {
                0
            }

            #[unsafe(no_mangle)]
            unsafe extern "C" fn memmove(to: *mut u8, from: *const u8, size: usize) -> *mut u8 {
                // SAFETY: the contract is the same.
                unsafe { memory::copy(to, from, size) };
                to
            }

            #[unsafe(no_mangle)]
            unsafe extern "C" fn memcpy(to: *mut u8, from: *const u8, size: usize) -> *mut u8 {
                // SAFETY: the contract is stricter.
                unsafe { memory::copy(to, from, size) };
                to
            }

            #[unsafe(no_mangle)]
            unsafe extern "C" fn memset(to: *mut u8, byte: c_int, size: usize) -> *mut u8 {
                // SAFETY: the contract is the same.
                unsafe { memory::fill(to, byte as u8, size) };
                to
            }

            #[unsafe(no_mangle)]
            unsafe extern "C" fn memcmp(left: *const u8, right: *const u8, size: usize) -> c_int {
                // SAFETY: the contract is the same.
                unsafe { memory::compare(left, right, size) }
            }

            #[unsafe(no_mangle)]
            unsafe extern "C" fn bcmp(left: *const u8, right: *const u8, size: usize) -> c_int {
                // SAFETY: the contract is the same.
                unsafe { memory::compare(left, right, size) }
            }

            #[unsafe(no_mangle)]
            unsafe extern "C" fn strlen(string: *const u8) -> usize {
                // SAFETY: the contract is the same.
                unsafe { memory::length(string) }
            }
        };
    };
}
