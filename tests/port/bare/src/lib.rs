//! A [`Platform`] made of Linux system calls, so that the hobby OS's programs also run with no
//! emulator, and on other architectures. It ends the process if it is given anything that is not whole pages.
//!
//! | Environment variable | Effect |
//! |---|---|
//! | `MAP` | Files are mapped. Otherwise they are copied, in short reads, into dirty pages |
//! | `SIGNAL` | Allocating a megabyte or more raises `SIGUSR1` |
//! | `FAIL=n` | The nth call that can fail does |

#![no_std]

use core::ffi::CStr;
use core::fmt;
use core::ptr::NonNull;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};

use underpin_rtld::start::{Aux, Stack};
use underpin_rtld::{
    Access, File, FileIdentity, FileStatus, MapRequest, OsError, Placement, Platform,
};

// `fixtures/linux/linux.c` has these. A small negative result is an error number.
unsafe extern "C" {
    fn linux_open(path: *const u8) -> isize;
    safe fn linux_close(file: usize);
    fn linux_read(file: usize, buffer: *mut u8, size: usize, offset: u64) -> isize;
    safe fn linux_status(file: usize, size_and_inode: &mut [u64; 2]);
    fn linux_map(at: usize, size: usize, access: u32, fixed: bool, file: isize, from: u64)
    -> isize;
    fn linux_protect(start: usize, size: usize, access: u32) -> isize;
    safe fn linux_wait(word: &AtomicU32, expected: u32);
    safe fn linux_wake(word: &AtomicU32);
    safe fn linux_set_signal_mask(mask: u64) -> u64;
    safe fn linux_raise();
    fn linux_set_thread_pointer(pointer: *mut u8);
    fn os_free(start: *mut u8, size: usize);
    fn os_print(text: *const u8, size: usize);
    /// Ends the process.
    pub safe fn os_exit(status: i32) -> !;
}

/// The room for `struct thread`.
pub const THREAD_BLOCK: usize = 128;

/// The operating system.
pub static OS: Linux = Linux {
    page_size: AtomicUsize::new(4096),
    maps: AtomicBool::new(false),
    signals: AtomicBool::new(false),
    calls_until_failure: AtomicUsize::new(0),
};

/// Makes system calls.
#[derive(Debug)]
pub struct Linux {
    page_size: AtomicUsize,
    maps: AtomicBool,
    signals: AtomicBool,
    calls_until_failure: AtomicUsize,
}

/// The standard output.
#[derive(Debug)]
pub struct Console;

impl fmt::Write for Console {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        // SAFETY: the pointer and the size are those of a slice.
        unsafe { os_print(text.as_ptr(), text.len()) };
        Ok(())
    }
}

/// Prints a line.
pub fn print_line(line: fmt::Arguments<'_>) {
    _ = fmt::write(&mut Console, format_args!("{line}\n"));
}

impl Linux {
    /// Takes the page size from the auxiliary vector, and the settings from the environment.
    pub fn configure(&self, stack: &Stack) {
        self.page_size.store(stack.auxiliary(Aux::PAGE_SIZE).expect("Linux says"), Relaxed);
        for entry in stack.environment().filter_map(|entry| entry.to_str().ok()) {
            match entry.split_once('=') {
                Some(("MAP", _)) => self.maps.store(true, Relaxed),
                Some(("SIGNAL", _)) => self.signals.store(true, Relaxed),
                Some(("FAIL", n)) => self.calls_until_failure.store(n.parse().unwrap(), Relaxed),
                _ => {}
            }
        }
    }

    /// Makes a call, unless it is the one that is to fail.
    fn attempt(&self, call: impl FnOnce() -> isize) -> Result<usize, OsError> {
        let left = self.calls_until_failure.fetch_update(Relaxed, Relaxed, |n| n.checked_sub(1));
        if left == Ok(1) {
            print_line(format_args!("a call fails"));
            return Err(OsError::OutOfMemory);
        }
        match call() {
            -2 => Err(OsError::NotFound),
            -12 => Err(OsError::OutOfMemory),
            error @ -4095..0 => {
                Err(OsError::Other { code: -error as i32, meaning: "Linux refused" })
            }
            result => Ok(result as usize),
        }
    }

    fn require_whole_pages(&self, numbers: &[usize]) {
        let are_whole = numbers.iter().all(|number| number.is_multiple_of(self.page_size()));
        assert!(are_whole, "{numbers:x?} are not all multiples of the page size");
    }

    /// # Safety
    ///
    /// As for [`Platform::map`].
    unsafe fn mmap(&self, request: &MapRequest) -> Result<NonNull<u8>, OsError> {
        let (at, fixed) = match request.placement {
            Placement::Anywhere => (0, false),
            Placement::At(at) => (at, false),
            Placement::Over(at) => (at, true),
        };
        let (file, offset) = request.file.map_or((-1, 0), |(file, at)| (file.0 as isize, at));
        let (size, access) = (request.size, bits(request.access));
        self.require_whole_pages(&[at, size, offset as usize]);
        // SAFETY: only `Over` replaces pages, and then the caller owns them.
        let start = self.attempt(|| unsafe { linux_map(at, size, access, fixed, file, offset) })?;
        if at != 0 && start != at {
            // SAFETY: nothing has seen these pages.
            unsafe { os_free(start as *mut u8, size) };
            return Err(OsError::PermissionDenied);
        }
        NonNull::new(start as *mut u8).ok_or(OsError::OutOfMemory)
    }
}

fn bits(access: Access) -> u32 {
    u32::from(access.read) | u32::from(access.write) << 1 | u32::from(access.execute) << 2
}

// SAFETY: each method is the system call of the same meaning.
unsafe impl Platform for Linux {
    fn open(&self, path: &CStr) -> Result<File, OsError> {
        // SAFETY: the path ends with a NUL.
        self.attempt(|| unsafe { linux_open(path.as_ptr().cast()) }).map(File)
    }

    fn close(&self, file: File) {
        linux_close(file.0);
    }

    fn read(&self, file: File, offset: u64, buffer: &mut [u8]) -> Result<usize, OsError> {
        let size = buffer.len().min(20_011);
        // SAFETY: the buffer has that size.
        self.attempt(|| unsafe { linux_read(file.0, buffer.as_mut_ptr(), size, offset) })
    }

    fn status(&self, file: File) -> Option<FileStatus> {
        let mut status = [0; 2];
        linux_status(file.0, &mut status);
        let status = FileStatus::new(status[0], FileIdentity(0, status[1]));
        self.maps.load(Relaxed).then_some(status)
    }

    fn page_size(&self) -> usize {
        self.page_size.load(Relaxed)
    }

    fn allocate_pages(&self, size: usize) -> Result<NonNull<u8>, OsError> {
        if size >> 20 != 0 && self.signals.load(Relaxed) {
            linux_raise();
        }
        // qemu-user would overflow.
        if size as u64 >> 40 != 0 {
            return Err(OsError::OutOfMemory);
        }
        // SAFETY: the request replaces nothing, and the pages can be written.
        unsafe {
            let start =
                self.mmap(&MapRequest::zeroed(Placement::Anywhere, size, Access::READ_WRITE))?;
            start.write_bytes(0xaa, size);
            Ok(start)
        }
    }

    unsafe fn free_pages(&self, start: NonNull<u8>, size: usize) {
        self.require_whole_pages(&[start.addr().get(), size]);
        // SAFETY: the caller gives the pages up.
        unsafe { os_free(start.as_ptr(), size) }
    }

    unsafe fn map(&self, request: &MapRequest) -> Result<NonNull<u8>, OsError> {
        if self.maps.load(Relaxed) {
            // SAFETY: the contract is the same.
            unsafe { self.mmap(request) }
        } else {
            Err(OsError::Unsupported)
        }
    }

    unsafe fn protect(&self, start: usize, size: usize, access: Access) -> Result<(), OsError> {
        self.require_whole_pages(&[start, size]);
        // SAFETY: the caller owns the pages.
        self.attempt(|| unsafe { linux_protect(start, size, bits(access)) }).map(drop)
    }

    unsafe fn set_thread_pointer(&self, pointer: *mut u8) {
        // SAFETY: the caller vouches for the pointer.
        unsafe { linux_set_thread_pointer(pointer) }
    }

    fn wait(&self, word: &AtomicU32, expected: u32) {
        linux_wait(word, expected);
    }

    fn wake(&self, word: &AtomicU32) {
        linux_wake(word);
    }

    fn set_signal_mask(&self, mask: u64) -> u64 {
        linux_set_signal_mask(mask)
    }

    fn abort(&self, message: fmt::Arguments<'_>) -> ! {
        print_line(message);
        os_exit(127)
    }
}
