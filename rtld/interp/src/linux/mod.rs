//! Linux as a [`Platform`], with no C library beneath.

pub mod call;
pub mod output;
mod tls;
mod vdso;

use alloc::vec::Vec;
use core::ffi::CStr;
use core::fmt;
use core::mem::MaybeUninit;
use core::ptr::{self, NonNull};
use core::sync::atomic::AtomicU32;

use underpin_rtld::start::{Aux, Stack};
use underpin_rtld::{
    Access, File, FileIdentity, FileStatus, MapRequest, OsError, Placement, Platform,
};
use underpin_tls::System;

use self::call::{Errno, call};
pub use self::tls::TLS_SYSTEM;
pub use self::vdso::Vdso;

pub const PAGE: usize = 4096;

pub const AT_CLKTCK: Aux = Aux(17);
pub const AT_SECURE: Aux = Aux(23);
pub const AT_RANDOM: Aux = Aux(25);
pub const AT_EXECFN: Aux = Aux(31);
pub const AT_SYSINFO_EHDR: Aux = Aux(33);
pub const AT_MINSIGSTKSZ: Aux = Aux(51);

const O_WRONLY: usize = 1;
const O_NONBLOCK: usize = 0o4000;
const O_NOFOLLOW: usize = 0o400000;
const O_CLOEXEC: usize = 0o2000000;

pub struct Linux;

fn open(path: &CStr, flags: usize) -> Result<usize, Errno> {
    const AT_FDCWD: usize = -100isize as usize;
    // SAFETY: the kernel only reads the path.
    unsafe { call(call::OPENAT, [AT_FDCWD, path.as_ptr() as usize, flags]) }
}

/// The words of a `struct stat`.
fn stat(file: File) -> Option<[u64; 18]> {
    let mut words = [0; 18];
    // SAFETY: the array has the size of that structure.
    unsafe { call(call::FSTAT, [file.0, words.as_mut_ptr() as usize]).ok()? };
    Some(words)
}

fn protection(access: Access) -> usize {
    usize::from(access.read) | usize::from(access.write) << 1 | usize::from(access.execute) << 2
}

// SAFETY: each method is the system call that does what it documents.
unsafe impl Platform for Linux {
    fn open(&self, path: &CStr) -> Result<File, OsError> {
        // Opening a FIFO would otherwise wait for a writer.
        Ok(File(open(path, O_CLOEXEC | O_NONBLOCK)?))
    }

    fn read(&self, file: File, offset: u64, buffer: &mut [u8]) -> Result<usize, OsError> {
        let arguments = [file.0, buffer.as_mut_ptr() as usize, buffer.len(), offset as usize];
        // SAFETY: the kernel writes only within the buffer.
        Ok(unsafe { call(call::PREAD, arguments)? })
    }

    fn allocate_pages(&self, size: usize) -> Result<NonNull<u8>, OsError> {
        // SAFETY: the request replaces nothing.
        unsafe { self.map(&MapRequest::zeroed(Placement::Anywhere, size, Access::READ_WRITE)) }
    }

    unsafe fn free_pages(&self, start: NonNull<u8>, size: usize) {
        // SAFETY: the caller gives the pages up.
        let _ = unsafe { call(call::MUNMAP, [start.as_ptr() as usize, size]) };
    }

    unsafe fn set_thread_pointer(&self, pointer: *mut u8) {
        const ARCH_SET_FS: usize = 0x1002;
        // SAFETY: the caller vouches for the block.
        if unsafe { call(call::ARCH_PRCTL, [ARCH_SET_FS, pointer as usize]) }.is_err() {
            self.abort(format_args!("ld-underpin.so: cannot set the thread pointer"));
        }
    }

    fn abort(&self, message: fmt::Arguments<'_>) -> ! {
        output::fail(message)
    }

    fn close(&self, file: File) {
        // SAFETY: it takes no pointer.
        let _ = unsafe { call(call::CLOSE, [file.0]) };
    }

    fn status(&self, file: File) -> Option<FileStatus> {
        const KIND: u32 = 0o170000;
        const REGULAR: u32 = 0o100000;
        let stat = stat(file).filter(|stat| stat[3] as u32 & KIND == REGULAR)?;
        Some(FileStatus::new(stat[6], FileIdentity(stat[0], stat[1])))
    }

    unsafe fn map(&self, request: &MapRequest) -> Result<NonNull<u8>, OsError> {
        const PRIVATE: usize = 0x2;
        const FIXED: usize = 0x10;
        const ANONYMOUS: usize = 0x20;
        const POPULATE: usize = 0x8000;
        const FIXED_NOREPLACE: usize = 0x10_0000;
        const IN_USE: Errno = Errno(17);
        let (wanted, placing) = match request.placement {
            Placement::Anywhere => (0, 0),
            Placement::At(address) => (address, FIXED_NOREPLACE),
            Placement::Over(address) => (address, FIXED),
        };
        let (backing, file, offset) = match request.file {
            Some((file, offset)) => (0, file.0, offset as usize),
            None => (ANONYMOUS, usize::MAX, 0),
        };
        let flags = PRIVATE | placing | backing | if request.populate { POPULATE } else { 0 };
        let arguments = [wanted, request.size, protection(request.access), flags, file, offset];
        // SAFETY: only `Over` replaces anything, and then the caller owns it.
        let start = unsafe { call(call::MMAP, arguments)? };
        let pages = NonNull::new(ptr::with_exposed_provenance_mut(start)).ok_or(IN_USE)?;
        // Before Linux 4.17 the address is only a hint.
        if placing != 0 && start != wanted {
            // SAFETY: the pages have just been mapped.
            unsafe { self.free_pages(pages, request.size) };
            return Err(IN_USE.into());
        }
        Ok(pages)
    }

    unsafe fn protect(&self, start: usize, size: usize, access: Access) -> Result<(), OsError> {
        // SAFETY: the caller owns the pages.
        Ok(unsafe { call(call::MPROTECT, [start, size, protection(access)]) }.map(drop)?)
    }

    fn prepare_to_write(&self, start: usize, size: usize) {
        const POPULATE_WRITE: usize = 23;
        // SAFETY: it changes no contents. A kernel that does not know it refuses.
        let _ = unsafe { call(call::MADVISE, [start, size, POPULATE_WRITE]) };
    }

    fn large_page_size(&self) -> Option<usize> {
        Some(2 << 20)
    }

    fn prefer_large_pages(&self, start: usize, size: usize) {
        const HUGE_PAGE: usize = 14;
        // SAFETY: it changes no contents.
        let _ = unsafe { call(call::MADVISE, [start, size, HUGE_PAGE]) };
    }

    fn current_directory(&self, buffer: &mut [u8]) -> Option<usize> {
        // SAFETY: the kernel writes only within the buffer.
        let size = unsafe { call(call::GETCWD, [buffer.as_mut_ptr() as usize, buffer.len()]) };
        // The size counts the terminator. Outside the process's root, the path is not absolute.
        size.ok()?.checked_sub(1).filter(|_| buffer.starts_with(b"/"))
    }

    fn wait(&self, word: &AtomicU32, expected: u32) {
        TLS_SYSTEM.wait(word, expected);
    }

    fn wake(&self, word: &AtomicU32) {
        const WAKE_PRIVATE: usize = 129;
        // SAFETY: the kernel only uses the word's address.
        let _ =
            unsafe { call(call::FUTEX, [word.as_ptr() as usize, WAKE_PRIVATE, i32::MAX as usize]) };
    }
}

/// The path that was given to `execve`.
pub fn executed_file(stack: &Stack) -> &'static CStr {
    let path = stack.auxiliary(AT_EXECFN).map(ptr::with_exposed_provenance);
    // SAFETY: it is a string at the top of the initial stack.
    path.map_or(c"", |path| unsafe { CStr::from_ptr(path) })
}

/// Gives the process the name, in `ps` and the like, that executing `path` would have.
pub fn name_process_after(path: &CStr) {
    const PR_SET_NAME: usize = 15;
    let name = crate::paths::file_name(path.to_bytes_with_nul());
    // SAFETY: the kernel only reads the name, up to its terminator.
    let _ = unsafe { call(call::PRCTL, [PR_SET_NAME, name.as_ptr() as usize]) };
}

/// Where a symbolic link leads.
pub fn read_link(path: &CStr) -> Option<Vec<u8>> {
    let mut buffer = [MaybeUninit::<u8>::uninit(); PAGE];
    let arguments = [path.as_ptr() as usize, buffer.as_mut_ptr() as usize, buffer.len()];
    // SAFETY: the kernel reads the path, and writes only within the buffer.
    let length = unsafe { call(call::READLINK, arguments) }.ok()?;
    // SAFETY: it has written that many bytes.
    (length < buffer.len()).then(|| unsafe { buffer[..length].assume_init_ref() }.to_vec())
}

/// Lets the main thread's stack, which holds `address`, be executed from there down.
pub fn make_stack_executable(address: usize) -> Result<(), OsError> {
    const GROWS_DOWN: usize = 0x100_0000;
    let all = protection(Access { execute: true, ..Access::READ_WRITE });
    // SAFETY: it takes no access away.
    Ok(unsafe { call(call::MPROTECT, [address & !(PAGE - 1), PAGE, all | GROWS_DOWN]) }
        .map(drop)?)
}

/// Fills whichever of the three standard descriptors is closed, so that a privileged program's
/// first file does not receive its messages. Each is opened the wrong way round, so using it fails.
pub fn fill_standard_descriptors() {
    const F_GETFD: usize = 1;
    for (descriptor, path, access) in
        [(0, c"/dev/full", O_WRONLY), (1, c"/dev/null", 0), (2, c"/dev/null", 0)]
    {
        // SAFETY: it takes no pointer.
        let is_open = unsafe { call(call::FCNTL, [descriptor, F_GETFD]) }.is_ok();
        if !is_open && open(path, access | O_NOFOLLOW) != Ok(descriptor) {
            output::fail(format_args!("ld-underpin.so: descriptor {descriptor} is closed"));
        }
    }
}

/// The whole of a small file, if it can be read.
pub fn read_file(path: &CStr) -> Option<Vec<u8>> {
    let file = Linux.open(path).ok()?;
    let mut bytes = alloc::vec![0; Linux.status(file).map_or(0, |status| status.size as usize)];
    let length = Linux.read(file, 0, &mut bytes);
    Linux.close(file);
    bytes.truncate(length.ok()?);
    Some(bytes)
}
