//! glibc as the TLS runtime's [`Host`]: which threads there are, and when they end.

use super::{RUNTIME, arch, carrier, creators, glibc, reserve, tasks};
use core::ffi::c_void;
use core::ptr::{self, NonNull};
use core::sync::atomic::AtomicI32;
use core::sync::atomic::Ordering::Relaxed;
use underpin_tls::{Dtv, Error, Host, Region, ThreadId};

/// The process in which a thread was last named, or 0 if none has been since a `fork`.
static PROCESS: AtomicI32 = AtomicI32::new(0);

/// Keeps the child of a `fork` from asking the kernel about its parent's threads, which a sandbox
/// may forbid.
pub(super) fn forget_process() {
    PROCESS.store(0, Relaxed);
}

pub(super) struct GlibcHost {
    /// Its destructor tells us that a thread is exiting. Without it we find out later, by asking.
    exit_key: Option<libc::pthread_key_t>,
    /// Whether glibc's `dlopen` loaded us, so that the reserve grows into glibc's surplus.
    opened_late: bool,
}

impl GlibcHost {
    pub fn new(opened_late: bool) -> Self {
        extern "C" fn exiting(_: *mut c_void) {
            RUNTIME.thread_is_exiting();
        }
        let mut key = 0;
        // SAFETY: `key` is writable, and `exiting` is in a module that is never unloaded.
        let created = unsafe { libc::pthread_key_create(&mut key, Some(exiting)) } == 0;
        if created && !glibc::key_needs_no_malloc(key) {
            // SAFETY: the key is ours, and has never been used.
            unsafe { libc::pthread_key_delete(key) };
        }
        Self { exit_key: (created && glibc::key_needs_no_malloc(key)).then_some(key), opened_late }
    }
}

// SAFETY: each method does as the trait asks. The two that may run in a signal handler make only
// system calls and a `pthread_setspecific` that allocates nothing, and leave `errno` alone.
unsafe impl Host for GlibcHost {
    fn dtv(&self) -> NonNull<Dtv> {
        // SAFETY: glibc gives each thread its copy of our data, or ends the process.
        unsafe { NonNull::new_unchecked(&raw mut (*arch::own_data()).dtv) }
    }

    fn watch_current_thread(&self) -> ThreadId {
        // SAFETY: the key is live, and any value but null has its destructor called.
        unsafe {
            if let Some(key) = self.exit_key {
                libc::pthread_setspecific(key, ptr::dangling());
            }
            let process = libc::getpid();
            PROCESS.store(process, Relaxed);
            ThreadId((process as u64) << 32 | tasks::current() as u64)
        }
    }

    fn has_ended(&self, ThreadId(id): ThreadId) -> bool {
        let (process, thread) = ((id >> 32) as libc::pid_t, id as libc::pid_t);
        // A name from before a fork says nothing: it may be the very thread that forked.
        if process != PROCESS.load(Relaxed) {
            return false;
        }
        // SAFETY: signal 0 is never sent: the kernel only says whether the thread exists.
        unsafe {
            let errno = libc::__errno_location();
            let saved = *errno;
            let failed = libc::syscall(libc::SYS_tgkill, process, thread, 0) != 0;
            // We may not have heard of a fork yet, and `_Fork` never tells.
            errno.replace(saved) == libc::ESRCH && failed && process == libc::getpid()
        }
    }

    unsafe fn block(&self, id: usize) -> Option<NonNull<u8>> {
        // SAFETY: the contract is the same.
        NonNull::new(unsafe { glibc::block(id) })
    }

    unsafe fn fill(&self, offset: isize, image: &[u8], size: usize) -> Result<(), Error> {
        // SAFETY: the contract is the same.
        unsafe { reserve::fill(offset, image, size) }
    }

    fn fills_quickly(&self, image_len: usize) -> bool {
        glibc::is_single_threaded()
            || (glibc::Threads::can_be_reached() && (image_len == 0 || creators::all_idle()))
    }

    fn grow_reserve(&self, size: usize, align: usize) -> Option<Region> {
        self.opened_late.then(|| carrier::load(size, align)?.adopt())?
    }

    fn advice(&self) -> &'static str {
        if self.opened_late {
            "Underpin was itself opened by dlopen and borrows from glibc: link it into the program, \
             or raise GLIBC_TUNABLES=glibc.rtld.optional_static_tls=BYTES"
        } else {
            "raise it in the program with UNDERPIN_TLS_RESERVE(bytes) or \
             UNDERPIN_TLS_RESERVE_ALIGNED(bytes, alignment) from underpin.h, or with \
             underpin_rtld::tls_reserve!"
        }
    }
}
