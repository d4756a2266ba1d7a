//! The C symbols. They are macros so that they exist only in the crate that asks.

/// Defines a whole program interpreter over a `static` [`Platform`](crate::Platform): an `ld.so` that
/// starts programs, and has the C functions of [`HEADER`](crate::libc_support::HEADER).
///
/// ```text
/// interpreter!(OS);
/// interpreter!(OS, thread_block = 128, hooks = MyHooks, dl = Constants::FREEBSD);
/// ```
///
/// `thread_block` is how many bytes the C library wants beside each thread pointer, `hooks` are
/// [`Hooks`](crate::start::Hooks), and `dl` is the [`Constants`](crate::dl::Constants) of a system whose
/// `<dlfcn.h>` is not glibc's. Any may be left out.
///
/// See [`start`](crate::start) for how to link it. Export what you need of
/// `underpin_*; dl*; __cxa_*; *_tls_get_addr; _dl_debug_state;` and link the C library against the
/// result. What is not exported is not linked in.
///
/// To save code, a panic says what and where only in a build with debug assertions.
#[doc(hidden)]
#[macro_export]
macro_rules! interpreter {
    (
        $platform:path $(, thread_block = $size:expr)? $(, hooks = $hooks:expr)? $(, dl = $dl:expr)?
        $(,)?
    ) => {
        const _: () = {
            $crate::__heaps_and_tls!($platform);
            static UNDERPIN_LOADER: $crate::Loader = $crate::Loader::new(
                &$platform,
                &$crate::libc_support::__private::LibcEmbedder(&UNDERPIN_TLS),
            );
            $crate::start::__private::panic_handler!($platform, with_details = cfg!(debug_assertions));
            $crate::__memory_functions!();
            $crate::__no_unwinder!();
            $crate::interpreter_entry!(
                UNDERPIN_LOADER,
                $crate::libc_support::__private::LibcHooks::new(
                    $crate::__first!($($hooks,)? (),),
                    $crate::__first!($($size,)? 0,),
                    &UNDERPIN_HEAPS,
                )
            );
            $crate::__opening_functions!($($dl)?);
        };

        // Apart, so that these imports do not hide the caller's names.
        const _: () = {
            use ::core::ffi::{c_char, c_int, c_void};
            use $crate::dl;

            $crate::builtin_loader!();

            $crate::__c_symbols! {
                // The interpreter has done this by the time that the program starts.
                fn underpin_set_up(_stack: *mut usize) {}
                fn underpin_run_constructors(_stack: *mut usize) { $crate::start::run_initialisers() }

                fn dl_iterate_phdr(
                    visit: unsafe extern "C-unwind" fn(*mut dl::PhdrInfo, usize, *mut c_void) -> c_int,
                    data: *mut c_void
                ) -> c_int {
                    dl::dl_iterate_phdr(visit, data)
                }
                fn dladdr(address: *const c_void, info: *mut dl::AddressInfo) -> c_int {
                    dl::dladdr(address, info)
                }
                fn dlclose(handle: *mut c_void) -> c_int { dl::dlclose(handle) }
                fn dlerror() -> *mut c_char { dl::dlerror() }
                fn dlinfo(handle: *mut c_void, request: c_int, answer: *mut c_void) -> c_int {
                    dl::dlinfo(handle, request, answer)
                }
            }
        };
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! __first {
    ($first:expr, $($rest:expr,)*) => {
        $first
    };
}

/// The functions that take the constants of `<dlfcn.h>`.
#[doc(hidden)]
#[macro_export]
macro_rules! __opening_functions {
    () => {
        $crate::__export_with_caller! {
            dlopen = 2, $crate::dl::dlopen_from;
            dlmopen = 3, $crate::dl::dlmopen_from;
            dlsym = 2, $crate::dl::dlsym_from;
            dlvsym = 3, $crate::dl::dlvsym_from;
        }
    };
    ($constants:expr) => {
        const UNDERPIN_DL: $crate::dl::Constants = $constants;
        const _: () = {
            use ::core::ffi::{c_char, c_int, c_long, c_void};
            type Text = *const c_char;
            type Pointer = *mut c_void;

            unsafe extern "C" fn open(name: Text, flags: c_int, caller: Pointer) -> Pointer {
                // SAFETY: the C caller upholds the same contract, here and below.
                unsafe { $crate::dl::dlopen_from(name, UNDERPIN_DL.flags(flags), caller) }
            }
            unsafe extern "C" fn open_in(
                space: c_long,
                name: Text,
                flags: c_int,
                caller: Pointer,
            ) -> Pointer {
                // SAFETY: as above.
                unsafe { $crate::dl::dlmopen_from(space, name, UNDERPIN_DL.flags(flags), caller) }
            }
            unsafe extern "C" fn find(handle: Pointer, name: Text, caller: Pointer) -> Pointer {
                // SAFETY: as above.
                unsafe { find_version(handle, name, ::core::ptr::null(), caller) }
            }
            unsafe extern "C" fn find_version(
                handle: Pointer,
                name: Text,
                version: Text,
                caller: Pointer,
            ) -> Pointer {
                // SAFETY: as above.
                unsafe { UNDERPIN_DL.symbol(handle, name, version, caller) }
            }

            $crate::__export_with_caller! {
                dlopen = 2, open;
                dlmopen = 3, open_in;
                dlsym = 2, find;
                dlvsym = 3, find_version;
            }
        };
    };
}

/// Defines the C functions of [`HEADER`](crate::libc_support::HEADER) for a binary that calls
/// [`builtin::set_up`](crate::libc_support::builtin::set_up): all but the two for an entry point, and
/// the `dl` ones. The binary needs it if it has C or C++ of its own, or an unwinder, which finds
/// modules by `underpin_locate`.
#[doc(hidden)]
#[macro_export]
macro_rules! builtin_loader {
    () => {
        $crate::__libc_functions!($crate::libc_support::__private::locate);
        const _: () = {
            $crate::__c_symbols! {
                fn __cxa_thread_atexit_impl(
                    destructor: $crate::libc_support::__private::Destructor,
                    object: *mut ::core::ffi::c_void,
                    library: *const ::core::ffi::c_void
                ) -> ::core::ffi::c_int {
                    $crate::dl::cxa_thread_atexit(destructor, object, library)
                }
            }
        };
    };
}

/// Defines the C functions of [`HEADER`](crate::libc_support::HEADER) for a static program, with a
/// global allocator and a panic handler. `thread_block`, which may be left out, is how many bytes the
/// C library wants beside each thread pointer. `memcpy` and its kin are left to that library.
///
/// There is no loader, so `dlopen` and `dlsym` fail and `dlerror` says why.
#[doc(hidden)]
#[macro_export]
macro_rules! static_runtime {
    ($platform:path $(,)?) => {
        $crate::static_runtime!($platform, thread_block = 0);
    };
    ($platform:path, thread_block = $size:expr $(,)?) => {
        const _: () = {
            $crate::__heaps_and_tls!($platform);
            $crate::runtime_support!($platform, beside_libc);
            static UNDERPIN_PLATFORM: &dyn $crate::Platform = &$platform;
            const UNDERPIN_THREAD_BLOCK: usize = $size;
            $crate::__c_symbols! {
                fn underpin_set_up(_stack: *mut usize) {
                    $crate::libc_support::static_program::set_up(
                        UNDERPIN_PLATFORM, &UNDERPIN_TLS, &UNDERPIN_HEAPS, UNDERPIN_THREAD_BLOCK,
                    )
                }
            }
        };

        // Apart, so that these imports do not hide the caller's names.
        const _: () = {
            use ::core::ffi::{c_char, c_int, c_void};
            use ::core::ptr::null_mut;
            use $crate::dl::PhdrInfo;
            use $crate::libc_support::static_program::{self as program, refuse};
            use $crate::start::Stack;

            $crate::__libc_functions!(program::locate);

            $crate::__c_symbols! {
                fn underpin_run_constructors(stack: *mut usize) {
                    program::run_constructors(&Stack::new(stack))
                }
                fn __cxa_thread_atexit_impl(
                    destructor: $crate::libc_support::__private::Destructor,
                    object: *mut c_void,
                    _library: *const c_void
                ) -> c_int {
                    program::at_thread_exit(destructor, object).map_or(-1, |()| 0)
                }
                fn dl_iterate_phdr(
                    visit: unsafe extern "C" fn(*mut PhdrInfo, usize, *mut c_void) -> c_int,
                    data: *mut c_void
                ) -> c_int {
                    visit(&mut program::describe(), size_of::<PhdrInfo>(), data)
                }
                // These read none of their arguments.
                fn dlopen() -> *mut c_void { refuse(null_mut()) }
                fn dlmopen() -> *mut c_void { refuse(null_mut()) }
                fn dlsym() -> *mut c_void { refuse(null_mut()) }
                fn dlvsym() -> *mut c_void { refuse(null_mut()) }
                fn dlclose() -> c_int { refuse(-1) }
                fn dlinfo() -> c_int { refuse(-1) }
                fn dladdr() -> c_int { 0 }
                fn dlerror() -> *const c_char { program::refusal() }
            }
        };
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! __heaps_and_tls {
    ($platform:path) => {
        #[global_allocator]
        static UNDERPIN_HEAP: $crate::start::Heap = $crate::start::Heap::new(&$platform);
        static UNDERPIN_TLS_HEAP: $crate::start::Heap = $crate::start::Heap::new(&$platform);
        static UNDERPIN_HEAPS: [&$crate::start::Heap; 2] = [&UNDERPIN_HEAP, &UNDERPIN_TLS_HEAP];
        static UNDERPIN_TLS: $crate::libc_support::__private::Runtime =
            $crate::libc_support::__private::Runtime::new(&UNDERPIN_TLS_HEAP);
    };
}

/// The functions that are the same with and without an interpreter.
#[doc(hidden)]
#[macro_export]
macro_rules! __libc_functions {
    ($locate:path) => {
        const _: () = {
            use ::core::ffi::{c_int, c_void};
            use ::core::ptr::NonNull;
            use $crate::libc_support as support;
            use $crate::libc_support::__private::{CLocation, Destructor, TlsIndex, tls_get_addr};

            $crate::__c_symbols! {
                fn underpin_thread_create() -> Option<NonNull<u8>> { support::create_thread().ok() }
                fn underpin_thread_size() -> usize { support::thread_size() }
                fn underpin_thread_create_in(memory: NonNull<u8>) -> Option<NonNull<u8>> {
                    support::create_thread_in(memory).ok()
                }
                fn underpin_thread_release(pointer: NonNull<u8>) { support::release_thread(pointer) }
                fn underpin_thread_block(pointer: *mut u8) -> *mut u8 { support::thread_block(pointer) }
                fn underpin_thread_destroy(pointer: Option<NonNull<u8>>) {
                    pointer.map_or((), |pointer| support::destroy_thread(pointer))
                }
                fn underpin_run_thread_destructors() { support::run_thread_destructors() }
                fn underpin_run_exit_destructors() { support::run_exit_destructors() }
                fn underpin_before_fork() { support::before_fork() }
                fn underpin_after_fork_in_parent() { support::after_fork_in_parent() }
                fn underpin_after_fork_in_child() { support::after_fork_in_child() }
                fn underpin_locate(address: usize, location: *mut CLocation) -> bool {
                    $locate(address).map(|found| location.write(found)).is_some()
                }
                fn __cxa_atexit(run: Destructor, object: *mut c_void, library: *const c_void) -> c_int {
                    support::__private::cxa_atexit(run, object, library)
                }
                fn __cxa_finalize(library: *const c_void) { support::finalise_library(library) }
                fn __tls_get_addr(index: &TlsIndex) -> *mut u8 { tls_get_addr(index) }
            }
            $crate::__architecture_symbols!();
        };
    };
}
