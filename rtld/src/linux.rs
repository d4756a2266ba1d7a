//! Linux as a [`Platform`], for the hosted loader and for `ld-underpin.so`.

use core::ffi::CStr;
use core::fmt;
use core::mem::MaybeUninit;
use core::ptr::{self, NonNull};
use core::sync::atomic::AtomicU32;

use underpin_tls::kernel::{self, abi, call, errno};

use crate::platform::{
    Access, File, FileIdentity, FileStatus, MapRequest, OsError, Placement, Platform,
};

/// The platform for Linux (feature `linux`). It makes system calls directly, so a thread is never
/// cancelled in the middle of a load. It can serve an `ld.so` only on x86-64.
#[derive(Debug)]
pub struct Linux {
    /// Shows a message and ends the process.
    pub fail: fn(fmt::Arguments<'_>) -> !,
}

/// The size of a page.
pub fn page_size() -> usize {
    unsafe extern "C" {
        safe fn getpagesize() -> core::ffi::c_int;
    }
    // Only there does the loader run with no C library.
    if cfg!(target_arch = "x86_64") { 4096 } else { getpagesize() as usize }
}

/// Opens a file with these `O_*` flags.
pub fn open(path: &CStr, flags: u32) -> Result<File, OsError> {
    let arguments = [abi::AT_FDCWD as usize, path.as_ptr() as usize, flags as usize];
    // SAFETY: the kernel only reads the path.
    unsafe { call(abi::__NR_openat, arguments) }.map(File).map_err(os_error)
}

/// The status of a regular file: `file`, or without one the file at `path`.
pub fn status(file: Option<File>, path: &CStr) -> Option<FileStatus> {
    let mut status = MaybeUninit::<abi::stat>::uninit();
    let (to, here) = (status.as_mut_ptr() as usize, abi::AT_FDCWD as usize);
    // SAFETY: the kernel only reads the path, and on success has filled in the structure.
    let status = unsafe {
        match file {
            Some(file) => call(abi::__NR_fstat, [file.0, to]).ok()?,
            None => call(abi::__NR_newfstatat, [here, path.as_ptr() as usize, to]).ok()?,
        };
        status.assume_init_ref()
    };
    (status.st_mode & abi::S_IFMT == abi::S_IFREG).then_some(FileStatus::new(
        status.st_size as u64,
        FileIdentity(status.st_dev, status.st_ino),
    ))
}

/// Reads as much of a file of `/proc` as fits in `buffer`, or nothing if it cannot be read.
pub fn read_start<'a>(path: &CStr, buffer: &'a mut [u8]) -> &'a [u8] {
    let length = open(path, abi::O_RDONLY | abi::O_CLOEXEC).and_then(|File(file)| {
        // SAFETY: the kernel writes only within the buffer, and the file is ours to close.
        unsafe {
            let length = call(abi::__NR_read, [file, buffer.as_mut_ptr() as usize, buffer.len()]);
            let _ = call(abi::__NR_close, [file]);
            length.map_err(os_error)
        }
    });
    &buffer[..length.unwrap_or(0)]
}

/// Writes where a symbolic link leads into `buffer`, if it fits.
pub fn read_link<'a>(path: &CStr, buffer: &'a mut [MaybeUninit<u8>]) -> Option<&'a [u8]> {
    let (here, to) = (abi::AT_FDCWD as usize, buffer.as_mut_ptr() as usize);
    // SAFETY: the kernel reads the path, and writes as many bytes as it says, within the buffer.
    unsafe {
        let length = call(abi::__NR_readlinkat, [here, path.as_ptr() as usize, to, buffer.len()]);
        Some(buffer[..length.ok().filter(|&length| length < buffer.len())?].assume_init_ref())
    }
}

/// Changes what may be done with pages. `flags` are further `PROT_*` bits.
///
/// # Safety
///
/// As for [`Platform::protect`].
pub unsafe fn protect(
    start: usize,
    size: usize,
    access: Access,
    flags: u32,
) -> Result<(), OsError> {
    let arguments = [start, size, protection(access) | flags as usize];
    // SAFETY: the caller owns the pages.
    unsafe { call(abi::__NR_mprotect, arguments) }.map(drop).map_err(os_error)
}

fn protection(Access { read, write, execute }: Access) -> usize {
    let bit = |is_set, bit| if is_set { bit as usize } else { 0 };
    bit(read, abi::PROT_READ) | bit(write, abi::PROT_WRITE) | bit(execute, abi::PROT_EXEC)
}

impl Linux {
    /// One that fails as an `ld.so` does: with a line on standard error, and the status 127.
    pub const INTERPRETER: Self = Self {
        fail: |message| {
            kernel::print(kernel::Stream::Error, message);
            kernel::exit(127)
        },
    };

    /// Writes the directory of the running program into `buffer`, if `/proc` says and it fits. That
    /// is what the program's `$ORIGIN` stands for.
    pub fn program_directory<'a>(&self, buffer: &'a mut [MaybeUninit<u8>]) -> Option<&'a [u8]> {
        read_link(c"/proc/self/exe", buffer).map(crate::support::directory)
    }
}

/// Gives advice that changes no contents. A kernel that does not know it refuses, which is harmless.
///
/// glibc's loader never calls `madvise`, so a sandbox may end the process for it. Ruling that out
/// costs as much as advice saves on a few dozen pages.
fn advise(start: usize, size: usize, advice: u32) {
    const WORTH_ASKING: usize = 64;
    if size >= WORTH_ASKING * page_size() && is_unconfined() {
        // SAFETY: both callers pass such advice.
        let _ = unsafe { call(abi::__NR_madvise, [start, size, advice as usize]) };
    }
}

/// Whether this thread certainly has no seccomp filter. It asks with the calls of any load.
#[inline(never)]
fn is_unconfined() -> bool {
    const NO_FILTER: &[u8] = b"\nSeccomp:\t0\n";
    let mut buffer = [0; 2048];
    let status = read_start(c"/proc/thread-self/status", &mut buffer);
    status.windows(NO_FILTER.len()).any(|line| line == NO_FILTER)
}

#[cold]
fn os_error(code: u32) -> OsError {
    let meaning = match code {
        errno::ENOENT | errno::ENOTDIR => return OsError::NotFound,
        errno::EACCES | errno::EPERM => return OsError::PermissionDenied,
        errno::EISDIR => return OsError::IsDirectory,
        errno::ENOMEM => return OsError::OutOfMemory,
        errno::EMFILE | errno::ENFILE => return OsError::TooManyFiles,
        errno::ENODEV => return OsError::Unsupported,
        errno::EEXIST => "the address is in use",
        errno::EINVAL => "invalid argument",
        errno::EIO => "input/output error",
        errno::ELOOP => "too many levels of symbolic links",
        errno::ENAMETOOLONG => "the name is too long",
        errno::ESPIPE | errno::ENXIO => "not a regular file",
        _ => "system error",
    };
    OsError::Other { code: code as i32, meaning }
}

// SAFETY: each method is the system call that does what it documents.
unsafe impl Platform for Linux {
    fn open(&self, path: &CStr) -> Result<File, OsError> {
        // Without `O_NONBLOCK`, opening a named pipe would wait for a writer.
        open(path, abi::O_RDONLY | abi::O_CLOEXEC | abi::O_NONBLOCK | abi::O_NOCTTY)
    }

    fn read(&self, file: File, offset: u64, buffer: &mut [u8]) -> Result<usize, OsError> {
        let arguments = [file.0, buffer.as_mut_ptr() as usize, buffer.len(), offset as usize];
        // SAFETY: the kernel writes only within the buffer.
        unsafe { call(abi::__NR_pread64, arguments) }.map_err(os_error)
    }

    fn close(&self, file: File) {
        // SAFETY: the loader closes only what it opened, and once.
        let _ = unsafe { call(abi::__NR_close, [file.0]) };
    }

    fn status(&self, file: File) -> Option<FileStatus> {
        status(Some(file), c"")
    }

    fn page_size(&self) -> usize {
        page_size()
    }

    fn allocate_pages(&self, size: usize) -> Result<NonNull<u8>, OsError> {
        // SAFETY: the request replaces nothing.
        unsafe { self.map(&MapRequest::zeroed(Placement::Anywhere, size, Access::READ_WRITE)) }
    }

    unsafe fn free_pages(&self, start: NonNull<u8>, size: usize) {
        // SAFETY: the caller gives the pages up.
        let _ = unsafe { call(abi::__NR_munmap, [start.as_ptr() as usize, size]) };
    }

    unsafe fn map(&self, request: &MapRequest) -> Result<NonNull<u8>, OsError> {
        let (wanted, placing) = match request.placement {
            Placement::Anywhere => (0, 0),
            Placement::At(address) => (address, abi::MAP_FIXED_NOREPLACE),
            Placement::Over(address) => (address, abi::MAP_FIXED),
        };
        let (backing, file, offset) = match request.file {
            Some((file, offset)) => (0, file.0, offset as usize),
            None => (abi::MAP_ANONYMOUS, usize::MAX, 0),
        };
        let populate = if request.populate { abi::MAP_POPULATE } else { 0 };
        let flags = (abi::MAP_PRIVATE | placing | backing | populate) as usize;
        let arguments = [wanted, request.size, protection(request.access), flags, file, offset];
        // SAFETY: only `Over` replaces anything, and then the caller owns it.
        let start = unsafe { call(abi::__NR_mmap, arguments) }.map_err(os_error)?;
        let in_use = || os_error(errno::EEXIST);
        let pages = NonNull::new(ptr::with_exposed_provenance_mut(start)).ok_or_else(in_use)?;
        // Before Linux 4.17 the address is only a hint.
        if placing != 0 && start != wanted {
            // SAFETY: the pages have just been mapped.
            unsafe { self.free_pages(pages, request.size) };
            return Err(in_use());
        }
        Ok(pages)
    }

    unsafe fn protect(&self, start: usize, size: usize, access: Access) -> Result<(), OsError> {
        // SAFETY: the contract is the same.
        unsafe { protect(start, size, access, 0) }
    }

    #[cfg(target_arch = "aarch64")]
    unsafe fn guard_branches(
        &self,
        start: usize,
        size: usize,
        access: Access,
    ) -> Result<(), OsError> {
        const PROT_BTI: u32 = 0x10;
        // SAFETY: the contract is the same.
        match unsafe { protect(start, size, access, PROT_BTI) } {
            // The processor has no such thing. Or, as under systemd's `MemoryDenyWriteExecute`, a
            // sandbox refuses every change that leaves pages executable.
            Err(OsError::PermissionDenied) => Ok(()),
            Err(OsError::Other { code, .. }) if code == errno::EINVAL as i32 => Ok(()),
            outcome => outcome,
        }
    }

    fn prepare_to_write(&self, start: usize, size: usize) {
        advise(start, size, abi::MADV_POPULATE_WRITE);
    }

    fn large_page_size(&self) -> Option<usize> {
        // What one page of the page table covers.
        Some(page_size() / size_of::<usize>() * page_size())
    }

    fn prefer_large_pages(&self, start: usize, size: usize) {
        advise(start, size, abi::MADV_HUGEPAGE);
    }

    fn current_directory(&self, buffer: &mut [u8]) -> Option<usize> {
        // SAFETY: the kernel writes only within the buffer.
        let size = unsafe { call(abi::__NR_getcwd, [buffer.as_mut_ptr() as usize, buffer.len()]) };
        // The size counts the terminator. Outside the process's root, the path is not absolute.
        size.ok()?.checked_sub(1).filter(|_| buffer.starts_with(b"/"))
    }

    unsafe fn set_thread_pointer(&self, _pointer: *mut u8) {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: the caller vouches for the block.
        if unsafe { call(abi::__NR_arch_prctl, [abi::ARCH_SET_FS as usize, _pointer as usize]) }
            .is_ok()
        {
            return;
        }
        self.abort(format_args!("cannot set the thread pointer"))
    }

    fn abort(&self, message: fmt::Arguments<'_>) -> ! {
        (self.fail)(message)
    }

    fn wait(&self, word: &AtomicU32, expected: u32) {
        kernel::wait(word, expected);
    }

    fn wake(&self, word: &AtomicU32) {
        kernel::wake(word, i32::MAX);
    }

    fn set_signal_mask(&self, mask: u64) -> u64 {
        kernel::set_signal_mask(mask)
    }
}
