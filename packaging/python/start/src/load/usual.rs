//! The libgcc that Python's modules would usually get: conda's through its `RPATH`, or the system's.

use core::ffi::{CStr, c_char, c_uint, c_void};
use core::{ptr, slice};

use underpin_elf::{Elf, Versions};

use super::{Path, string};

/// Its path, if it has a symbol version that the file at `ours` lacks.
pub fn newer_than(ours: &CStr) -> Option<Path> {
    let (path, usual) = search_path(|folder| {
        let path = Path::join(folder.to_bytes())?;
        File::open(path.as_c_str()).map(|file| (path, file))
    })?;
    let ours = File::open(ours)?;
    let (ours, usual) = (ours.versions()?, usual.versions()?);
    let is_lacking = |name| ours.defined().flatten().all(|version| version.name != name);
    usual.defined().flatten().any(|version| is_lacking(version.name)).then_some(path)
}

/// `Dl_serinfo`, which the folders follow.
#[repr(C)]
#[derive(Clone, Copy)]
struct Search {
    size: usize,
    count: c_uint,
}

/// `Dl_serpath`.
#[repr(C)]
struct Folder {
    name: *const c_char,
    flags: c_uint,
}

/// Tries each folder in which glibc searches for the program's libraries.
fn search_path<T>(try_folder: impl FnMut(&CStr) -> Option<T>) -> Option<T> {
    let mut sizes = Search { size: 0, count: 0 };
    // SAFETY: this is the sequence of calls that dlinfo(3) prescribes.
    unsafe {
        let program = libc::dlopen(ptr::null(), libc::RTLD_LAZY);
        if libc::dlinfo(program, libc::RTLD_DI_SERINFOSIZE, (&raw mut sizes).cast()) != 0 {
            return None;
        }
        let search = ptr::NonNull::new(libc::malloc(sizes.size))?.cast::<Search>();
        search.write(sizes);
        let is_filled = libc::dlinfo(program, libc::RTLD_DI_SERINFO, search.as_ptr().cast()) == 0;
        let count = if is_filled { sizes.count as usize } else { 0 };
        let folders = slice::from_raw_parts(search.add(1).cast::<Folder>().as_ptr(), count);
        let found = folders.iter().map(|folder| string(folder.name)).find_map(try_folder);
        libc::free(search.as_ptr().cast());
        found
    }
}

/// A whole file, mapped for reading.
struct File(*mut c_void, usize);

impl File {
    fn open(path: &CStr) -> Option<Self> {
        // SAFETY: the kernel chooses the address, and the descriptor is ours.
        unsafe {
            let file =
                libc::open(path.as_ptr(), libc::O_RDONLY | libc::O_CLOEXEC | libc::O_NONBLOCK);
            if file < 0 {
                return None;
            }
            let size = libc::lseek(file, 0, libc::SEEK_END).max(0) as usize;
            let start =
                libc::mmap(ptr::null_mut(), size, libc::PROT_READ, libc::MAP_PRIVATE, file, 0);
            libc::close(file);
            (start != libc::MAP_FAILED).then(|| Self(start, size))
        }
    }

    fn versions(&self) -> Option<Versions<'_>> {
        // SAFETY: the mapping lives as long as `self`. Like any loader, we rely on nobody rewriting
        // a library while a program starts.
        let bytes = unsafe { slice::from_raw_parts(self.0.cast(), self.1) };
        Elf::parse(bytes).ok()?.dynamic().ok()??.versions().ok()
    }
}

impl Drop for File {
    fn drop(&mut self) {
        // SAFETY: this is our own mapping, and every slice of it borrowed from `self`.
        unsafe { libc::munmap(self.0, self.1) };
    }
}
