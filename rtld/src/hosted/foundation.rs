//! Adopts what the host program started with, when the loader is first used.

use alloc::vec::Vec;
use core::ffi::CStr;
use core::ops::ControlFlow::{Break, Continue};
use core::ptr;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{Acquire, Release};

use underpin_elf::Dynamic;

use super::glibc::{self, Listed};
use super::residents::{Residents, soname};
use super::{Environment, LOADER, debugger, unwinder, watch_forks};
use crate::error::ErrorKind;
use crate::state::host::{Host, HostLibrary, Sought};
use crate::support::byte_string::{ByteString, directory, file_name};
use crate::support::fallible::{OutOfMemory, TryVec, try_filled, try_with_capacity};

static STARTUP_COUNT: AtomicUsize = AtomicUsize::new(0);

/// How many objects, at the front of glibc's list, the program started with.
pub(super) fn startup_count() -> usize {
    STARTUP_COUNT.load(Acquire)
}

#[cold]
pub(super) fn lay() -> Result<(), ErrorKind> {
    // Another library's constructor may have called us before ours has run.
    watch_forks();
    let _operation = LOADER.operation();
    if !LOADER.startup().is_empty() {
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
    tables.set_startup(&objects)?;
    drop(tables);
    // If this code is in a library that the host opened, it must stay: much will point into it.
    if let Some(ourselves) = Residents.find(Sought::Address(lay as *const () as usize))? {
        core::mem::forget(ourselves.hold);
    }
    Ok(())
}

/// What the program started with: glibc's list, up to the last object that one of those needs.
///
/// A need that glibc met with a file which it had under another name stays unmet here. The walk
/// then goes on into what the host has opened since, whose own needs prove nothing.
fn startup_objects() -> Result<Vec<HostLibrary>, OutOfMemory> {
    let (mut residents, mut count) = (try_with_capacity(8)?, 1);
    // These point into objects that glibc keeps mapped until the walk ends.
    let mut names: Vec<*const [u8]> = try_with_capacity(16)?;
    // Each comes with the position of the first object that needs it.
    let mut unmet: Vec<(*const [u8], usize)> = try_with_capacity(16)?;
    let mut note = |position: usize, listed: &Listed<'_>| -> Result<bool, OutOfMemory> {
        // SAFETY: see above; the pointers are read only during the walk.
        let same = |one: *const [u8], other: &[u8]| unsafe { &*one } == other;
        let dynamic = listed.dynamic();
        for name in [Some(file_name(listed.path().to_bytes())), soname(dynamic.as_ref())]
            .into_iter()
            .flatten()
        {
            if let Some(met) = unmet.iter().position(|&(needed, _)| same(needed, name))
                && unmet.swap_remove(met).1 < count
            {
                count = position + 1;
            }
            names.try_push(name)?;
        }
        for needed in dynamic
            .iter()
            .flat_map(Dynamic::needed)
            .flatten()
            .map(|needed| file_name(needed.to_bytes()))
        {
            let mut known = names.iter().chain(unmet.iter().map(|(name, _)| name));
            if !known.any(|&known| same(known, needed)) {
                unmet.try_push((needed, position))?;
            }
        }
        // SAFETY: those that may be unloaded are dropped, unused, below.
        residents.try_push(unsafe { listed.to_library()? })?;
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

/// The directory of the program.
pub(super) fn program_origin() -> &'static [u8] {
    static ORIGIN: spin::Once<ByteString> = spin::Once::new();
    let read = || {
        let mut path = try_filled(0_u8, libc::PATH_MAX as usize)?;
        // SAFETY: the buffer is writable for its length.
        let length = unsafe {
            libc::readlink(c"/proc/self/exe".as_ptr(), path.as_mut_ptr().cast(), path.len())
        };
        let executable = usize::try_from(length).ok().map(|length| &path[..length]);
        match executable.and_then(given_to_interpreter) {
            Some(program) => LOADER.origin_of(program.to_bytes()),
            None => ByteString::new(executable.map_or(b"", directory)),
        }
    };
    // Under the lock, so that `fork` never finds this half done.
    let _tables = LOADER.tables();
    ORIGIN.try_call_once(read).map_or(b"", ByteString::as_bytes)
}

/// The program's path, if the `executable` that the kernel ran is only its interpreter. glibc's then
/// leaves `AT_BASE` at 0, and both that and ours put the path in `AT_EXECFN`.
fn given_to_interpreter(executable: &[u8]) -> Option<&'static CStr> {
    // SAFETY: both are valid requests.
    let [base, path] = [libc::AT_BASE, libc::AT_EXECFN].map(|key| unsafe { libc::getauxval(key) });
    let is_interpreter = base == 0 || file_name(executable) == b"ld-underpin.so";
    // SAFETY: that is a C string among the process's arguments.
    (is_interpreter && path != 0)
        .then(|| unsafe { CStr::from_ptr(ptr::with_exposed_provenance(path as usize)) })
}
