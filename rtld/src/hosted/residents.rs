//! The host's libraries: which it started with, which are global, and which only it may load.

use alloc::vec::Vec;
use core::ffi::{CStr, c_int, c_void};
use core::mem::MaybeUninit;
use core::ops::ControlFlow::{Break, Continue};
use core::ptr;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{Acquire, Release};

use underpin_elf::{Binding, Dynamic, Elf, SymbolKind};
use underpin_tls::Module;

use super::glibc::{self, Listed};
use super::{Environment, LOADER, deadlock, debugger, tls, unwinder, watch_forks};
use crate::byte_string::{ByteString, directory, file_name};
use crate::dl::{AddressInfo, FoundObject, PhdrInfo};
use crate::error::ErrorKind;
use crate::fallible::{OutOfMemory, TryVec, try_filled, try_with_capacity};
use crate::host::{Host, Resident, Sought};
use crate::platform::FileIdentity;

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

/// The bias of a library that glibc has just loaded for us, and so is known not to be global.
static JUST_LOADED: AtomicUsize = AtomicUsize::new(0);

/// How many objects, at the front of glibc's list, the program started with.
static STARTUP_COUNT: AtomicUsize = AtomicUsize::new(0);

pub(super) struct Residents;

// SAFETY: a resident either was loaded at start-up, and so stays, or comes with an open handle.
unsafe impl Host for Residents {
    fn meet(&self) -> Result<(), ErrorKind> {
        lay_foundation()
    }

    fn is_deadlocked(&self, try_again: &mut dyn FnMut() -> bool) -> bool {
        deadlock::is_deadlocked(try_again)
    }

    fn find(&self, sought: Sought<'_>) -> Result<Option<Resident>, ErrorKind> {
        let is_it = |listed: &Listed<'_>| match sought {
            Sought::Name(name) => {
                listed.path().to_bytes() == name || soname(listed.dynamic().as_ref()) == Some(name)
            }
            Sought::File(identity, segments) => {
                listed.segments().as_bytes() == segments.as_bytes()
                    && identity_of(listed.path()) == Some(identity)
            }
            Sought::Address(address) => listed.holds(address),
        };
        // The core already knows the names and addresses of the others.
        let startup = STARTUP_COUNT.load(Acquire);
        let found = glibc::walk(
            if let Sought::File(..) = sought { 0 } else { startup },
            |position, listed| match is_it(listed) {
                // SAFETY: only the path is used, unless the object is there for good.
                true => Break((position, unsafe { listed.to_resident() })),
                false => Continue(()),
            },
        );
        match found {
            Some((position, resident)) if position < startup => Ok(Some(resident?)),
            Some((_, resident)) => Ok(hold(&resident?.path)),
            None => Ok(None),
        }
    }

    fn insists_on(&self, soname: &[u8]) -> bool {
        is_hosts_own(soname)
    }

    fn load(&self, path: &CStr) -> Result<Resident, ErrorKind> {
        let resident = glibc::open(path, libc::RTLD_LAZY)?.ok_or(ErrorKind::NotLoaded)?;
        JUST_LOADED.store(resident.bias, Release);
        Ok(resident)
    }

    /// glibc does not say which libraries are global, so this asks it for a symbol of each.
    fn later_globals(
        &self,
        visit: &mut dyn FnMut(Resident) -> Result<(), ErrorKind>,
    ) -> Result<(), ErrorKind> {
        let (mut samples, local) = (Vec::new(), JUST_LOADED.swap(0, Acquire));
        let mut note = |listed: &Listed<'_>| -> Result<(), OutOfMemory> {
            let Some((name, _)) = (listed.0.bias != local)
                .then(|| listed.dynamic())
                .flatten()
                .and_then(|dynamic| plain_symbols(&dynamic).next())
            else {
                return Ok(());
            };
            samples.try_push((
                ByteString::new(listed.path().to_bytes())?,
                ByteString::new(name.to_bytes())?,
            ))
        };
        glibc::walk(STARTUP_COUNT.load(Acquire), |_, listed| {
            note(listed).map_or_else(Break, Continue)
        })
        .map_or(Ok(()), Err)?;
        for (path, sample) in samples {
            if let Some(resident) =
                global_symbol(sample.as_c_str()).and_then(|_| hold(&path)).filter(is_global)
            {
                visit(resident)?;
            }
        }
        Ok(())
    }

    fn later_global_symbol(&self, name: &[u8], version: Option<&CStr>) -> Option<usize> {
        glibc::walk(STARTUP_COUNT.load(Acquire), |_, _| Break(()))?;
        let name = ByteString::new(name).ok()?;
        // The first search is of the global scope alone. The second makes glibc keep the definer.
        // SAFETY: both handles are glibc's.
        unsafe {
            glibc::symbol(glibc::program_handle(), name.as_c_str(), version).ok()?;
            glibc::symbol(libc::RTLD_DEFAULT, name.as_c_str(), version).ok()
        }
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
        own_handle(handle).map(|handle| unsafe { glibc::symbol(handle, name, version) })
    }

    unsafe fn close_handle(&self, handle: *mut c_void) -> Option<Result<(), ErrorKind>> {
        // SAFETY: it is one of glibc's handles, and the caller gives it up.
        let close = |handle| glibc::changing_list(|| unsafe { libc::dlclose(handle) });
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
        glibc::find_link_map(|map| map.dynamic == dynamic)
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
        glibc::iterate(visit)
    }

    unsafe fn find_object(&self, address: usize, found: *mut FoundObject) -> c_int {
        // SAFETY: the caller upholds the same contract.
        unwinder::hosts_find_object()
            .map_or(-1, |find| unsafe { find(ptr::without_provenance(address), found) })
    }
}

#[cold]
fn lay_foundation() -> Result<(), ErrorKind> {
    // Another library's constructor may have called us before ours has run.
    watch_forks();
    let _operation = LOADER.operation();
    if !LOADER.foundation().is_empty() {
        return Ok(());
    }
    let _postponed = LOADER.tables().postpone_unloading();
    let residents = startup_objects()?;
    let (count, mut objects) = (residents.len(), try_with_capacity(residents.len())?);
    let libc = residents
        .iter()
        .map(|resident| resident.path.as_bytes())
        .find(|path| file_name(path) == b"libc.so.6");
    Environment::read(libc.map_or(b"lib", directory))?;
    // SAFETY: the argument is a valid request.
    let vdso = unsafe { libc::getauxval(libc::AT_SYSINFO_EHDR) } as usize;
    for resident in residents {
        // The vDSO is listed, but is in nobody's scope.
        if resident
            .segments
            .extent()
            .is_some_and(|extent| extent.start.in_memory(resident.bias) != vdso)
        {
            objects.push(LOADER.adopt(resident)?);
        }
    }
    debugger::find_host(&objects);
    unwinder::find_host(&objects);
    let tables = LOADER.tables();
    STARTUP_COUNT.store(count, Release);
    tables.lay_foundation(&objects)?;
    drop(tables);
    // If this code is in a library that the host opened, it must stay: much will point into it.
    if let Some(ourselves) =
        Residents.find(Sought::Address(lay_foundation as *const () as usize))?
    {
        core::mem::forget(ourselves.hold);
    }
    Ok(())
}

/// What the program started with: glibc's list, up to the last object that an earlier one needs.
fn startup_objects() -> Result<Vec<Resident>, OutOfMemory> {
    let (mut residents, mut count) = (try_with_capacity(8)?, 1);
    // These point into objects that glibc keeps mapped until the walk ends.
    let mut names: Vec<*const [u8]> = try_with_capacity(16)?;
    let mut unmet: Vec<*const [u8]> = try_with_capacity(16)?;
    let mut note = |position: usize, listed: &Listed<'_>| -> Result<bool, OutOfMemory> {
        // SAFETY: see above; the pointers are read only during the walk.
        let same = |one: *const [u8], other: &[u8]| unsafe { &*one } == other;
        let (dynamic, before) = (listed.dynamic(), unmet.len());
        for name in [Some(file_name(listed.path().to_bytes())), soname(dynamic.as_ref())]
            .into_iter()
            .flatten()
        {
            unmet.retain(|&needed| !same(needed, name));
            names.try_push(name)?;
        }
        if unmet.len() < before {
            count = position + 1;
        }
        for needed in dynamic
            .iter()
            .flat_map(Dynamic::needed)
            .flatten()
            .map(|needed| file_name(needed.to_bytes()))
        {
            if !names.iter().chain(&unmet).any(|&known| same(known, needed)) {
                unmet.try_push(needed)?;
            }
        }
        // SAFETY: those that may be unloaded are dropped, unused, below.
        residents.try_push(unsafe { listed.to_resident()? })?;
        Ok(unmet.is_empty())
    };
    let outcome = glibc::walk(0, |position, listed| match note(position, listed) {
        Ok(false) => Continue(()),
        done => Break(done),
    });
    outcome.transpose()?;
    residents.truncate(count);
    Ok(residents)
}

fn soname<'a>(dynamic: Option<&Dynamic<'a>>) -> Option<&'a [u8]> {
    Some(dynamic?.soname().ok()??.to_bytes())
}

/// The resident at `path`, unless the host has unloaded it since it was seen.
fn hold(path: &ByteString) -> Option<Resident> {
    glibc::open(path.as_c_str(), libc::RTLD_LAZY | libc::RTLD_NOLOAD).ok()?
}

fn identity_of(path: &CStr) -> Option<FileIdentity> {
    let mut status = MaybeUninit::<libc::stat>::uninit();
    // SAFETY: the path is a C string, and success fills in the structure.
    let status = unsafe {
        (libc::stat(path.as_ptr(), status.as_mut_ptr()) == 0).then(|| status.assume_init())
    }?;
    Some(FileIdentity(status.st_dev, status.st_ino))
}

/// The names and addresses of the exports that `dlsym` finds and simply returns.
fn plain_symbols<'a>(
    dynamic: &Dynamic<'a>,
) -> impl Iterator<Item = (&'a CStr, underpin_elf::Vaddr)> + use<'a> {
    dynamic.symbols().into_iter().flat_map(|symbols| {
        (symbols.first_searchable()..)
            .map_while(move |index| Some((index, symbols.get(index).ok()?)))
            .take(PROBES)
            .filter_map(move |(index, symbol)| {
                let is_plain = matches!(symbol.kind(), SymbolKind::Function | SymbolKind::Object)
                    && symbol.binding() != Binding::Unique
                    && !symbol.is_absolute();
                let name = symbols.name(&symbol).ok().filter(|_| is_plain)?;
                let (found, _) = symbols.find(
                    &underpin_elf::Name::new(name.to_bytes()),
                    underpin_elf::Wanted::Default,
                )?;
                (found == index).then_some((name, symbol.address()))
            })
    })
}

/// How many of a library's symbols are tried, before it is taken to be hidden behind others.
const PROBES: usize = 256;

fn global_symbol(name: &CStr) -> Option<usize> {
    // SAFETY: the handle is glibc's.
    unsafe { glibc::symbol(glibc::program_handle(), name, None) }.ok()
}

/// A library is global if the global scope gives one of its symbols, and is not if that lacks one.
fn is_global(resident: &Resident) -> bool {
    // SAFETY: the resident is held.
    let dynamic = unsafe { Elf::from_image(resident.bias, resident.segments) }
        .dynamic_in_use()
        .ok()
        .flatten();
    let answers = dynamic
        .iter()
        .flat_map(plain_symbols)
        .map_while(|(name, address)| Some((global_symbol(name)?, address)));
    answers.into_iter().any(|(found, own)| found == own.in_memory(resident.bias))
}

fn own_handle(handle: *mut c_void) -> Option<*mut c_void> {
    glibc::find_link_map(|map| ptr::addr_eq(map, handle))
}

fn checked(status: c_int) -> Result<c_int, ErrorKind> {
    (status < 0).then(glibc::take_error).flatten().map_or(Ok(status), Err)
}

/// The directory of the program.
pub(super) fn program_origin() -> &'static [u8] {
    static ORIGIN: spin::Once<ByteString> = spin::Once::new();
    let read = || {
        let mut path = try_filled(0_u8, libc::PATH_MAX as usize)?;
        // SAFETY: the buffer is writable for its length.
        let length = unsafe {
            libc::readlink(c"/proc/self/exe".as_ptr(), path.as_mut_ptr().cast(), path.len())
        };
        ByteString::new(usize::try_from(length).map_or(b"", |length| directory(&path[..length])))
    };
    // Under the lock, so that `fork` never finds this half done.
    let _tables = LOADER.tables();
    ORIGIN.try_call_once(read).map_or(b"", ByteString::as_bytes)
}
