//! Finds the memory that `underpin stat` shares, and does system calls for the counter.

use core::ffi::{CStr, c_long};
use core::ptr;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

use crate::counts::{Counts, VARIABLE};

/// `None` if this process cannot reach them. It then runs as it would have.
pub(super) fn counts() -> Option<&'static Counts> {
    const NOT_SOUGHT: usize = 0;
    const NOT_FOUND: usize = 1;
    static ADDRESS: AtomicUsize = AtomicUsize::new(NOT_SOUGHT);
    if ADDRESS.load(Acquire) == NOT_SOUGHT {
        // Threads that race here each map the same file, so it does not matter who wins.
        _ = ADDRESS.compare_exchange(NOT_SOUGHT, map().unwrap_or(NOT_FOUND), AcqRel, Acquire);
    }
    let address = Some(ADDRESS.load(Acquire)).filter(|&address| address != NOT_FOUND)?;
    // SAFETY: the mapping is never removed, and any bits are valid in it.
    Some(unsafe { &*ptr::with_exposed_provenance(address) })
}

#[cold]
fn map() -> Option<usize> {
    // SAFETY: `getenv` gives a string or null. The file is checked to be long enough before it is
    // mapped, and the command has sealed its length.
    unsafe {
        let value = libc::getenv(VARIABLE.as_ptr());
        let value = CStr::from_ptr((!value.is_null()).then_some(value)?);
        let (token, path) = value.to_bytes_with_nul().split_at_checked(16)?;
        let token = u64::from_str_radix(str::from_utf8(token).ok()?, 16).ok()?;
        let file = File::open(CStr::from_bytes_with_nul(path).ok()?, libc::O_RDWR)?;
        let size = size_of::<Counts>();
        let seals = call(libc::SYS_fcntl, [file.0, libc::F_GET_SEALS as _, 0, 0, 0, 0])?;
        (seals & libc::F_SEAL_SHRINK as usize != 0).then_some(())?;
        (call(libc::SYS_lseek, [file.0, 0, libc::SEEK_END as _, 0, 0, 0])? == size).then_some(())?;

        let address =
            call(libc::SYS_mmap, [0, size, READ_WRITE, libc::MAP_SHARED as _, file.0, 0])?;
        if (*ptr::with_exposed_provenance::<Counts>(address)).token.load(Relaxed) != token {
            call(libc::SYS_munmap, [address, size, 0, 0, 0, 0]);
            return None;
        }
        // It would make each core file 70 MB longer.
        call(libc::SYS_madvise, [address, size, libc::MADV_DONTDUMP as _, 0, 0, 0]);
        Some(address)
    }
}

pub(super) const READ_WRITE: usize = (libc::PROT_READ | libc::PROT_WRITE) as usize;

/// A descriptor, which is closed when this is dropped.
pub(super) struct File(pub(super) usize);

impl File {
    pub(super) fn open(path: &CStr, access: i32) -> Option<Self> {
        let flags = access | libc::O_CLOEXEC | libc::O_NOCTTY | libc::O_NONBLOCK;
        let arguments =
            [libc::AT_FDCWD as _, path.as_ptr().expose_provenance(), flags as _, 0, 0, 0];
        // SAFETY: the call only reads the path.
        unsafe { call(libc::SYS_openat, arguments) }.map(Self)
    }
}

impl Drop for File {
    fn drop(&mut self) {
        // SAFETY: the descriptor is ours.
        unsafe { call(libc::SYS_close, [self.0, 0, 0, 0, 0, 0]) };
    }
}

/// A system call that is no cancellation point and keeps `errno`. `None` if it fails.
///
/// # Safety
///
/// The call is sound with these arguments.
pub(super) unsafe fn call(number: c_long, [a, b, c, d, e, f]: [usize; 6]) -> Option<usize> {
    // SAFETY: the caller vouches for the call, and `errno` is this thread's.
    unsafe {
        let errno = libc::__errno_location();
        let (saved, result) = (errno.read(), libc::syscall(number, a, b, c, d, e, f));
        errno.write(saved);
        result.try_into().ok()
    }
}
