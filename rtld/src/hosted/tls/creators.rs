//! Waiting out threads that may be inside `pthread_create`.
//!
//! glibc copies the TLS images into a new thread and lists the thread as two steps, under no one
//! lock. A creator that is preempted between them holds a thread with the old image which no list
//! shows. So after rewriting an image we wait until every other thread is known to be past that
//! point: it is asleep, or it has run for far longer than the two steps take.
//!
//! The kernel tells us through `/proc`. Where it will not, we can only pause.

use super::glibc::{self, Threads};
use alloc::vec::Vec;
use core::ffi::CStr;
use core::ops::ControlFlow;
use core::ptr::NonNull;
use core::time::Duration;
use libc::pid_t;

/// How much processor time certainly covers the two steps, besides the copying.
const ENOUGH: Duration = Duration::from_micros(500);
/// How long to wait for a thread that the scheduler starves, or that a debugger has stopped.
const GIVE_UP: Duration = Duration::from_secs(2);
/// How long to pause for threads that we cannot see: a few turns of the scheduler.
const BLIND_PAUSE: Duration = Duration::from_millis(20);
/// Beyond this many threads, asking after each is itself slow.
const FEW: usize = 16;

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    /// Not between the two steps.
    Idle,
    /// Perhaps between them.
    Busy,
    Unknown,
}

/// Returns once no other thread can still be copying an image as it was before this call.
pub(super) fn wait() {
    let Some(tasks) = Tasks::open() else { return pause(BLIND_PAUSE) };
    let copying = Duration::from_nanos(glibc::static_tls().map_or(0, |tls| tls.size as u64 * 2));
    let deadline = clock(libc::CLOCK_MONOTONIC).unwrap_or_default() + GIVE_UP;
    let wait_for = |(thread, since): (pid_t, Duration)| {
        while processor_time(thread).is_some_and(|now| now < since + ENOUGH + copying)
            && tasks.state(thread) != State::Idle
            && clock(libc::CLOCK_MONOTONIC).is_some_and(|now| now < deadline)
        {
            pause(Duration::from_micros(50));
        }
    };
    // Noting them all first lets them make their progress at the same time.
    let (mut busy, mut is_blind) = (Vec::new(), false);
    let _ = tasks.for_each_other(|thread| {
        let state = tasks.state(thread);
        is_blind |= state == State::Unknown;
        if state == State::Busy
            && let Some(since) = processor_time(thread)
        {
            match busy.try_reserve(1) {
                Ok(()) => busy.push((thread, since)),
                Err(_) => wait_for((thread, since)),
            }
        }
        ControlFlow::Continue(())
    });
    if is_blind {
        pause(BLIND_PAUSE);
    }
    busy.into_iter().for_each(wait_for);
}

/// Whether [`wait`] would return at once just now.
pub(super) fn all_idle() -> bool {
    let Some(tasks) = Tasks::open() else { return false };
    let mut count = 0;
    let walk = tasks.for_each_other(|thread| {
        count += 1;
        if count > FEW || tasks.state(thread) != State::Idle {
            return ControlFlow::Break(());
        }
        ControlFlow::Continue(())
    });
    walk.is_continue()
}

/// Sleeps for under a second. Not `nanosleep`, which is a cancellation point.
fn pause(time: Duration) {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: time.subsec_nanos().into() };
    let left = &raw mut time;
    // SAFETY: the kernel reads the time, and after a signal writes back what is left of it.
    while unsafe { libc::syscall(libc::SYS_nanosleep, left, left) } != 0 && errno() == libc::EINTR {
    }
}

fn errno() -> i32 {
    // SAFETY: every thread has one.
    unsafe { *libc::__errno_location() }
}

fn clock(id: libc::clockid_t) -> Option<Duration> {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is writable.
    let read = unsafe { libc::clock_gettime(id, &mut time) } == 0;
    read.then(|| Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
}

/// How long a thread has run, unless it has ended. This is how Linux numbers a thread's clock.
fn processor_time(thread: pid_t) -> Option<Duration> {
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

    fn for_each_other(&self, mut visit: impl FnMut(pid_t) -> ControlFlow<()>) -> ControlFlow<()> {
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

    /// Between the two steps, a thread can sleep only on the lock of glibc's lists. So we wake any
    /// that do before we look, and distrust a sleeper if the lock is held afterwards.
    fn state(&self, thread: pid_t) -> State {
        Threads::wake_waiters();
        match self.state_letter(thread) {
            Ok(b'S') if !Threads::is_locked() => State::Idle,
            Ok(b'Z' | b'X') | Err(libc::ENOENT | libc::ESRCH) => State::Idle,
            Ok(_) => State::Busy,
            Err(_) => State::Unknown,
        }
    }

    /// The third field of proc_pid_stat(5), which stays readable after a process drops privileges.
    fn state_letter(&self, thread: pid_t) -> Result<u8, i32> {
        let (mut path, mut text) = ([0u8; 32], [0u8; 64]);
        let checked = |result: libc::c_long| usize::try_from(result).map_err(|_| errno());
        // SAFETY: each buffer goes with its size. Raw calls, since the others are cancellation points.
        let len = unsafe {
            libc::snprintf(path.as_mut_ptr().cast(), path.len(), c"%d/stat".as_ptr(), thread);
            let (folder, flags) = (libc::dirfd(self.0), libc::O_RDONLY | libc::O_CLOEXEC);
            let file = checked(libc::syscall(libc::SYS_openat, folder, path.as_ptr(), flags))?;
            let len = checked(libc::syscall(libc::SYS_read, file, text.as_mut_ptr(), text.len()));
            libc::syscall(libc::SYS_close, file);
            len?
        };
        // The second field is the thread's name in brackets, and may hold brackets itself.
        let name_end = text[..len].iter().rposition(|&byte| byte == b')');
        name_end.and_then(|end| text[..len].get(end + 2).copied()).ok_or(libc::EINVAL)
    }
}

impl Drop for Tasks {
    fn drop(&mut self) {
        // SAFETY: the folder is open, and is not used again.
        unsafe { libc::closedir(self.0) };
    }
}
