//! Adopts what the host program started with, when the loader is first used.

use alloc::vec::Vec;
use core::ffi::CStr;
use core::ops::ControlFlow::{Break, Continue};
use core::ptr;

use underpin_elf::Dynamic;

use super::environment::Environment;
use super::libraries::soname;
use super::process::process;
use super::system_loader::{self, Listed};
use super::{LOADER, debugger, imports, tls, unwinder, watch_forks};
use crate::error::ErrorKind;
use crate::linux;
use crate::state::{HostLibrary, LinkMap};
use crate::support::{
    ByteString, LongLock, Once, OutOfMemory, TryVec, directory, file_name, try_with_capacity,
};

/// How many objects, at the front of glibc's list, the program started with; and the last of them.
static EXTENT: Once<(usize, &LinkMap)> = Once::new();

pub(super) fn count() -> usize {
    EXTENT.get().map_or(0, |extent| extent.0)
}

/// Whether glibc's list has nothing but those. Asking takes no lock.
pub(super) fn is_all() -> bool {
    EXTENT.get().is_some_and(|(_, last)| last.is_last())
}

#[cold]
pub(super) fn adopt() -> Result<(), ErrorKind> {
    // Another library's constructor may have called us before ours has run.
    watch_forks();
    let (process, _load) = (process()?, LOADER.lock(LongLock::Load));
    if !LOADER.startup().is_empty() {
        return Ok(());
    }
    let _postponed = LOADER.tables().postpone_unloading();
    let libraries = startup_objects()?;
    let (count, mut objects) = (libraries.len(), try_with_capacity(libraries.len())?);
    Environment::read()?;
    // SAFETY: the argument is a valid request.
    let vdso = unsafe { libc::getauxval(libc::AT_SYSINFO_EHDR) } as usize;
    for library in libraries {
        // The vDSO is listed, but is in nobody's scope.
        if library.segments.extent().is_some_and(|it| it.start.in_memory(library.bias) != vdso) {
            objects.push(LOADER.adopt(library)?);
        }
    }
    if !objects.iter().any(|object| object.range().contains(&(adopt as *const () as usize))) {
        system_loader::stay_loaded();
    }
    debugger::find_host(&objects);
    imports::find_host(&objects);
    unwinder::find_host(&objects);
    tls::find_sanitiser(&objects);
    let tables = LOADER.tables();
    // SAFETY: it goes no further than the start-up objects, which are never unloaded.
    let last = unsafe { LinkMap::list(process.program) }.nth(count - 1);
    last.inspect(|last| _ = EXTENT.set((count, last)));
    Ok(tables.set_startup(&objects)?)
}

/// What the program started with: glibc's list, up to the last object that one of those needs.
///
/// Needs are matched by name. If glibc met one with a file that it already had under another name, we
/// never see it met, and walk on into libraries that the host opened later. So only a need of an
/// object that is known to be a start-up one extends the result.
fn startup_objects() -> Result<Vec<HostLibrary>, OutOfMemory> {
    let (mut libraries, mut count) = (try_with_capacity(8)?, 1);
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
        libraries.try_push(unsafe { listed.to_library()? })?;
        Ok(unmet.is_empty())
    };
    let outcome = system_loader::walk(0, |position, listed| match note(position, listed) {
        Ok(false) => Continue(()),
        done => Break(done),
    });
    outcome.transpose()?;
    libraries.truncate(count);
    Ok(libraries)
}

/// The directory of the program.
pub(super) fn program_origin() -> &'static [u8] {
    static ORIGIN: Once<ByteString> = Once::new();
    let read = || {
        let mut buffer = try_with_capacity::<u8>(libc::PATH_MAX as usize)?;
        let executable = linux::read_link(c"/proc/self/exe", buffer.spare_capacity_mut());
        match executable.and_then(given_to_interpreter) {
            Some(program) => LOADER.origin_of(program.to_bytes()),
            None => ByteString::new(executable.map_or(b"", directory)),
        }
    };
    LOADER.once(&ORIGIN, read).map_or(b"", ByteString::as_bytes)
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
