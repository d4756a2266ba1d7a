//! What Linux says about the other threads of this process.
//!
//! Files are read with raw system calls, since glibc's wrappers are cancellation points.

use core::ffi::{CStr, c_long};
use core::time::Duration;
use libc::pid_t;

pub(in crate::hosted) fn current() -> pid_t {
    // SAFETY: it only returns a number.
    unsafe { libc::gettid() }
}

/// The time on a clock, if there is such a clock.
pub(super) fn clock(id: libc::clockid_t) -> Option<Duration> {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is writable.
    let read = unsafe { libc::clock_gettime(id, &mut time) } == 0;
    read.then(|| Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
}

/// How long a thread has run, unless it has ended. This is how Linux numbers a thread's clock.
pub(super) fn processor_time(thread: pid_t) -> Option<Duration> {
    clock(!thread << 3 | 6)
}

/// What a thread is doing, as far as system calls go.
pub(in crate::hosted) enum Activity {
    /// It is running, or is stopped outside any call.
    Running,
    /// It sleeps in a call: its number, and its first two arguments.
    InCall(c_long, [usize; 2]),
}

/// The folder `/proc/self/task`.
pub(in crate::hosted) struct Tasks(c_long);

impl Tasks {
    pub fn open() -> Option<Self> {
        open_at(libc::AT_FDCWD.into(), c"/proc/self/task").map(Self)
    }

    /// The third field of proc_pid_stat(5), which stays readable after a process drops privileges.
    pub fn state(&self, thread: pid_t) -> Option<u8> {
        let mut buffer = [0; 64];
        let text = self.read(thread, c"stat", &mut buffer)?;
        // The second field is the thread's name in brackets, and may hold brackets itself.
        text.get(text.iter().rposition(|&byte| byte == b')')? + 2).copied()
    }

    /// From proc_pid_syscall(5), which only root may read once a process is not dumpable.
    pub fn activity(&self, thread: pid_t) -> Option<Activity> {
        let mut buffer = [0; 64];
        let text = str::from_utf8(self.read(thread, c"syscall", &mut buffer)?).ok()?;
        let mut words = text.split_ascii_whitespace();
        let Ok(number @ 0..) = words.next()?.parse() else { return Some(Activity::Running) };
        let mut argument = || usize::from_str_radix(words.next()?.strip_prefix("0x")?, 16).ok();
        Some(Activity::InCall(number, [argument()?, argument()?]))
    }

    /// The start of one of a thread's files.
    fn read<'a>(&self, thread: pid_t, name: &CStr, buffer: &'a mut [u8]) -> Option<&'a [u8]> {
        let mut path = [0u8; 32];
        // SAFETY: each buffer goes with its size, and the file is ours to close.
        let len = unsafe {
            let (to, format) = (path.as_mut_ptr().cast(), c"%d/%s".as_ptr());
            libc::snprintf(to, path.len(), format, thread, name.as_ptr());
            let file = open_at(self.0, CStr::from_bytes_until_nul(&path).ok()?)?;
            let len = libc::syscall(libc::SYS_read, file, buffer.as_mut_ptr(), buffer.len());
            libc::syscall(libc::SYS_close, file);
            len
        };
        buffer.get(..usize::try_from(len).ok()?)
    }
}

impl Drop for Tasks {
    fn drop(&mut self) {
        // SAFETY: the folder is open, and is not used again.
        unsafe { libc::syscall(libc::SYS_close, self.0) };
    }
}

fn open_at(folder: c_long, path: &CStr) -> Option<c_long> {
    let flags = libc::O_RDONLY | libc::O_CLOEXEC;
    // SAFETY: the path is a C string.
    Some(unsafe { libc::syscall(libc::SYS_openat, folder, path.as_ptr(), flags) })
        .filter(|&file| file >= 0)
}
