//! `dlopen`, `dlsym`, `dlclose` and their variants.

use core::ffi::{CStr, c_char, c_int, c_long, c_void};
use core::mem::offset_of;
use core::ptr;

use super::{loader, report};
use crate::error::{About, Error, ErrorKind};
use crate::link::dlsym::{Among, query};
use crate::open::{Handle, OpenOptions};
use crate::pass_caller;
use crate::state::{Namespace, Object};

/// See [`OpenOptions::lazy`].
pub const RTLD_LAZY: c_int = 1;
/// Every symbol must be defined at once.
pub const RTLD_NOW: c_int = 2;
/// See [`OpenOptions::no_load`].
pub const RTLD_NOLOAD: c_int = 4;
/// See [`OpenOptions::deep_bind`].
pub const RTLD_DEEPBIND: c_int = 8;
/// See [`OpenOptions::global`].
pub const RTLD_GLOBAL: c_int = 0x100;
/// See [`OpenOptions::no_delete`].
pub const RTLD_NODELETE: c_int = 0x1000;
/// For [`dlsym`]: the caller's whole scope.
pub const RTLD_DEFAULT: *mut c_void = ptr::null_mut();
/// For [`dlsym`]: the objects after the caller.
pub const RTLD_NEXT: *mut c_void = ptr::without_provenance_mut(usize::MAX);
/// For [`dlmopen`]: the main namespace.
pub const LM_ID_BASE: c_long = 0;
/// For [`dlmopen`]: a new namespace.
pub const LM_ID_NEWLM: c_long = -1;

const KNOWN_FLAGS: c_int =
    RTLD_LAZY | RTLD_NOW | RTLD_NOLOAD | RTLD_DEEPBIND | RTLD_GLOBAL | RTLD_NODELETE;

pub(super) const BAD_HANDLE: ErrorKind =
    ErrorKind::InvalidArgument("not the handle of an open library");

/// Opens a library, or with no name the program.
///
/// # Safety
///
/// `name` is null or a C string, and the contract of [`Loader::open`](crate::Loader::open) holds.
#[unsafe(naked)]
pub unsafe extern "C-unwind" fn dlopen(name: *const c_char, flags: c_int) -> *mut c_void {
    pass_caller!(2, dlopen_from)
}

/// [`dlopen`], as if called from `caller`.
///
/// # Safety
///
/// As for [`dlopen`].
pub unsafe extern "C-unwind" fn dlopen_from(
    name: *const c_char,
    flags: c_int,
    caller: *const c_void,
) -> *mut c_void {
    // SAFETY: the caller upholds the same contract.
    unsafe { open_with(name, flags, OpenOptions::new().caller(caller.addr())) }
}

/// [`dlopen`], with options beyond its flags.
///
/// # Safety
///
/// As for [`dlopen`].
pub unsafe fn open_with(
    name: *const c_char,
    flags: c_int,
    options: OpenOptions<'_>,
) -> *mut c_void {
    // SAFETY: the caller vouches for the string.
    let name = unsafe { c_string(name) }.unwrap_or_default().to_bytes();
    let has = |flag| flags & flag != 0;
    let options = options.lazy(has(RTLD_LAZY)).global(has(RTLD_GLOBAL)).no_load(has(RTLD_NOLOAD));
    let options = options.no_delete(has(RTLD_NODELETE)).deep_bind(has(RTLD_DEEPBIND));
    let outcome = match name {
        _ if !has(RTLD_LAZY | RTLD_NOW) || has(!KNOWN_FLAGS) => Err(Error::new(
            name,
            ErrorKind::InvalidArgument(
                "invalid mode: it needs RTLD_LAZY or RTLD_NOW, and no unknown flag",
            ),
        )),
        b"" if !options.has_bytes() => loader().program(),
        // SAFETY: the caller trusts the library.
        _ => unsafe { loader().open(name, options) },
    };
    let outcome = match outcome {
        // That is the answer to the question asked, not a failure.
        Err(error) if matches!(error.kind(), ErrorKind::NotLoaded) && has(RTLD_NOLOAD) => {
            Ok(ptr::null_mut())
        }
        outcome => outcome.map(Handle::into_raw),
    };
    report(outcome).unwrap_or_default()
}

/// Opens a library in a new namespace, or in the one that `dlinfo` gave this number.
///
/// # Safety
///
/// As for [`dlopen`].
#[unsafe(naked)]
pub unsafe extern "C-unwind" fn dlmopen(
    namespace: c_long,
    name: *const c_char,
    flags: c_int,
) -> *mut c_void {
    pass_caller!(3, dlmopen_from)
}

/// [`dlmopen`], as if called from `caller`.
///
/// # Safety
///
/// As for [`dlopen`].
pub unsafe extern "C-unwind" fn dlmopen_from(
    namespace: c_long,
    name: *const c_char,
    flags: c_int,
    caller: *const c_void,
) -> *mut c_void {
    let loader = loader();
    let existing = || {
        let tables = loader.tables();
        let space = match namespace {
            LM_ID_BASE => Some(tables.main_space()?.clone()),
            id => tables
                .objects
                .borrow()
                .iter()
                .find(|object| object.space.id == id as u64)
                .map(|object| object.space.clone()),
        };
        Ok::<_, ErrorKind>(Namespace {
            loader,
            space: space.ok_or(ErrorKind::InvalidArgument("no namespace has that number"))?,
        })
    };
    let Some(namespace) =
        report(if namespace == LM_ID_NEWLM { loader.namespace() } else { existing().about(b"") })
    else {
        return ptr::null_mut();
    };
    // SAFETY: the caller upholds the same contract.
    unsafe {
        open_with(name, flags, OpenOptions::new().caller(caller.addr()).namespace(&namespace))
    }
}

/// Closes a handle. Returns 0, or -1 if it is not an open one.
///
/// # Safety
///
/// If it is, the caller owns one of its opens, and no longer uses the library through that.
pub unsafe extern "C-unwind" fn dlclose(handle: *mut c_void) -> c_int {
    let loader = loader();
    // SAFETY: the caller gives up its open, whichever loader's it is.
    let outcome = unsafe {
        Handle::from_raw(loader, handle)
            .map(drop)
            .map(Ok)
            .or_else(|| loader.host()?.close_handle(handle))
    };
    report(outcome.unwrap_or(Err(BAD_HANDLE)).about(b"")).map_or(-1, |()| 0)
}

/// The address of a symbol, or null.
///
/// # Safety
///
/// `handle` is an open handle, [`RTLD_DEFAULT`] or [`RTLD_NEXT`]. `name` is null or a C string.
#[unsafe(naked)]
pub unsafe extern "C" fn dlsym(handle: *mut c_void, name: *const c_char) -> *mut c_void {
    pass_caller!(2, dlsym_from)
}

/// [`dlsym`], as if called from `caller`.
///
/// # Safety
///
/// As for [`dlsym`].
pub unsafe extern "C" fn dlsym_from(
    handle: *mut c_void,
    name: *const c_char,
    caller: *const c_void,
) -> *mut c_void {
    // SAFETY: the caller upholds the same contract.
    unsafe { symbol(handle, name, None, caller) }
}

/// The address of one version of a symbol, or null.
///
/// # Safety
///
/// As for [`dlsym`], and `version` is null or a C string.
#[unsafe(naked)]
pub unsafe extern "C" fn dlvsym(
    handle: *mut c_void,
    name: *const c_char,
    version: *const c_char,
) -> *mut c_void {
    pass_caller!(3, dlvsym_from)
}

/// [`dlvsym`], as if called from `caller`.
///
/// # Safety
///
/// As for [`dlvsym`].
pub unsafe extern "C" fn dlvsym_from(
    handle: *mut c_void,
    name: *const c_char,
    version: *const c_char,
    caller: *const c_void,
) -> *mut c_void {
    // SAFETY: the caller upholds the same contract.
    unsafe { symbol(handle, name, c_string(version), caller) }
}

/// # Safety
///
/// As for [`dlsym`].
#[cfg_attr(feature = "fast-lookup", inline(always))]
unsafe fn symbol(
    handle: *mut c_void,
    name: *const c_char,
    version: Option<&CStr>,
    caller: *const c_void,
) -> *mut c_void {
    // SAFETY: the caller vouches for the string.
    let name = unsafe { c_string(name) }.unwrap_or_default();
    let query = query(name.to_bytes(), version);
    let outcome = match handle {
        RTLD_DEFAULT | RTLD_NEXT => {
            let among = if handle == RTLD_NEXT { Among::Next } else { Among::Scope };
            match loader().host() {
                Some(host) => loader().look_up_beside(host, caller.addr(), among, &query),
                None => loader().look_up_from(caller.addr(), among, &query),
            }
        }
        // SAFETY: the caller vouches that the handle is open.
        _ => match unsafe { object_of(handle) } {
            // SAFETY: as above.
            Some(object) => unsafe { object.exported(&query) },
            None => loader()
                .host()
                .and_then(|host| host.handle_symbol(handle, name, version))
                .unwrap_or(Err(BAD_HANDLE))
                .about(b""),
        },
    };
    ptr::with_exposed_provenance_mut(report(outcome).unwrap_or(0))
}

/// The object that `handle` stands for, unless it is the host's handle.
///
/// # Safety
///
/// `handle` is a handle of either loader, open for `'a`.
#[inline]
unsafe fn object_of<'a>(handle: *mut c_void) -> Option<&'a Object> {
    // SAFETY: glibc's handles point to something larger than this offset, as ours do.
    let mark = unsafe { handle.byte_add(offset_of!(Object, mark)).cast::<u64>().read_unaligned() };
    // SAFETY: only our objects have the mark.
    (mark == Object::MARK).then(|| unsafe { &*handle.cast() })
}

/// # Safety
///
/// `string` is null, or a C string for `'a`.
#[inline]
pub(super) unsafe fn c_string<'a>(string: *const c_char) -> Option<&'a CStr> {
    // SAFETY: the caller vouches for it.
    (!string.is_null()).then(|| unsafe { CStr::from_ptr(string) })
}
