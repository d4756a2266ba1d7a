//! [`Platform`] for Linux, by way of the host's C library.

use core::ffi::{CStr, c_int, c_long, c_void};
use core::fmt::{self, Write};
use core::mem::MaybeUninit;
use core::ptr::{self, NonNull};
use core::sync::atomic::AtomicU32;

use crate::platform::{
    Access, File, FileIdentity, FileStatus, MapRequest, OsError, Placement, Platform,
};

pub(super) struct Libc;

// SAFETY: each method is the system call of that meaning. Those that libc makes cancellation points
// are made directly, because a thread must not be cancelled in the middle of a load.
unsafe impl Platform for Libc {
    fn open(&self, path: &CStr) -> Result<File, OsError> {
        // Without `O_NONBLOCK`, opening a named pipe would wait for a writer.
        let flags = libc::O_RDONLY | libc::O_CLOEXEC | libc::O_NONBLOCK | libc::O_NOCTTY;
        // SAFETY: the path is a C string.
        retry(|| unsafe { libc::syscall(libc::SYS_openat, libc::AT_FDCWD, path.as_ptr(), flags) })
            .map(File)
    }

    fn read(&self, file: File, offset: u64, buffer: &mut [u8]) -> Result<usize, OsError> {
        // SAFETY: the buffer is writable for its length.
        retry(|| unsafe {
            libc::syscall(libc::SYS_pread64, file.0, buffer.as_mut_ptr(), buffer.len(), offset)
        })
    }

    fn close(&self, file: File) {
        // SAFETY: the loader closes only what it opened, and once.
        unsafe { libc::syscall(libc::SYS_close, file.0) };
    }

    fn status(&self, file: File) -> Option<FileStatus> {
        let mut status = MaybeUninit::<libc::stat>::uninit();
        // SAFETY: success fills in the structure, which on 64-bit Linux is the kernel's own.
        let status = unsafe {
            (libc::syscall(libc::SYS_fstat, file.0, status.as_mut_ptr()) == 0)
                .then(|| status.assume_init_ref())
        }?;
        let identity = FileIdentity(status.st_dev, status.st_ino);
        (status.st_mode & libc::S_IFMT == libc::S_IFREG)
            .then_some(FileStatus::new(status.st_size as u64, identity))
    }

    fn page_size(&self) -> usize {
        unsafe extern "C" {
            safe fn getpagesize() -> c_int;
        }
        getpagesize() as usize
    }

    fn allocate_pages(&self, size: usize) -> Result<NonNull<u8>, OsError> {
        // SAFETY: the request replaces nothing.
        unsafe { self.map(&MapRequest::zeroed(Placement::Anywhere, size, Access::READ_WRITE)) }
    }

    unsafe fn free_pages(&self, start: NonNull<u8>, size: usize) {
        // SAFETY: the caller gives the pages up.
        unsafe { libc::munmap(start.as_ptr().cast(), size) };
    }

    unsafe fn map(&self, request: &MapRequest) -> Result<NonNull<u8>, OsError> {
        let (address, placement) = match request.placement {
            Placement::Anywhere => (0, 0),
            Placement::At(address) => (address, libc::MAP_FIXED_NOREPLACE),
            Placement::Over(address) => (address, libc::MAP_FIXED),
        };
        let (backing, file, offset) = request
            .file
            .map_or((libc::MAP_ANONYMOUS, -1, 0), |(file, offset)| (0, file.0 as c_int, offset));
        let flags = libc::MAP_PRIVATE
            | placement
            | backing
            | if request.populate { libc::MAP_POPULATE } else { 0 };
        // SAFETY: the caller owns whatever this replaces.
        let start = unsafe {
            libc::mmap(
                pointer(address),
                request.size,
                protection(request.access),
                flags,
                file,
                offset as libc::off_t,
            )
        };
        NonNull::new(start.cast()).filter(|_| start != libc::MAP_FAILED).ok_or_else(last_error)
    }

    unsafe fn protect(&self, start: usize, size: usize, access: Access) -> Result<(), OsError> {
        // SAFETY: the caller owns the pages.
        retry(|| unsafe { libc::mprotect(pointer(start), size, protection(access)) }.into())
            .map(drop)
    }

    fn prepare_to_write(&self, start: usize, size: usize) {
        // SAFETY: this advice changes no contents. Kernels before 5.14 refuse it, which is harmless.
        unsafe { libc::madvise(pointer(start), size, libc::MADV_POPULATE_WRITE) };
    }

    fn large_page_size(&self) -> Option<usize> {
        // What one page of the page table covers.
        Some(self.page_size() / size_of::<usize>() * self.page_size())
    }

    fn prefer_large_pages(&self, start: usize, size: usize) {
        // SAFETY: this advice changes no contents.
        unsafe { libc::madvise(pointer(start), size, libc::MADV_HUGEPAGE) };
    }

    fn current_directory(&self, buffer: &mut [u8]) -> Option<usize> {
        // SAFETY: the buffer is writable for its length.
        let with_nul =
            retry(|| unsafe { libc::syscall(libc::SYS_getcwd, buffer.as_mut_ptr(), buffer.len()) })
                .ok()?;
        with_nul.checked_sub(1).filter(|_| buffer.starts_with(b"/"))
    }

    unsafe fn set_thread_pointer(&self, _pointer: *mut u8) {
        self.abort(format_args!("the thread pointer belongs to glibc"));
    }

    fn abort(&self, message: fmt::Arguments<'_>) -> ! {
        print(message);
        // SAFETY: it takes no pointer. The status is that of a failure in the system's loader.
        unsafe { libc::_exit(127) }
    }

    fn wait(&self, word: &AtomicU32, expected: u32) {
        futex(word, libc::FUTEX_WAIT, expected);
    }

    fn wake(&self, word: &AtomicU32) {
        futex(word, libc::FUTEX_WAKE, i32::MAX as u32);
    }
}

/// It keeps `errno`, because a lazily bound call comes this way unawares.
fn futex(word: &AtomicU32, operation: c_int, value: u32) {
    // SAFETY: the word is valid, and `errno` is this thread's.
    unsafe {
        let saved = *libc::__errno_location();
        libc::syscall(
            libc::SYS_futex,
            word.as_ptr(),
            operation | libc::FUTEX_PRIVATE_FLAG,
            value,
            ptr::null::<c_void>(),
        );
        *libc::__errno_location() = saved;
    }
}

/// Unlike libc's functions, this is no cancellation point.
pub(super) fn sleep(microseconds: c_long) {
    let time = libc::timespec { tv_sec: 0, tv_nsec: 1000 * microseconds };
    // SAFETY: the time is readable.
    unsafe { libc::syscall(libc::SYS_nanosleep, &raw const time, 0_usize) };
}

fn pointer(address: usize) -> *mut c_void {
    ptr::with_exposed_provenance_mut(address)
}

fn protection(access: Access) -> c_int {
    c_int::from(access.read) * libc::PROT_READ
        + c_int::from(access.write) * libc::PROT_WRITE
        + c_int::from(access.execute) * libc::PROT_EXEC
}

fn retry(mut call: impl FnMut() -> c_long) -> Result<usize, OsError> {
    loop {
        match usize::try_from(call()).map_err(|_| last_error()) {
            Err(OsError::Other { code: libc::EINTR, .. }) => {}
            outcome => return outcome,
        }
    }
}

#[cold]
fn last_error() -> OsError {
    // SAFETY: `errno` is this thread's.
    let code = unsafe { *libc::__errno_location() };
    let meaning = match code {
        libc::ENOENT | libc::ENOTDIR => return OsError::NotFound,
        libc::EACCES | libc::EPERM => return OsError::PermissionDenied,
        libc::EISDIR => return OsError::IsDirectory,
        libc::ENOMEM => return OsError::OutOfMemory,
        libc::ENODEV => return OsError::Unsupported,
        libc::EMFILE | libc::ENFILE => "too many open files",
        libc::ELOOP => "too many levels of symbolic links",
        libc::ENAMETOOLONG => "the name is too long",
        libc::ESPIPE | libc::ENXIO => "not a regular file",
        libc::EIO => "input/output error",
        _ => "system error",
    };
    OsError::Other { code, meaning }
}

/// Writes a line to standard error, in one piece unless it is long.
pub(super) fn print(message: fmt::Arguments<'_>) {
    struct Line([u8; 512], usize);
    impl Line {
        fn flush(&mut self) {
            // SAFETY: that much of the buffer is readable.
            let _ = retry(|| unsafe {
                libc::syscall(libc::SYS_write, libc::STDERR_FILENO, self.0.as_ptr(), self.1)
            });
            self.1 = 0;
        }
    }
    impl Write for Line {
        fn write_str(&mut self, text: &str) -> fmt::Result {
            for byte in text.bytes() {
                if self.1 == self.0.len() {
                    self.flush();
                }
                self.0[self.1] = byte;
                self.1 += 1;
            }
            Ok(())
        }
    }
    let mut line = Line([0; 512], 0);
    let _ = writeln!(line, "underpin: {message}");
    line.flush();
}
