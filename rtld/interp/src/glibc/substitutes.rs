//! The symbols of libc and of its helper whose place we take. A library that interposes on one of
//! them still comes first, and finds ours with `RTLD_NEXT`.

use core::ffi::{c_int, c_void};
use core::ptr;

use underpin_elf::{Segment, SegmentKind, Vaddr};
use underpin_rtld::{Object, dl};

use super::layout::Facts;
use super::{backtrace, glibc, threads, without_hook};
use crate::interpreter::LOADER;
use crate::linux::PAGE;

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
        // It would walk glibc's lists of objects, which do not exist.
        b"_dl_find_dso_for_object" => no_object as *const (),
        // Their IFUNC resolvers would choose the vDSO's, but some ask glibc's loader to find it.
        b"time" => return Some(glibc().vdso.time).filter(|&time| time != 0),
        b"gettimeofday" | b"__gettimeofday" => {
            return Some(glibc().vdso.gettimeofday).filter(|&function| function != 0);
        }
        _ => return glibc().facts.without_hook.and_then(|_| without_hook::substitute(name)),
    };
    Some(address.expose_provenance())
}

extern "C" fn no_object(_address: usize) -> *const c_void {
    ptr::null()
}

/// Replaces the helper's functions that libc calls through `_rtld_global_ro`, and not by name.
///
/// # Safety
///
/// The helper is relocated, its RELRO is still writable, and there is one thread.
pub unsafe fn fill_function_table(facts: &Facts) {
    const WORD: usize = size_of::<usize>();
    // SAFETY: the cross-checks located the fields, and each function has its field's type.
    unsafe {
        facts.without_hook.inspect(|&first| facts.memory.set(first, without_hook::functions()));
        let Some(find_object) = facts.find_object else { return };
        facts.memory.set(find_object - WORD, free_nothing as *const ());
        facts.memory.set(find_object, dl::dl_find_object as *const ());
        // From 2.42 `_dl_readonly_area` follows. In 2.35 a function does that libc never calls.
        for field in (find_object + WORD..facts.dlfcn_hook).step_by(WORD) {
            facts.memory.set(field, is_read_only as *const ());
        }
    }
}

/// The loader's part of `__libc_freeres`, which leak checkers call. Nothing of ours is from `malloc`.
extern "C" fn free_nothing() {}

/// `_dl_readonly_area`: a fortified `printf` obeys `%n` only in a format that cannot be written.
extern "C" fn is_read_only(start: usize, size: usize) -> c_int {
    const READ_ONLY: c_int = 0;
    const WRITABLE: c_int = 1;
    /// libc then reads `/proc/self/maps`.
    const UNKNOWN: c_int = 2;
    let Some(location) = LOADER.locate(start) else { return UNKNOWN };
    // SAFETY: a link map is the start of its object, and the caller is using that object's data.
    let object: &Object = unsafe { &*ptr::with_exposed_provenance(location.link_map) };
    let (segments, bias) = (object.program_headers(), object.bias());
    let Some(home) = segments.containing(Vaddr(start.wrapping_sub(bias) as u64), size as u64)
    else {
        return UNKNOWN;
    };
    let is_protected = |relro: Segment| {
        relro.vaddr.in_memory(bias) <= start
            && start + size <= relro.end().in_memory(bias) & !(PAGE - 1)
    };
    let is_in_relro = segments.find(SegmentKind::RELRO).is_some_and(is_protected);
    if home.permissions.write && !is_in_relro { WRITABLE } else { READ_ONLY }
}
