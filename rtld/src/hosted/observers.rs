//! Shows our objects to the host's garbage collectors, profilers, leak checkers and backtraces.
//!
//! They ask glibc, through `dl_iterate_phdr`, `dladdr` and `_dl_find_object`. So each load points the
//! host's imports of those at functions of ours, which add to what the former ones answer.

use core::ffi::{c_int, c_void};
use core::ops::ControlFlow::{Break, Continue};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU64, AtomicUsize};
use core::{mem, ptr};

use super::libraries::soname;
use super::process::process;
use super::system_loader::{self, Listed};
use super::{LOADER, startup, unwinder};
use crate::dl::{self, AddressInfo, PhdrInfo};
use crate::glibc::Library;

/// What our own imports led to before the first was changed, or 0. They are glibc's functions, an
/// interposer's, or those of another copy of this loader.
static FORMER_ITERATE: AtomicUsize = AtomicUsize::new(0);
static FORMER_DLADDR: AtomicUsize = AtomicUsize::new(0);
/// How many objects glibc had ever loaded when we last looked.
static SEEN: AtomicU64 = AtomicU64::new(0);

/// The `dl_iterate_phdr` that lists every object but ours, once imports have been changed.
pub(super) fn former_iterate() -> Option<usize> {
    Some(FORMER_ITERATE.load(Acquire)).filter(|&function| function != 0)
}

/// Changes the imports of the libraries that glibc has loaded since the last call. The caller holds
/// the load lock, so none comes or goes meanwhile.
pub(super) fn redirect_new_libraries() {
    let added = system_loader::walk(0, |_, listed| Break(listed.0.added)).unwrap_or(0);
    let new = usize::try_from(added - SEEN.load(Relaxed)).unwrap_or(usize::MAX);
    if new == 0 {
        return;
    }
    if former_iterate().is_none() {
        FORMER_DLADDR.store(libc::dladdr as *const () as usize, Release);
        FORMER_ITERATE.store(system_loader::imported_iterate(), Release);
    }
    let mut count = 0;
    system_loader::walk::<()>(0, |position, _| {
        count = position + 1;
        Continue(())
    });
    // The new ones that are still loaded end the list.
    system_loader::walk::<()>(count.saturating_sub(new), |position, listed| {
        redirect(listed, position < startup::count());
        Continue(())
    });
    SEEN.store(added, Relaxed);
}

fn redirect(listed: &Listed<'_>, is_startup: bool) -> Option<()> {
    let dynamic = listed.dynamic()?;
    let is_only_us = listed.holds(dladdr as *const () as usize)
        && soname(Some(&dynamic)) == Some(b"libunderpin.so");
    // Underpin's unwinder is told of each object.
    let is_only_unwinder = listed.holds(unwinder::underpins_address()) && !listed.path().is_empty();
    if is_only_us || is_only_unwinder {
        return None;
    }
    let library = Library::of(dynamic)?;
    let point = |name: &[u8], former: usize, ours: *const ()| {
        // A program that is not position-independent may stand in for the function with its own PLT
        // entry. That must go on leading to glibc.
        for address in library.import_slots(name).filter(|_| !library.holds(former)) {
            // SAFETY: a GOT entry is an aligned word, which others only read whole or bind lazily.
            let slot = unsafe { AtomicUsize::from_ptr(ptr::with_exposed_provenance_mut(address)) };
            let (old, ours) = (slot.load(Relaxed), ours.expose_provenance());
            // Unbound, it leads back into the library's own PLT. Anything else is somebody's hook.
            let is_glibcs = || process().ok()?.libc().filter(|libc| libc.holds(old));
            if old != ours && (old == former || library.holds(old) || is_glibcs().is_some()) {
                let word = address..address + size_of::<usize>();
                // SAFETY: the library is relocated, and this thread holds the load lock. If its pages
                // are sealed, it goes on seeing only glibc's objects.
                let _ = unsafe { library.relro().unlock(word, || slot.store(ours, Release)) };
            }
        }
    };
    point(b"dl_iterate_phdr", FORMER_ITERATE.load(Relaxed), dl_iterate_phdr as *const ());
    point(b"dladdr", FORMER_DLADDR.load(Relaxed), dladdr as *const ());
    // `unwinder` has seen to the start-up objects.
    let former = unwinder::hosts_find_object().filter(|_| !is_startup)?;
    point(b"_dl_find_object", former as usize, dl::dl_find_object as *const ());
    Some(())
}

/// # Safety
///
/// As for glibc's.
unsafe extern "C-unwind" fn dl_iterate_phdr(
    visit: unsafe extern "C-unwind" fn(*mut PhdrInfo, usize, *mut c_void) -> c_int,
    data: *mut c_void,
) -> c_int {
    // The caller might give a module's id to glibc's `__tls_get_addr`, which knows none of ours.
    // SAFETY: the contract is the same.
    unsafe { dl::iterate(&LOADER, visit, data, |info| PhdrInfo { tls_module: 0, ..info }) }
}

/// # Safety
///
/// As for glibc's.
unsafe extern "C" fn dladdr(address: *const c_void, info: *mut AddressInfo) -> c_int {
    type Dladdr = unsafe extern "C" fn(*const c_void, *mut AddressInfo) -> c_int;
    let former = ptr::with_exposed_provenance::<()>(FORMER_DLADDR.load(Acquire));
    // SAFETY: the contract is the same, and that function was noted before this one could be called.
    unsafe {
        match LOADER.locate(address.addr()) {
            Some(_) => dl::dladdr(address, info),
            None => mem::transmute::<*const (), Dladdr>(former)(address, info),
        }
    }
}
