//! Running the command in a child, so that to whoever started us it is as if we were the command.

use std::io::{self, Write};
use std::mem::MaybeUninit;
use std::os::unix::process::ExitStatusExt;
use std::process::{self, ExitStatus};
use std::ptr;

use libc::{c_int, sigset_t};

use crate::failure::Failure;

/// The signals that are meant for the command. We outlive them, to report.
const PASSED_ON: [c_int; 6] =
    [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM, libc::SIGUSR1, libc::SIGUSR2];

fn set_of(signals: &[c_int]) -> sigset_t {
    let mut set = MaybeUninit::uninit();
    // SAFETY: the first call fills the set in.
    unsafe {
        libc::sigemptyset(set.as_mut_ptr());
        signals.iter().for_each(|&signal| _ = libc::sigaddset(set.as_mut_ptr(), signal));
        set.assume_init()
    }
}

/// Calls `become_command` in a child, which has our signal mask and dispositions, and waits for that.
///
/// # Safety
///
/// The process has one thread.
pub unsafe fn run(become_command: impl FnOnce() -> Failure) -> io::Result<ExitStatus> {
    let (awaited, mut mask) = (set_of(&[&PASSED_ON[..], &[libc::SIGCHLD]].concat()), set_of(&[]));
    // SAFETY: with one thread, the child may do anything. The calls write only to these variables.
    unsafe {
        libc::sigprocmask(libc::SIG_BLOCK, &awaited, &mut mask);
        // If it were ignored, the child's status would be thrown away.
        let on_child = libc::signal(libc::SIGCHLD, libc::SIG_DFL);
        let child = libc::fork();
        if child < 0 {
            return Err(io::Error::last_os_error());
        } else if child == 0 {
            libc::signal(libc::SIGCHLD, on_child);
            libc::sigprocmask(libc::SIG_SETMASK, &mask, ptr::null_mut());
            let failure = become_command();
            let _ = writeln!(io::stderr(), "underpin: {}", failure.message);
            libc::_exit(failure.status);
        }
        // A reader of standard error that has gone away must not change the status.
        libc::signal(libc::SIGPIPE, libc::SIG_IGN);

        let (mut status, mut info) = (0, MaybeUninit::<libc::siginfo_t>::zeroed());
        while libc::waitpid(child, &mut status, libc::WNOHANG) == 0 {
            let signal = libc::sigwaitinfo(&awaited, info.as_mut_ptr());
            // What a terminal sends has reached the child too, but for the hang-up of a session's leader.
            let is_ours_alone = info.assume_init_ref().si_code != libc::SI_KERNEL
                || signal == libc::SIGHUP && libc::getsid(0) == libc::getpid();
            if PASSED_ON.contains(&signal) && is_ours_alone {
                libc::kill(child, signal);
            }
        }
        Ok(ExitStatus::from_raw(status))
    }
}

/// Ends this process as the command ended.
pub fn end_as(status: ExitStatus) -> ! {
    if let Some(signal) = status.signal() {
        // SAFETY: the calls only end the process, without a core file that would replace the command's.
        unsafe {
            libc::prctl(libc::PR_SET_DUMPABLE, 0);
            libc::signal(signal, libc::SIG_DFL);
            libc::sigprocmask(libc::SIG_UNBLOCK, &set_of(&[signal]), ptr::null_mut());
            libc::raise(signal);
        }
    }
    process::exit(status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1))
}
