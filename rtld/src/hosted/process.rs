//! The glibc that this process runs on: its two libraries, and its loader's locks.

use core::ffi::{CStr, c_int};
use core::ptr;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Acquire;

use underpin_elf::Elf;

use super::LOADER;
use crate::error::ErrorKind;
use crate::glibc::{self, Library};
use crate::state::LinkMap;
use crate::support::{CMutex, LongLock, Once, directory, file_name};

unsafe extern "C" {
    /// `struct r_debug`: a version, the first link map, two more words, and the loader's address.
    safe static _r_debug: [AtomicUsize; 5];
}

pub(super) struct Process {
    /// The first of glibc's link maps, which is also its handle for the program.
    pub program: usize,
    libc: &'static LinkMap,
    loader: &'static LinkMap,
    /// Indexed by [`LongLock`].
    mutexes: [usize; 2],
}

static PROCESS: Once<Process> = Once::new();

pub(super) fn process() -> Result<&'static Process, ErrorKind> {
    let unknown = "this process's C library is not a glibc whose loader's locks can be found";
    LOADER.once(&PROCESS, || Process::find().ok_or(ErrorKind::Refused(unknown)))
}

pub(super) fn path_of(map: &LinkMap) -> &[u8] {
    // SAFETY: every link map has a name, if only an empty one.
    unsafe { CStr::from_ptr(map.name()) }.to_bytes()
}

/// # Safety
///
/// `map` is that of libc or of its loader, which start with their ELF headers and are never unloaded.
unsafe fn library(map: &LinkMap) -> Option<Library<'static>> {
    // SAFETY: by the contract.
    Library::new(&unsafe { Elf::from_mapped_header(ptr::with_exposed_provenance(map.bias)) }.ok()?)
        .ok()
}

impl Process {
    /// It takes no lock, since the locks are what it is looking for.
    fn find() -> Option<Self> {
        let (program, loader_at) = (_r_debug[1].load(Acquire), _r_debug[4].load(Acquire));
        // SAFETY: the two libraries come before any that can be unloaded, and the searches stop there.
        let maps = || unsafe { LinkMap::list(program) };
        let libc = maps().find(|map| file_name(path_of(map)) == b"libc.so.6")?;
        // Under `ld-underpin.so` the address is that file's, and glibc's loader is listed before it.
        let is_loader = |map: &&LinkMap| {
            map.bias == loader_at || file_name(path_of(map)).starts_with(b"ld-linux-")
        };
        let loader = maps().find(is_loader)?;
        // SAFETY: it is the loader's.
        let mutexes = glibc::loader_mutexes(&unsafe { library(loader) }?).ok()?;
        Some(Self { program, libc, loader, mutexes })
    }

    pub fn libc(&self) -> Option<Library<'static>> {
        // SAFETY: it is libc's.
        unsafe { library(self.libc) }
    }

    pub fn loader(&self) -> Option<Library<'static>> {
        // SAFETY: it is the loader's.
        unsafe { library(self.loader) }
    }

    /// Where libc is, and so the rest of glibc.
    pub fn directory(&self) -> &'static [u8] {
        directory(path_of(self.libc))
    }

    pub fn list_mutex(&self) -> *mut libc::pthread_mutex_t {
        ptr::with_exposed_provenance_mut(self.mutexes[LongLock::List as usize])
    }

    pub fn mutex(&self, which: LongLock) -> CMutex {
        unsafe extern "C" fn lock(mutex: usize) -> c_int {
            // SAFETY: the caller passes the address below.
            unsafe { libc::pthread_mutex_lock(ptr::with_exposed_provenance_mut(mutex)) }
        }
        unsafe extern "C" fn unlock(mutex: usize) -> c_int {
            // SAFETY: as above.
            unsafe { libc::pthread_mutex_unlock(ptr::with_exposed_provenance_mut(mutex)) }
        }
        CMutex { address: self.mutexes[which as usize], lock, unlock }
    }
}
