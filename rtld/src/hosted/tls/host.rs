//! glibc as the TLS runtime's [`Host`]: which threads there are, and when they end.

use core::ptr::NonNull;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;

use underpin_tls::kernel::{self, abi, errno};
use underpin_tls::{Dtv, Error, Host, Region, ThreadId};

use super::{arch, reserve, threads};
use crate::hosted::thread;

/// The process in which a thread was last named, or 0 if none has been since a `fork`.
static PROCESS: AtomicU32 = AtomicU32::new(0);

/// Keeps the child of a `fork` from asking the kernel about its parent's threads, which a sandbox
/// may forbid.
pub(super) fn forget_process() {
    PROCESS.store(0, Relaxed);
}

pub(super) struct GlibcHost {
    /// Whether a pthread key tells us that a thread is exiting. If not we find out later, by asking.
    hears_of_exits: bool,
    /// Whether glibc's `dlopen` loaded us, so that we have no reserve but glibc's surplus.
    opened_late: bool,
}

impl GlibcHost {
    pub fn new(opened_late: bool) -> Self {
        // The values of the first keys are in the thread's descriptor. Setting any other may call
        // `malloc`, which a signal handler must not.
        Self { hears_of_exits: thread::key().is_some_and(|key| key < 32), opened_late }
    }
}

// SAFETY: each method does as the trait asks. The two that may run in a signal handler make only
// system calls and a `pthread_setspecific` that allocates nothing, and leave `errno` alone.
unsafe impl Host for GlibcHost {
    fn dtv(&self) -> NonNull<Dtv> {
        // SAFETY: glibc gives each thread its copy of our data, or ends the process.
        unsafe { NonNull::new_unchecked(&raw mut (*arch::own_data()).fixed.dtv) }
    }

    fn watch_current_thread(&self) -> ThreadId {
        if self.hears_of_exits {
            thread::watch();
        }
        let process = kernel::process_id();
        PROCESS.store(process, Relaxed);
        ThreadId(u64::from(process) << 32 | u64::from(kernel::thread_id()))
    }

    fn has_ended(&self, ThreadId(id): ThreadId) -> bool {
        let (process, thread) = ((id >> 32) as u32, id as u32);
        // A name from before a fork says nothing: it may be the very thread that forked. We may not
        // have heard of a fork yet, and `_Fork` never tells, so the kernel has the last word.
        process == PROCESS.load(Relaxed)
            // SAFETY: signal 0 is never sent: the kernel only says whether the thread exists.
            && unsafe { kernel::call(abi::__NR_tgkill, [process as usize, thread as usize]) } == Err(errno::ESRCH)
            && process == kernel::process_id()
    }

    unsafe fn block(&self, id: usize) -> Option<NonNull<u8>> {
        // SAFETY: the contract is the same.
        NonNull::new(unsafe { super::glibcs_block(id) })
    }

    unsafe fn fill(&self, offset: isize, image: &[u8], size: usize) -> Result<(), Error> {
        // SAFETY: the contract is the same, and modules are placed and published only by a load.
        unsafe { reserve::fill(offset, image, size) }
    }

    fn fills_quickly(&self, _image_len: usize) -> bool {
        threads::can_reach_all()
    }

    fn grow_reserve(&self, size: usize, align: usize) -> Option<Region> {
        // SAFETY: a stub is never unloaded, and has no code that could use its block.
        unsafe { reserve::Block::from_surplus(size, align)?.adopt() }
    }

    fn advice(&self) -> &'static str {
        if self.opened_late {
            "Underpin was itself opened by dlopen and borrows from glibc, by writing a small file in \
             /dev/shm or /tmp: link it into the program, or allow that file and raise \
             GLIBC_TUNABLES=glibc.rtld.optional_static_tls=BYTES"
        } else {
            "raise it in the program with UNDERPIN_TLS_RESERVE(bytes) or \
             UNDERPIN_TLS_RESERVE_ALIGNED(bytes, alignment) from underpin.h, or with \
             underpin_rtld::tls_reserve!"
        }
    }
}
