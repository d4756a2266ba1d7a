//! Guards, by which a function's static variable is initialised once (Itanium C++ ABI, 3.3.3).
//!
//! Compiled code reads only a guard's first byte. While some thread is initialising the variable, the
//! other seven say which, and whether any waits for it.

use core::ffi::c_int;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU32, AtomicUsize};

use crate::System;
use crate::exception::terminate;
use crate::flavour::Flavour;

/// A guard has eight bytes, but compilers align it only as a word.
#[repr(C)]
pub struct Guard {
    state: AtomicUsize,
    /// If `state` is too small for all of the owner's address, that is here too. Only the owner
    /// writes it, and clears it before it lets go.
    owner: [AtomicUsize; 8 / size_of::<usize>() - 1],
}

const FREE: usize = 0;
const DONE: usize = 1;
const AWAITED: usize = 1 << 8;
const OWNED: usize = 1 << 9;

/// Changes whenever a guard that was awaited does. Waiting is rare, so all guards share it.
static CHANGES: AtomicU32 = AtomicU32::new(0);

/// `__cxa_guard_acquire`: whether the caller must initialise the variable.
pub extern "C" fn acquire_guard<F: Flavour>(Guard { state: guard, owner }: &Guard) -> c_int {
    let address = F::System::thread().addr().get();
    // The thread's state is aligned, so its address leaves the flags clear.
    let this_thread = address << 8 | OWNED;
    let is_owner = |state| {
        state & !AWAITED == this_thread && owner.iter().all(|it| it.load(Relaxed) == address)
    };
    loop {
        let changes = CHANGES.load(Acquire);
        match guard.compare_exchange(FREE, this_thread, Acquire, Acquire) {
            Ok(_) => {
                owner.iter().for_each(|it| it.store(address, Relaxed));
                return 1;
            }
            Err(state) if state & DONE != 0 => return 0,
            Err(state) if is_owner(state) => terminate::with_cause::<F>(
                &"the initialiser of a static variable needs that variable",
            ),
            Err(state) => {
                if guard.compare_exchange(state, state | AWAITED, AcqRel, Acquire).is_ok() {
                    F::System::wait(&CHANGES, changes);
                }
            }
        }
    }
}

/// `__cxa_guard_release` if `IS_DONE`, and otherwise `__cxa_guard_abort`.
pub extern "C" fn release_guard<S: System, const IS_DONE: bool>(guard: &Guard) {
    guard.owner.iter().for_each(|it| it.store(0, Relaxed));
    if guard.state.swap(if IS_DONE { DONE } else { FREE }, AcqRel) & AWAITED != 0 {
        CHANGES.fetch_add(1, Release);
        S::wake(&CHANGES);
    }
}
