//! The symbols of libc and of its helper whose place we take. A library that interposes on one of
//! them still comes first, and finds ours with `RTLD_NEXT`.

use core::ffi::c_void;
use core::ptr;

use underpin_rtld::dl;
use underpin_rtld::start::Aux;

use super::{backtrace, glibc, threads};
use crate::interpreter::LOADER;

/// What to use for glibc's definition of `name`. The loader itself supplies `__tls_get_addr`.
pub fn substitute(name: &[u8]) -> Option<usize> {
    let address = match name {
        b"_dl_allocate_tls" => threads::allocate_tls as *const (),
        b"_dl_allocate_tls_init" => threads::reuse_tls as *const (),
        b"_dl_deallocate_tls" => threads::deallocate_tls as *const (),
        b"__cxa_thread_atexit_impl" => dl::cxa_thread_atexit as *const (),
        b"dl_iterate_phdr" => dl::dl_iterate_phdr as *const (),
        b"_dl_find_object" => dl::dl_find_object as *const (),
        b"_r_debug" => ptr::from_ref(LOADER.debug_interface()).cast(),
        b"backtrace_symbols" => backtrace::backtrace_symbols as *const (),
        b"backtrace_symbols_fd" => backtrace::backtrace_symbols_fd as *const (),
        // These two walk lists of glibc's own, which do not exist.
        b"_dl_find_dso_for_object" => no_object as *const (),
        b"__libc_freeres" => keep_memory as *const (),
        b"getauxval" | b"__getauxval" => getauxval as *const (),
        // Their IFUNC resolvers would choose the vDSO's, but some ask glibc's loader to find it.
        b"time" => return Some(glibc().vdso.time).filter(|&time| time != 0),
        b"gettimeofday" | b"__gettimeofday" => {
            return Some(glibc().vdso.gettimeofday).filter(|&function| function != 0);
        }
        _ => return None,
    };
    Some(address.expose_provenance())
}

extern "C" fn no_object(_address: usize) -> *const c_void {
    ptr::null()
}

/// Leak checkers call this at exit. What libc would have freed shows as still reachable instead.
extern "C" fn keep_memory() {}

/// libc reads the vector itself, except for this one entry, whose copy has no fixed place.
extern "C" fn getauxval(kind: usize) -> usize {
    if kind == Aux::HARDWARE_CAPABILITIES_2.0 { glibc().hwcap2 } else { (glibc().getauxval)(kind) }
}
