//! The memory that the counted processes write to. It is in no folder, so nothing is left behind.

use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::sync::atomic::Ordering::Relaxed;
use std::{fs, io, ptr};

use underpin_libgcc::counts::Counts;

pub struct Memory {
    counts: &'static Counts,
    /// How other processes can open `_file`.
    path: String,
    _file: File,
}

fn checked(result: libc::c_int) -> io::Result<libc::c_int> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

impl Memory {
    pub fn new() -> io::Result<Self> {
        let (size, flags) = (size_of::<Counts>(), libc::MFD_CLOEXEC | libc::MFD_ALLOW_SEALING);
        // SAFETY: each descriptor is new, and so is the mapping, which is never removed. The file is as
        // long as that for good, and any bits are valid in it.
        let (file, counts) = unsafe {
            // glibc has had a function for it only since 2.27.
            let first = libc::syscall(libc::SYS_memfd_create, c"underpin-stat".as_ptr(), flags);
            let first = OwnedFd::from_raw_fd(checked(first as _)?);
            // If standard error is closed, the report must not land here.
            let file = File::from(first.try_clone()?);
            file.set_len(size as u64)?;
            checked(libc::fcntl(file.as_raw_fd(), libc::F_ADD_SEALS, libc::F_SEAL_SHRINK))?;
            let access = libc::PROT_READ | libc::PROT_WRITE;
            let start =
                libc::mmap(ptr::null_mut(), size, access, libc::MAP_SHARED, file.as_raw_fd(), 0);
            if start == libc::MAP_FAILED {
                return Err(io::Error::last_os_error());
            }
            (file, &*start.cast::<Counts>())
        };
        counts.token.store(RandomState::new().hash_one(()), Relaxed);
        // That is our number as `/proc` knows it, which in a container may not be our own.
        let process = fs::read_link("/proc/self")?;
        let path = format!("/proc/{}/fd/{}", process.display(), file.as_raw_fd());
        Ok(Self { counts, path, _file: file })
    }

    pub fn counts(&self) -> &Counts {
        self.counts
    }

    /// The value of the variable that leads here.
    pub fn address(&self) -> String {
        format!("{:016x}{}", self.counts.token.load(Relaxed), self.path)
    }
}
