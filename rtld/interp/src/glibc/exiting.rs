//! Keeps a library loaded after its `thread_local` destructors, until their thread is dead: libc
//! runs the destructors of pthread keys later, and those may be the library's too.

use alloc::vec::Vec;
use core::sync::atomic::AtomicI32;
use core::sync::atomic::Ordering::Acquire;

use spin::mutex::SpinMutex;
use underpin_rtld::Pin;
use underpin_tls::thread_pointer;

use super::glibc;

/// Each pin with its thread's descriptor, or `None` once that is gone.
pub static PINS: SpinMutex<Vec<(Option<usize>, Pin)>> = SpinMutex::new(Vec::new());

/// Takes a pin from the calling thread, which is exiting.
pub fn keep_until_dead(pin: Pin) {
    release_pins_of_the_dead();
    let mut pins = PINS.lock();
    match pins.try_reserve(1) {
        Ok(()) => pins.push((Some(thread_pointer().expose_provenance()), pin)),
        // Without memory to note it, the library had better stay.
        Err(_) => core::mem::forget(pin),
    }
}

/// Notes that some descriptors are about to go. libc may hold a lock, so no pin is dropped here.
pub fn forget_descriptors(is_gone: impl Fn(usize) -> bool) {
    for (thread, _) in PINS.lock().iter_mut() {
        thread.take_if(|thread| is_gone(*thread));
    }
}

pub fn release_pins_of_the_dead() {
    let layout = &glibc().descriptor;
    // SAFETY: a descriptor that is still noted is mapped. The kernel clears its `tid` at death.
    let is_dead =
        |at| unsafe { AtomicI32::from_ptr(layout.of(at).field(layout.tid)) }.load(Acquire) <= 0;
    let take_one = || {
        let mut pins = PINS.lock();
        let position = pins.iter().position(|(thread, _)| thread.is_none_or(is_dead))?;
        Some(pins.swap_remove(position))
    };
    // Dropping a pin takes the loader's lock, so ours must be free by then.
    while take_one().is_some() {}
}
