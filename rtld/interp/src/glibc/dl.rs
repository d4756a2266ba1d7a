//! `_dl_dlfcn_hook`. When it is set, libc passes on every call of a `dl*` function, and its own
//! loads for NSS, iconv and the unwinder. It exists for a libc that a static program has opened.

use core::ffi::{CStr, c_char, c_int, c_long, c_void};
use core::mem::ManuallyDrop;
use core::ptr;

use underpin_rtld::dl::{self, AddressInfo};
use underpin_rtld::{Handle, OpenOptions};

use super::{glibc, threads};
use crate::interpreter::LOADER;

type Raw = *mut c_void;
type Name = *const c_char;
type Address = *const c_void;

/// `struct dlfcn_hook`.
#[repr(C)]
pub struct Hook {
    dlopen: unsafe extern "C-unwind" fn(Name, c_int, Address) -> Raw,
    dlclose: unsafe extern "C" fn(Raw) -> c_int,
    dlsym: unsafe extern "C" fn(Raw, Name, Address) -> Raw,
    dlvsym: unsafe extern "C" fn(Raw, Name, Name, Address) -> Raw,
    dlerror: extern "C" fn() -> *mut c_char,
    dladdr: unsafe extern "C" fn(Address, *mut AddressInfo) -> c_int,
    dladdr1: unsafe extern "C" fn(Address, *mut AddressInfo, *mut Raw, c_int) -> c_int,
    dlinfo: unsafe extern "C" fn(Raw, c_int, Raw) -> c_int,
    dlmopen: unsafe extern "C-unwind" fn(c_long, Name, c_int, Address) -> Raw,
    // libc's own four, which must leave `dlerror` alone.
    open: unsafe extern "C" fn(Name, c_int) -> Raw,
    symbol: unsafe extern "C" fn(Raw, Name) -> Raw,
    versioned_symbol: unsafe extern "C" fn(Raw, Name, Name) -> Raw,
    close: unsafe extern "C" fn(Raw) -> c_int,
}

pub static HOOK: Hook = Hook {
    dlopen: dl::dlopen_from,
    dlclose,
    dlsym: dl::dlsym_from,
    dlvsym: dl::dlvsym_from,
    dlerror: dl::dlerror,
    dladdr: dl::dladdr,
    dladdr1: dl::dladdr1,
    dlinfo: dl::dlinfo,
    dlmopen: dl::dlmopen_from,
    open,
    symbol,
    versioned_symbol,
    close,
};

// Only libc calls the rest, with what its own functions of these names would be given.

pub unsafe extern "C" fn dlclose(handle: Raw) -> c_int {
    threads::release_pins_of_the_dead();
    // SAFETY: the contract is the same.
    unsafe { dl::dlclose(handle) }
}

pub unsafe extern "C" fn open(name: Name, flags: c_int) -> Raw {
    let libc = glibc().early_init as usize;
    let options = OpenOptions::new().lazy(flags & dl::RTLD_LAZY != 0).caller(libc);
    // SAFETY: libc passes a string, and trusts its own modules.
    let opened = unsafe { LOADER.open(CStr::from_ptr(name).to_bytes(), options) };
    opened.map_or(ptr::null_mut(), Handle::into_raw)
}

unsafe extern "C" fn symbol(handle: Raw, name: Name) -> Raw {
    // SAFETY: the contract is the same.
    unsafe { versioned_symbol(handle, name, ptr::null()) }
}

pub unsafe extern "C" fn versioned_symbol(handle: Raw, name: Name, version: Name) -> Raw {
    // SAFETY: libc passes strings. The handle is only borrowed, so it is not dropped.
    unsafe {
        let library = Handle::from_raw(&LOADER, handle).map(ManuallyDrop::new);
        let version = (!version.is_null()).then(|| CStr::from_ptr(version));
        let found = library.and_then(|it| it.symbol(CStr::from_ptr(name).to_bytes(), version).ok());
        found.unwrap_or_default()
    }
}

pub unsafe extern "C" fn close(handle: Raw) -> c_int {
    // SAFETY: libc gives up what `open` returned.
    c_int::from(unsafe { Handle::from_raw(&LOADER, handle) }.is_none())
}
