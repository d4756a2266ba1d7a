//! Waiting out threads that may be inside `pthread_create`.
//!
//! glibc copies the TLS images into a new thread and lists the thread as two steps, under no one
//! lock. A creator that is preempted between them holds a thread with the old image which no list
//! shows. So after rewriting an image we wait until every other thread is known to be past that
//! point: it sleeps in a system call, or it has run for far longer than the two steps take.
//!
//! The kernel tells us through `/proc`. Without that there is no wait, as in glibc's own `dlopen`.

use super::glibc::{self, Threads};
use alloc::vec::Vec;
use core::ffi::CStr;
use core::ops::ControlFlow;
use core::ptr::NonNull;
use core::time::Duration;

/// How much processor time certainly covers the two steps, besides the copying.
const ENOUGH: Duration = Duration::from_micros(500);
/// How long to wait for a thread that the scheduler starves, or that a debugger has stopped.
const GIVE_UP: Duration = Duration::from_secs(2);
/// Beyond this many threads, asking after each is itself slow.
const FEW: usize = 16;

/// Returns once no other thread can still be copying an image as it was before this call.
pub(super) fn wait() {
    let Some(tasks) = Tasks::open() else { return };
    let copying = Duration::from_nanos(glibc::static_tls().map_or(0, |tls| tls.size as u64 * 2));
    let deadline = clock(libc::CLOCK_MONOTONIC).unwrap_or_default() + GIVE_UP;
    let wait_for = |(thread, since): (libc::pid_t, Duration)| {
        while processor_time(thread).is_some_and(|now| now < since + ENOUGH + copying)
            && tasks.is_busy(thread)
            && clock(libc::CLOCK_MONOTONIC).is_some_and(|now| now < deadline)
        {
            // Not `nanosleep`, which is a cancellation point.
            let pause = libc::timespec { tv_sec: 0, tv_nsec: 50_000 };
            // SAFETY: the kernel only reads `pause`.
            unsafe { libc::syscall(libc::SYS_nanosleep, &raw const pause, 0usize) };
        }
    };
    // Noting them all first lets them make their progress at the same time.
    let mut busy = Vec::new();
    let _ = tasks.for_each_other(|thread| {
        if let Some(since) = processor_time(thread).filter(|_| tasks.is_busy(thread)) {
            match busy.try_reserve(1) {
                Ok(()) => busy.push((thread, since)),
                Err(_) => wait_for((thread, since)),
            }
        }
        ControlFlow::Continue(())
    });
    busy.into_iter().for_each(wait_for);
}

/// Whether [`wait`] would return at once just now.
pub(super) fn all_idle() -> bool {
    let Some(tasks) = Tasks::open() else { return false };
    let mut count = 0;
    let walk = tasks.for_each_other(|thread| {
        count += 1;
        if count > FEW || tasks.is_busy(thread) {
            return ControlFlow::Break(());
        }
        ControlFlow::Continue(())
    });
    walk.is_continue()
}

fn clock(id: libc::clockid_t) -> Option<Duration> {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is writable.
    let read = unsafe { libc::clock_gettime(id, &mut time) } == 0;
    read.then(|| Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
}

/// How long a thread has run, unless it has ended. This is how Linux numbers a thread's clock.
fn processor_time(thread: libc::pid_t) -> Option<Duration> {
    clock(!thread << 3 | 6)
}

/// The folder that lists this process's threads.
struct Tasks(*mut libc::DIR);

impl Tasks {
    fn open() -> Option<Self> {
        // SAFETY: the path is a C string.
        let folder = unsafe { libc::opendir(c"/proc/self/task".as_ptr()) };
        (!folder.is_null()).then(|| Self(folder))
    }

    fn for_each_other(
        &self,
        mut visit: impl FnMut(libc::pid_t) -> ControlFlow<()>,
    ) -> ControlFlow<()> {
        // SAFETY: the folder is open, and an entry is valid until the next is read.
        unsafe {
            let caller = libc::gettid();
            while let Some(entry) = NonNull::new(libc::readdir(self.0)) {
                let name = CStr::from_ptr((&raw const (*entry.as_ptr()).d_name).cast());
                match name.to_str().ok().and_then(|name| name.parse().ok()) {
                    Some(thread) if thread != caller => visit(thread)?,
                    _ => {}
                }
            }
        }
        ControlFlow::Continue(())
    }

    /// Whether the thread may be between the two steps, where the only system call in which it can
    /// sleep is the wait for the lists' lock.
    fn is_busy(&self, thread: libc::pid_t) -> bool {
        let (mut path, mut text) = ([0u8; 32], [0u8; 64]);
        // SAFETY: each buffer goes with its size. Raw calls, since the others are cancellation points.
        let len = unsafe {
            libc::snprintf(path.as_mut_ptr().cast(), path.len(), c"%d/syscall".as_ptr(), thread);
            let flags = libc::O_RDONLY | libc::O_CLOEXEC;
            let file = libc::syscall(libc::SYS_openat, libc::dirfd(self.0), path.as_ptr(), flags);
            if file < 0 {
                return false;
            }
            let len = libc::syscall(libc::SYS_read, file, text.as_mut_ptr(), text.len());
            libc::syscall(libc::SYS_close, file);
            len.max(0) as usize
        };
        // proc_pid_syscall(5): "running", or a call's number and arguments, or -1 and the stack
        // pointer for a thread that is blocked elsewhere, as in a page fault. A zombie has none.
        let mut words = str::from_utf8(&text[..len]).unwrap_or("").split_ascii_whitespace();
        let (first, second) = (words.next(), words.next().and_then(|word| word.strip_prefix("0x")));
        let second = second.and_then(|digits| usize::from_str_radix(digits, 16).ok());
        match first {
            None => false,
            Some("running") => true,
            Some("-1") => second != Some(0),
            Some(_) => second == Threads::lock_address(),
        }
    }
}

impl Drop for Tasks {
    fn drop(&mut self) {
        // SAFETY: the folder is open, and is not used again.
        unsafe { libc::closedir(self.0) };
    }
}
