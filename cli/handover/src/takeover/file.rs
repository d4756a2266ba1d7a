//! Reading a file.

use alloc::ffi::CString;
use alloc::vec::Vec;
use core::ffi::{CStr, c_void};
use core::{ptr, slice};

use rustix::fd::OwnedFd;
use rustix::fs::{self, Mode, OFlags};
use rustix::io::Result;
use rustix::mm::{self, MapFlags, ProtFlags};

pub fn open(path: &CStr) -> Result<OwnedFd> {
    fs::open(path, OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK, Mode::empty())
}

/// The file that the kernel executed.
pub fn own_path() -> Option<CString> {
    fs::readlink(c"/proc/self/exe", Vec::new()).ok()
}

/// The contents of a file that cannot be mapped.
pub fn read(path: &CStr) -> Option<Vec<u8>> {
    let (file, mut contents, mut piece) = (open(path).ok()?, Vec::new(), [0; 4096]);
    loop {
        match rustix::io::read(&file, &mut piece).ok()? {
            0 => return Some(contents),
            length => contents.extend(&piece[..length]),
        }
    }
}

/// A whole file, mapped for reading.
pub struct Contents(*mut c_void, usize);

impl Contents {
    pub fn of(path: &CStr) -> Option<Self> {
        let file = open(path).ok()?;
        let size = usize::try_from(fs::fstat(&file).ok()?.st_size).ok()?;
        let (read, private) = (ProtFlags::READ, MapFlags::PRIVATE);
        // SAFETY: the kernel chooses the address, so the mapping replaces nothing.
        Some(Self(unsafe { mm::mmap(ptr::null_mut(), size, read, private, file, 0) }.ok()?, size))
    }

    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the mapping lives as long as `self`. Like any loader, we rely on nobody
        // rewriting a library while a program starts.
        unsafe { slice::from_raw_parts(self.0.cast(), self.1) }
    }
}

impl Drop for Contents {
    fn drop(&mut self) {
        // SAFETY: this is our own mapping, and every slice of it borrowed from `self`.
        let _ = unsafe { mm::munmap(self.0, self.1) };
    }
}
