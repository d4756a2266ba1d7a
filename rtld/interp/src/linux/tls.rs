//! What the TLS runtime needs from Linux.

use core::alloc::Layout;
use core::fmt;
use core::ptr::NonNull;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU32};

use underpin_tls::System;

pub static TLS_SYSTEM: TlsSystem =
    TlsSystem { linux: underpin_tls::Linux::new(), may_have_handlers: AtomicBool::new(false) };

/// The TLS runtime's own system for Linux, less two system calls for each lock that it takes while
/// no signal handler can exist.
pub struct TlsSystem {
    linux: underpin_tls::Linux,
    may_have_handlers: AtomicBool,
}

impl TlsSystem {
    /// Call this before the program's code runs, and with the runtime's lock free.
    pub fn expect_signals(&self) {
        self.may_have_handlers.store(true, Relaxed);
    }
}

// SAFETY: it defers to a `System`, and blocks signals whenever they can have handlers.
#[deny(clippy::missing_trait_methods, reason = "a default would hide the real method")]
unsafe impl System for TlsSystem {
    fn allocate(&self, layout: Layout) -> Option<NonNull<u8>> {
        self.linux.allocate(layout)
    }

    fn allocate_zeroed(&self, layout: Layout) -> Option<NonNull<u8>> {
        self.linux.allocate_zeroed(layout)
    }

    unsafe fn deallocate(&self, memory: NonNull<u8>, layout: Layout) {
        // SAFETY: the contract is the same.
        unsafe { self.linux.deallocate(memory, layout) }
    }

    fn abort(&self, message: fmt::Arguments<'_>) -> ! {
        self.linux.abort(message)
    }

    fn block_signals(&self) -> u64 {
        if self.may_have_handlers.load(Relaxed) { self.linux.block_signals() } else { 0 }
    }

    fn restore_signals(&self, mask: u64) {
        if self.may_have_handlers.load(Relaxed) {
            self.linux.restore_signals(mask);
        }
    }

    fn wait(&self, word: &AtomicU32, value: u32) {
        self.linux.wait(word, value);
    }

    fn wake(&self, word: &AtomicU32) {
        self.linux.wake(word);
    }

    fn process_id(&self) -> u32 {
        self.linux.process_id()
    }

    unsafe fn recover_from_fork(&self) {
        // SAFETY: the contract is the same.
        unsafe { self.linux.recover_from_fork() }
    }
}
