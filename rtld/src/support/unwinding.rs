//! Cleaning up when an exception or `pthread_exit` passes through the loader.
//!
//! Where Rust unwinds, destructors do that. The shipped files abort on panic, so their frames have
//! no clean-up code, and an unwinder just steps over them. There, a value that must be dropped is
//! put on a chain, beneath a frame whose personality routine drops it. That needs none of the
//! unwinder's functions, and so works with whichever one the program has.

use core::ffi::c_int;
use core::mem::{ManuallyDrop, MaybeUninit};
use core::ptr;
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::Relaxed;

use crate::arch;
use crate::support::{Lock, LongLock};

/// The type of a pointer to a C function that may throw. Where Rust aborts on panic, calling a
/// `C-unwind` pointer would end the process at the exception.
#[cfg(panic = "unwind")]
macro_rules! may_throw {
    (fn $($signature:tt)*) => { unsafe extern "C-unwind" fn $($signature)* };
}
#[cfg(not(panic = "unwind"))]
macro_rules! may_throw {
    (fn $($signature:tt)*) => { unsafe extern "C" fn $($signature)* };
}
pub(crate) use may_throw;

struct Cleanup {
    value: *mut (),
    drop: unsafe fn(*mut ()),
    older: *mut Cleanup,
}

/// The pending clean-ups of the thread that holds a lock.
struct Chain {
    /// A personality routine is given no data of ours, so the chains are static, and serve the locks
    /// of the first loader that asks. A process normally has no other.
    lock: AtomicPtr<Lock>,
    newest: AtomicPtr<Cleanup>,
}

static CHAINS: [Chain; 2] = [const {
    Chain { lock: AtomicPtr::new(ptr::null_mut()), newest: AtomicPtr::new(ptr::null_mut()) }
}; _];

struct Personality<const CHAIN: usize>;

impl<const CHAIN: usize> arch::Personality for Personality<CHAIN> {
    unsafe extern "C" fn personality(_version: c_int, actions: c_int) -> c_int {
        // Itanium C++ ABI, "Exception Handling", sections 1.2 and 1.6.
        const CLEANUP_PHASE: c_int = 2;
        const CONTINUE_UNWIND: c_int = 8;
        if actions & CLEANUP_PHASE != 0 {
            // SAFETY: newer frames have been unwound, so the newest clean-up is this frame's. The
            // stack is still whole, and the value's owner will never run again.
            unsafe {
                let cleanup = CHAINS[CHAIN].newest.load(Relaxed).read();
                CHAINS[CHAIN].newest.store(cleanup.older, Relaxed);
                (cleanup.drop)(cleanup.value);
            }
        }
        CONTINUE_UNWIND
    }
}

/// Runs `body` on `value`, then drops `value`, even if `body` is unwound.
///
/// # Safety
///
/// This thread holds `lock`, which is a loader's lock of this `kind`, until `value` is dropped.
#[inline(always)]
pub(crate) unsafe fn owning<T, R>(
    (kind, lock): (LongLock, &'static Lock),
    mut value: T,
    body: impl FnOnce(&mut T) -> R,
) -> R {
    if cfg!(panic = "unwind") {
        return body(&mut value);
    }
    let (mut body, mut result) = (ManuallyDrop::new(body), MaybeUninit::uninit());
    let place = &raw mut value;
    // SAFETY: the value outlives `run`, and is used only there, or dropped once that is unwound.
    // `run` makes exactly one call, so the body is taken once and the result is written.
    unsafe {
        let drop = |value: *mut ()| value.cast::<T>().drop_in_place();
        let mut call = || _ = result.write(ManuallyDrop::take(&mut body)(&mut *place));
        run(kind, lock, (place.cast(), drop), &mut call);
        result.assume_init()
    }
}

/// Calls `body` once, and then `drop(value)` only if `body` is unwound.
///
/// # Safety
///
/// As for [`owning`], and that clean-up is sound.
unsafe fn run(
    kind: LongLock,
    lock: &Lock,
    (value, drop): (*mut (), unsafe fn(*mut ())),
    mut body: &mut dyn FnMut(),
) {
    unsafe extern "C" fn call(body: *mut ()) {
        // SAFETY: it is the reference that is passed below.
        unsafe { (*body.cast::<&mut dyn FnMut()>())() }
    }
    let (chain, lock) = (&CHAINS[kind as usize], ptr::from_ref(lock).cast_mut());
    let served = chain.lock.compare_exchange(ptr::null_mut(), lock, Relaxed, Relaxed);
    if served.is_err_and(|served| served != lock) {
        return body();
    }
    let mut cleanup = Cleanup { value, drop, older: chain.newest.load(Relaxed) };
    chain.newest.store(&raw mut cleanup, Relaxed);
    let call_beneath = match kind {
        LongLock::Load => arch::call_beneath::<Personality<{ LongLock::Load as usize }>>,
        LongLock::List => arch::call_beneath::<Personality<{ LongLock::List as usize }>>,
    };
    // SAFETY: the chain's newest clean-up is this call's for as long as the frame is the newest.
    unsafe { call_beneath((&raw mut body).cast(), call) };
    chain.newest.store(cleanup.older, Relaxed);
}
