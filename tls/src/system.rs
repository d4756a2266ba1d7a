//! What the runtime needs from the operating system: memory, and a way to stop.

use crate::Error;
use core::alloc::Layout;
use core::fmt;
use core::ptr::NonNull;
use core::sync::atomic::AtomicU32;

/// The services beneath a [`Runtime`](crate::Runtime). Only the first three are required.
///
/// A thread's first access to a module allocates, and may be made by a signal handler. So the
/// runtime allocates only while it holds its lock and signals are blocked. An allocator that
/// nothing else uses is therefore never re-entered.
///
/// # Safety
/// The memory methods keep the promises of [`GlobalAlloc`](core::alloc::GlobalAlloc). No method
/// unwinds, calls the runtime, or uses a thread-local variable that the runtime provides. If signal
/// handlers use such variables, `block_signals` keeps them from running.
pub unsafe trait System: Sync {
    /// Returns memory that fits `layout`, whose size is never zero.
    fn allocate(&self, layout: Layout) -> Option<NonNull<u8>>;

    /// Takes memory back.
    ///
    /// # Safety
    /// `memory` came from this system with the same `layout`, and is not used again.
    unsafe fn deallocate(&self, memory: NonNull<u8>, layout: Layout);

    /// Ends the program. Compiled code cannot be told that an access to a variable failed.
    fn abort(&self, message: fmt::Arguments<'_>) -> !;

    /// Like `allocate`, but zeroed. With fresh pages, a large `.tbss` costs only what is touched.
    fn allocate_zeroed(&self, layout: Layout) -> Option<NonNull<u8>> {
        let memory = self.allocate(layout)?;
        // SAFETY: the allocation has that size.
        unsafe { memory.write_bytes(0, layout.size()) };
        Some(memory)
    }

    /// Blocks the calling thread's signals and returns its former mask. The default does nothing.
    fn block_signals(&self) -> u64 {
        0
    }

    /// Undoes `block_signals`.
    fn restore_signals(&self, _mask: u64) {}

    /// Sleeps while `word` holds `value`; it may return early. The default spins, which needs
    /// threads to be preempted or never to yield inside these methods.
    fn wait(&self, _word: &AtomicU32, _value: u32) {
        core::hint::spin_loop();
    }

    /// Wakes at least one thread that waits on `word`.
    fn wake(&self, _word: &AtomicU32) {}

    /// A number below 2^30 that differs between a process and its child. Needed only with `fork`.
    fn process_id(&self) -> u32 {
        0
    }

    /// Makes the allocator usable again, leaking what it must. Needed only with `fork`.
    ///
    /// # Safety
    /// This is the child of a `fork`, which may have caught another thread inside the allocator.
    /// No thread of the child has used it yet.
    unsafe fn recover_from_fork(&self) {}
}

/// Moves `value` into memory from `system`.
pub(crate) fn boxed<T>(system: &dyn System, value: T) -> Result<NonNull<T>, Error> {
    let memory = system.allocate(Layout::new::<T>());
    let memory = memory.ok_or(Error::OutOfMemory)?.cast();
    // SAFETY: the memory is fresh and fits a `T`.
    unsafe { memory.write(value) };
    Ok(memory)
}

/// Undoes [`boxed`].
///
/// # Safety
/// `memory` came from `boxed` with the same system, and is not used again.
pub(crate) unsafe fn unboxed<T>(system: &dyn System, memory: NonNull<T>) -> T {
    // SAFETY: the caller hands over the only use of a live allocation of that layout.
    unsafe {
        let value = memory.read();
        system.deallocate(memory.cast(), Layout::new::<T>());
        value
    }
}
