//! The functions of `underpin.h`, which documents them, packaged as `libunderpin.so`.
//!
//! They exist only in the real artefact, which is built to abort on panic.

#![no_std]
#![cfg(all(panic = "abort", not(test)))]
#![allow(missing_docs, clippy::missing_safety_doc, reason = "the contracts are in underpin.h")]

extern crate alloc;

mod runtime;

use alloc::boxed::Box;
use core::alloc::Layout;
use core::ffi::{CStr, c_char, c_int, c_void};
use core::fmt::{self, Write};
use core::{ptr, slice};

use underpin_rtld::dl::{self, AddressInfo, PhdrInfo};
use underpin_rtld::hosted::{self, loader};
use underpin_rtld::{Closed, Error, ErrorKind, Handle, Import, Namespace, OpenOptions, Resolution};

underpin_rtld::__export_with_caller! {
    underpin_dlopen = 2, dl::dlopen_from;
    underpin_dlmopen = 3, dl::dlmopen_from;
    underpin_dlopen_with = 3, open_with;
    underpin_dlsym = 2, dl::dlsym_from;
    underpin_dlvsym = 3, dl::dlvsym_from;
}

type Visit = unsafe extern "C-unwind" fn(*mut PhdrInfo, usize, *mut c_void) -> c_int;

underpin_rtld::__c_symbols! {
    fn underpin_dlclose(handle: *mut c_void) -> c_int { dl::dlclose(handle) }
    fn underpin_unload(handle: *mut c_void) -> c_int {
        match Handle::from_raw(loader(), handle) {
            Some(ours) => dl::report(Ok(hosted::unload(ours))).map_or(-1, |_| 0),
            None => dl::dlclose(handle),
        }
    }
    fn underpin_dlerror() -> *mut c_char { dl::dlerror() }
    fn underpin_dladdr(address: *const c_void, info: *mut AddressInfo) -> c_int {
        dl::dladdr(address, info)
    }
    fn underpin_dlinfo(handle: *mut c_void, request: c_int, answer: *mut c_void) -> c_int {
        dl::dlinfo(handle, request, answer)
    }
    fn underpin_dl_iterate_phdr(visit: Visit, data: *mut c_void) -> c_int {
        dl::dl_iterate_phdr(visit, data)
    }
    fn underpin_add_tls_reserve(start: *mut u8, size: usize) -> c_int {
        if underpin_rtld::add_tls_reserve(start, size) { 0 } else { -1 }
    }
}

/// `struct underpin_options`. Fields are only ever added at the end.
#[repr(C)]
#[derive(Default)]
pub struct Options {
    size: usize,
    namespace: *const Namespace,
    image: *const u8,
    image_size: usize,
    resolver:
        Option<unsafe extern "C" fn(*const CImport, *mut *const c_void, *mut c_void) -> c_int>,
    resolver_data: *mut c_void,
}

/// `struct underpin_import`.
#[repr(C)]
struct CImport {
    name: *const c_char,
    version: *const c_char,
    library: *const c_char,
    weak: c_int,
}

const UNDERPIN_DEFAULT: c_int = 0;
const UNDERPIN_SUPPLY: c_int = 1;

unsafe extern "C" fn open_with(
    name: *const c_char,
    flags: c_int,
    given: *const Options,
    caller: *const c_void,
) -> *mut c_void {
    // SAFETY: the options are null, or as large as their first field says.
    let Some(given) = dl::report(unsafe { read_options(given) }) else { return ptr::null_mut() };
    let resolver = |import: &Import<'_>| {
        let mut address = import.default.unwrap_or_default();
        let version = import.version.map_or(ptr::null(), CStr::as_ptr);
        let import = CImport {
            name: import.name.as_ptr(),
            version,
            library: import.library.as_ptr(),
            weak: import.weak.into(),
        };
        // SAFETY: the caller gave this function and its data for this purpose.
        match given.resolver.map(|resolver| unsafe {
            resolver(&raw const import, &raw mut address, given.resolver_data)
        }) {
            None | Some(UNDERPIN_DEFAULT) => Resolution::Default,
            Some(UNDERPIN_SUPPLY) => Resolution::Address(address),
            Some(_) => Resolution::Deny,
        }
    };
    let mut options = OpenOptions::new().caller(caller.addr());
    if given.resolver.is_some() {
        options = options.resolver(&resolver);
    }
    // SAFETY: the namespace and the image are each null or valid, and the caller trusts the library.
    unsafe {
        if let Some(namespace) = given.namespace.as_ref() {
            options = options.namespace(namespace);
        }
        if !given.image.is_null() {
            options = options.bytes(slice::from_raw_parts(given.image, given.image_size));
        }
        dl::open_with(name, flags, options)
    }
}

/// Reads the options of a program that may have been built with a later header.
unsafe fn read_options(given: *const Options) -> Result<Options, Error> {
    let refuse = |why| Err(Error::new(b"", ErrorKind::InvalidArgument(why)));
    if given.is_null() {
        return Ok(Options::default());
    }
    // SAFETY: the caller vouches for the first field, and for as many bytes as that says.
    unsafe {
        let Some(extra) = given.cast::<usize>().read().checked_sub(size_of::<Options>()) else {
            return refuse("the size in struct underpin_options is too small");
        };
        if slice::from_raw_parts(given.add(1).cast::<u8>(), extra).iter().any(|&byte| byte != 0) {
            return refuse("struct underpin_options has fields that this version does not know");
        }
        Ok(given.read())
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn underpin_namespace_new() -> *mut Namespace {
    let boxed = |namespace| {
        // SAFETY: the layout's size is not zero.
        let place = ptr::NonNull::new(
            unsafe { alloc::alloc::alloc(Layout::new::<Namespace>()) }.cast::<Namespace>(),
        );
        // SAFETY: the memory is fresh, and has the right layout.
        place
            .inspect(|place| unsafe { place.write(namespace) })
            .ok_or_else(|| Error::new(b"", ErrorKind::OutOfMemory))
    };
    dl::report(Namespace::new().and_then(boxed)).map_or(ptr::null_mut(), ptr::NonNull::as_ptr)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn underpin_namespace_share(
    namespace: *const Namespace,
    name: *const c_char,
) -> c_int {
    // SAFETY: the header asks for a live namespace and a C string.
    dl::report(unsafe { (*namespace).share(CStr::from_ptr(name).to_bytes()) }).map_or(-1, |()| 0)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn underpin_namespace_free(namespace: *mut Namespace) {
    if !namespace.is_null() {
        // SAFETY: it was allocated as a `Box` is, and the caller gives it up.
        drop(unsafe { Box::from_raw(namespace) });
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn underpin_why_loaded(
    handle: *mut c_void,
    buffer: *mut c_char,
    size: usize,
) -> usize {
    struct Truncating<'a>(&'a mut [u8], usize);
    impl Write for Truncating<'_> {
        fn write_str(&mut self, text: &str) -> fmt::Result {
            let last = self.0.len().saturating_sub(1);
            self.0[..last]
                .iter_mut()
                .skip(self.1)
                .zip(text.bytes())
                .for_each(|(place, byte)| *place = byte);
            self.1 += text.len();
            Ok(())
        }
    }
    let buffer = match size {
        0 => &mut [],
        // SAFETY: the header asks for that many writable bytes, which this initialises.
        _ => unsafe {
            buffer.write_bytes(0, size);
            slice::from_raw_parts_mut(buffer.cast(), size)
        },
    };
    let mut text = Truncating(buffer, 0);
    if let kept @ Closed::Kept(_) = loader().why_loaded(handle) {
        let _ = write!(text, "{kept}");
    }
    text.1
}
