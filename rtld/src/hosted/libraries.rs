//! The host's libraries: finding them, using their handles, and which only it may load.

use core::ffi::{CStr, c_int, c_void};
use core::ops::ControlFlow::{Break, Continue};
use core::ptr;

use underpin_elf::{Dynamic, DynamicSymbols};
use underpin_tls::Module;

use super::process::process;
use super::summaries::{self, Summarised};
use super::system_loader::{self, hold};
use super::{globals, imports, startup, tls};
use crate::error::ErrorKind;
use crate::linux;
use crate::platform::FileIdentity;
use crate::state::{AddressInfo, FoundObject, Host, HostLibrary, PhdrInfo, Sought};
use crate::support::{ByteString, file_name};

/// Whether a library shares private state with glibc's loader or with `libc.so.6`. libgcc_s does in
/// effect: glibc opens it by name to cancel a thread, and two copies of it cannot unwind one stack.
fn is_hosts_own(soname: &[u8]) -> bool {
    let Some(name) = soname.strip_prefix(b"lib") else {
        return matches!(soname, b"ld-linux-x86-64.so.2" | b"ld-linux-aarch64.so.1");
    };
    let (stem, version) = name.split_at(name.len().saturating_sub(b".so.0".len()));
    match version {
        b".so.0" => matches!(stem, b"pthread" | b"c_malloc_debug"),
        b".so.1" => matches!(
            stem,
            b"gcc_s" | b"rt" | b"util" | b"anl" | b"mvec" | b"nsl" | b"BrokenLocale" | b"thread_db"
        ),
        b".so.2" => matches!(
            stem,
            b"dl" | b"resolv" | b"nss_files" | b"nss_dns" | b"nss_compat" | b"nss_hesiod"
        ),
        b".so.6" => matches!(stem, b"c" | b"m"),
        _ => false,
    }
}

pub(super) struct Glibc;

// SAFETY: a library either stays for good, or comes with an open handle.
unsafe impl Host for Glibc {
    fn meet(&self) -> Result<(), ErrorKind> {
        startup::adopt()
    }

    fn find(&self, sought: Sought<'_>) -> Result<Option<HostLibrary>, ErrorKind> {
        // The core already knows the addresses, paths and `DT_SONAME`s of the start-up objects.
        let (startup, mut has_namesake) = (startup::count(), false);
        let mut is_it = |position, library: &Summarised<'_>| match sought {
            Sought::Name(name) => {
                let path = library.listed.path().to_bytes();
                let is_namesake = path.ends_with(name) && file_name(path) == name;
                has_namesake |= is_namesake;
                (is_namesake || position >= startup)
                    && (path == name || library.soname() == Some(name))
            }
            Sought::File(identity, segments) => {
                // Opening the program's file is an error, as it is for any program's.
                position != 0
                    && library.listed.segments().as_bytes() == segments.as_bytes()
                    && library.is_file(identity)
            }
            Sought::Address(address) => position >= startup && library.listed.holds(address),
        };
        let found = summaries::walk(0, |position, library| match is_it(position, library) {
            // SAFETY: only the path is used, unless the object is there for good.
            true => Break((position, unsafe { library.listed.to_library() })),
            false => Continue(()),
        });
        match (found, sought) {
            (Some((position, library)), _) if position < startup => Ok(Some(library?)),
            (Some((_, library)), _) => hold(library?.path.as_c_str()),
            // A library has that file name, but not as its `DT_SONAME`. It counts if glibc found it by
            // searching for the name, and not if glibc was given its path. Only glibc knows which.
            (None, Sought::Name(name)) if has_namesake => hold(ByteString::new(name)?.as_c_str()),
            (None, _) => Ok(None),
        }
    }

    fn insists_on(&self, soname: &[u8]) -> bool {
        is_hosts_own(soname)
    }

    fn never_unloads(&self, soname: &[u8]) -> bool {
        matches!(soname, b"libstdc++.so.6" | b"libc++.so.1" | b"libc++abi.so.1" | b"libunwind.so.1")
    }

    fn load(
        &self,
        soname: &[u8],
        file: Option<FileIdentity>,
    ) -> Result<Option<HostLibrary>, ErrorKind> {
        // libgcc_s must be the one that glibc would find for itself, whichever was asked for.
        let is_libgcc = soname == b"libgcc_s.so.1";
        let path = match is_libgcc {
            true => ByteString::new(soname)?,
            false => ByteString::concat([process()?.directory(), b"/", soname])?,
        };
        if !is_libgcc && (file.is_none() || identity_of(path.as_c_str()) != file) {
            return Ok(None);
        }
        // SAFETY: that handle is never closed.
        unsafe { system_loader::library_of(system_loader::load(path.as_c_str())?, None) }
    }

    fn later_globals(
        &self,
        known_local: usize,
        wanted: &mut dyn FnMut(&DynamicSymbols<'_>) -> bool,
        visit: &mut dyn FnMut(HostLibrary) -> Result<(), ErrorKind>,
    ) -> Result<(), ErrorKind> {
        globals::for_each(known_local, wanted, visit)
    }

    fn later_global_symbol(&self, name: &[u8], version: Option<&CStr>) -> Option<usize> {
        globals::symbol(name, version)
    }

    unsafe fn tls_module(&self, tls_id: usize) -> Result<Module, underpin_tls::Error> {
        // SAFETY: the caller upholds the same contract.
        unsafe { tls::host_module(tls_id) }
    }

    fn handle_symbol(
        &self,
        handle: *mut c_void,
        name: &CStr,
        version: Option<&CStr>,
    ) -> Option<Result<usize, ErrorKind>> {
        // SAFETY: it is one of glibc's handles.
        own_handle(handle).map(|handle| unsafe { system_loader::symbol(handle, name, version) })
    }

    unsafe fn close_handle(&self, handle: *mut c_void) -> Option<Result<(), ErrorKind>> {
        // SAFETY: it is one of glibc's handles, and the caller gives it up.
        let close = |handle| unsafe { libc::dlclose(handle) };
        own_handle(handle).map(|handle| checked(close(handle)).map(drop))
    }

    unsafe fn handle_info(
        &self,
        handle: *mut c_void,
        request: c_int,
        answer: *mut c_void,
    ) -> Option<Result<c_int, ErrorKind>> {
        // SAFETY: it is one of glibc's handles, and the caller vouches for `answer`.
        own_handle(handle).map(|handle| checked(unsafe { libc::dlinfo(handle, request, answer) }))
    }

    fn handle_of(&self, dynamic: usize) -> Option<*mut c_void> {
        system_loader::find_link_map(|map| map.dynamic == dynamic)
    }

    unsafe fn describe_address(
        &self,
        address: usize,
        info: *mut AddressInfo,
        extra: *mut *mut c_void,
        flags: c_int,
    ) -> c_int {
        // SAFETY: the caller upholds the same contract, and the two structures have one layout.
        unsafe { libc::dladdr1(ptr::without_provenance(address), info.cast(), extra, flags) }
    }

    fn iterate(&self, visit: &mut dyn FnMut(&PhdrInfo) -> c_int) -> c_int {
        // SAFETY: it is such a function.
        unsafe { system_loader::iterate(imports::former_iterate(), visit) }
    }

    unsafe fn find_object(&self, address: usize, found: *mut FoundObject) -> c_int {
        // SAFETY: the caller upholds the same contract.
        imports::former_find_object()
            .map_or(-1, |find| unsafe { find(ptr::without_provenance(address), found) })
    }
}

pub(super) fn soname<'a>(dynamic: Option<&Dynamic<'a>>) -> Option<&'a [u8]> {
    Some(dynamic?.soname().ok()??.to_bytes())
}

pub(super) fn identity_of(path: &CStr) -> Option<FileIdentity> {
    linux::status(None, path).map(|status| status.identity)
}

fn own_handle(handle: *mut c_void) -> Option<*mut c_void> {
    system_loader::find_link_map(|map| ptr::addr_eq(map, handle))
}

fn checked(status: c_int) -> Result<c_int, ErrorKind> {
    (status < 0).then(system_loader::take_error).flatten().map_or(Ok(status), Err)
}
