//! Guards, by which a function's static variable is initialised once (Itanium C++ ABI, 3.3.3).
//!
//! Compiled code reads only a guard's first byte. While some thread is initialising the variable, the
//! other seven say which, and whether any waits for it.

use core::ffi::c_int;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use core::sync::atomic::{AtomicU32, AtomicU64};

use crate::System;
use crate::exception::terminate;
use crate::flavour::Flavour;

const FREE: u64 = 0;
const DONE: u64 = 1;
const AWAITED: u64 = 1 << 8;

/// Changes whenever a guard that was awaited does. Waiting is rare, so all guards share it.
static CHANGES: AtomicU32 = AtomicU32::new(0);

/// `__cxa_guard_acquire`: whether the caller must initialise the variable.
pub extern "C" fn acquire_guard<F: Flavour>(guard: &AtomicU64) -> c_int {
    // The state is aligned, so its address leaves `AWAITED` clear.
    let this_thread = (F::System::thread().addr().get() as u64) << 8;
    loop {
        let changes = CHANGES.load(Acquire);
        match guard.compare_exchange(FREE, this_thread, Acquire, Acquire) {
            Ok(_) => return 1,
            Err(state) if state & DONE != 0 => return 0,
            Err(state) if state & !AWAITED == this_thread => terminate::with_cause::<F>(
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
pub extern "C" fn release_guard<S: System, const IS_DONE: bool>(guard: &AtomicU64) {
    if guard.swap(if IS_DONE { DONE } else { FREE }, AcqRel) & AWAITED != 0 {
        CHANGES.fetch_add(1, Release);
        S::wake(&CHANGES);
    }
}
