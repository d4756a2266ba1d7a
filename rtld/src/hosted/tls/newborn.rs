//! Threads that are being created.
//!
//! `pthread_create` copies the TLS images into a new thread, and only later puts the thread in
//! glibc's lists. If we rewrote an image in between, the thread would keep the old bytes. So libc's
//! three calls that make, reuse and free a thread's TLS are pointed at ours, which keep a list of
//! *newborn* threads: those that glibc may not have listed yet.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicIsize, AtomicU32, AtomicUsize, fence};
use core::{iter, mem, ptr};

use underpin_tls::kernel;

use super::reserve;
use crate::hosted::process::process;
use crate::hosted::system_loader;

/// A thread's place in the list of newborn ones, in its own static TLS. Links are thread pointers.
#[repr(C)]
pub(super) struct Link {
    /// Equal to [`ERA`] while the thread is in the list.
    era: AtomicUsize,
    previous: AtomicUsize,
    next: AtomicUsize,
}

static IS_WATCHING: AtomicBool = AtomicBool::new(false);
/// Where a thread's [`Link`] is from its thread pointer.
static LINK_AT: AtomicIsize = AtomicIsize::new(0);
static FIRST: AtomicUsize = AtomicUsize::new(0);
/// Changes whenever the list starts again. Its value is not one that stale memory is likely to hold.
static ERA: AtomicUsize = AtomicUsize::new(usize::from_be_bytes(*b"newborn\0"));
/// The process whose threads the list has.
static OWNER: AtomicU32 = AtomicU32::new(0);
/// 0, or twice the holder's process id, plus one if a thread may be asleep on it.
static LOCK: AtomicU32 = AtomicU32::new(0);
/// Odd while an image is being rewritten, and greater afterwards.
static REWRITES: AtomicUsize = AtomicUsize::new(0);

pub(super) fn are_watched() -> bool {
    IS_WATCHING.load(Acquire)
}

/// The list, locked. `fork` does not hold this lock, since other `fork` handlers start and join
/// threads. Instead a child takes it over, and starts with an empty list.
pub(super) struct Newborn(());

impl Newborn {
    pub fn lock() -> Self {
        let (process, mut wanted) = (kernel::process_id(), 0);
        loop {
            let seen = LOCK.load(Relaxed);
            if seen >> 1 != process {
                if LOCK.compare_exchange(seen, process << 1 | wanted, Acquire, Relaxed).is_ok() {
                    break;
                }
            } else if LOCK.compare_exchange(seen, seen | 1, Relaxed, Relaxed).is_ok() {
                kernel::wait(&LOCK, seen | 1);
                // Others may be asleep too, and it falls to us to wake the next.
                wanted = 1;
            }
        }
        if OWNER.swap(process, Relaxed) != process {
            ERA.fetch_add(1, Relaxed);
            FIRST.store(0, Relaxed);
        }
        Self(())
    }

    /// Runs `rewrite`, in such a way that a thread which is copying the image meanwhile will notice.
    pub fn rewrite_image<T>(&self, rewrite: impl FnOnce() -> T) -> T {
        REWRITES.fetch_or(1, SeqCst);
        fence(SeqCst);
        let outcome = rewrite();
        REWRITES.fetch_add(1, SeqCst);
        outcome
    }

    /// # Safety
    /// `thread` is 0, or the thread pointer of initialised static TLS that outlives `'a`.
    unsafe fn link<'a>(thread: usize) -> Option<&'a Link> {
        let link =
            ptr::with_exposed_provenance::<Link>(thread.wrapping_add_signed(LINK_AT.load(Relaxed)));
        // SAFETY: by the contract. The offset is known once we are watching.
        (thread != 0 && IS_WATCHING.load(Relaxed)).then(|| unsafe { &*link })
    }

    pub fn threads(&self) -> impl Iterator<Item = usize> {
        // SAFETY: a thread is removed before it is freed.
        let next = |&thread: &usize| Some(unsafe { Self::link(thread) }?.next.load(Relaxed));
        iter::successors(Some(FIRST.load(Relaxed)), next).take_while(|&thread| thread != 0)
    }

    /// # Safety
    /// `thread` has its static TLS and is not in the list. It is removed before that is freed or reused.
    unsafe fn add(&self, thread: usize) {
        // SAFETY: by the contract, and as for `threads`.
        let [Some(link), next] = [thread, FIRST.load(Relaxed)].map(|it| unsafe { Self::link(it) })
        else {
            return;
        };
        link.previous.store(0, Relaxed);
        link.next.store(FIRST.swap(thread, Relaxed), Relaxed);
        link.era.store(ERA.load(Relaxed), Relaxed);
        next.inspect(|next| next.previous.store(thread, Relaxed));
    }

    /// Takes `thread` out, if it is in the list.
    ///
    /// # Safety
    /// It still has its static TLS.
    pub unsafe fn remove(&self, thread: usize) {
        // SAFETY: by the contract, and as for `threads`.
        let link = |thread| unsafe { Self::link(thread) };
        if let Some(own) = link(thread).filter(|own| own.era.swap(0, Relaxed) == ERA.load(Relaxed))
        {
            let (previous, next) = (own.previous.load(Relaxed), own.next.load(Relaxed));
            link(previous).map_or(&FIRST, |previous| &previous.next).store(next, Relaxed);
            link(next).inspect(|next| next.previous.store(previous, Relaxed));
        }
    }
}

impl Drop for Newborn {
    fn drop(&mut self) {
        if LOCK.swap(0, Release) & 1 != 0 {
            kernel::wake(&LOCK, 1);
        }
    }
}

/// Each of libc's three calls takes a thread pointer, and some a flag.
type Call = unsafe extern "C" fn(*mut u8, usize) -> *mut u8;

/// What libc would have called, in the order of the table in [`watch`].
static ORIGINALS: [AtomicUsize; 3] = [const { AtomicUsize::new(0) }; _];

/// # Safety
/// The arguments are those that libc passed for that call.
unsafe fn original(index: usize, thread: *mut u8, flag: usize) -> *mut u8 {
    let function: *const () = ptr::with_exposed_provenance(ORIGINALS[index].load(Relaxed));
    // SAFETY: it was set before libc was pointed at our function.
    unsafe { mem::transmute::<*const (), Call>(function)(thread, flag) }
}

/// Has glibc copy the images into a thread, and copies the reserve again if it changed meanwhile.
///
/// # Safety
/// As for [`original`].
unsafe fn initialise(index: usize, thread: *mut u8, flag: usize, is_listed: bool) -> *mut u8 {
    let before = REWRITES.load(SeqCst);
    // SAFETY: by the contract. The thread has not started, so nothing is using its variables.
    unsafe {
        let thread = original(index, thread, flag);
        fence(SeqCst);
        let is_stale = || before % 2 == 1 || REWRITES.load(SeqCst) != before;
        if !thread.is_null() && (!is_listed || is_stale()) {
            let newborn = Newborn::lock();
            if is_stale() {
                reserve::copy_images(thread);
            }
            if !is_listed {
                newborn.add(thread.expose_provenance());
            }
        }
        thread
    }
}

/// # Safety
/// `thread` still has its static TLS.
unsafe fn forget(thread: *mut u8) {
    // SAFETY: by the contract.
    unsafe {
        if Newborn::link(thread.expose_provenance()).is_some_and(|link| link.era.load(Relaxed) != 0)
        {
            Newborn::lock().remove(thread.addr());
        }
    }
}

unsafe extern "C" fn free(thread: *mut u8, flag: usize) -> *mut u8 {
    // SAFETY: only libc calls this, for a thread whose memory is about to go.
    unsafe {
        forget(thread);
        original(0, thread, flag)
    }
}

unsafe extern "C" fn reuse(thread: *mut u8, flag: usize) -> *mut u8 {
    // SAFETY: only libc calls this, for an old stack that it has listed again.
    unsafe {
        forget(thread);
        initialise(1, thread, flag, true)
    }
}

unsafe extern "C" fn make(thread: *mut u8, flag: usize) -> *mut u8 {
    // SAFETY: only libc calls this, for a new stack.
    unsafe { initialise(2, thread, flag, false) }
}

/// Points libc's three calls at ours.
///
/// # Safety
/// It is called once, and this is the only thread: another might be past those calls already. Every
/// thread has a zeroed [`Link`] at `link_at`, and this code stays loaded.
pub(super) unsafe fn watch(link_at: isize) -> Option<()> {
    let calls: [(_, Call); 3] = [
        (c"_dl_deallocate_tls", free),
        (c"_dl_allocate_tls_init", reuse),
        (c"_dl_allocate_tls", make),
    ];
    let libc = process().ok()?.libc()?;
    for slot in libc.imports_among(&calls.map(|call| call.0.to_bytes())) {
        let (name, ours) = calls[slot.name];
        // SAFETY: no other thread is using the slot, and our function does all that the original does.
        unsafe {
            // A slot that has not been bound yet leads back into libc's own PLT.
            let bound = Some(slot.word().load(Relaxed)).filter(|&target| !libc.holds(target));
            let look_up = || system_loader::symbol(libc::RTLD_DEFAULT, name, None).ok();
            ORIGINALS[slot.name].store(bound.or_else(look_up)?, Relaxed);
            libc.redirect(&slot, ours as usize).ok()?;
        }
    }
    LINK_AT.store(link_at, Relaxed);
    IS_WATCHING.store(ORIGINALS.iter().all(|original| original.load(Relaxed) != 0), Release);
    Some(())
}
