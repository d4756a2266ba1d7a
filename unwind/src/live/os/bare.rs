//! What the unwinder assumes of an operating system that it knows nothing about.

/// There is no `fork`, so every thread is in the same process.
pub(super) fn process_id() -> u32 {
    1
}

pub(super) fn let_others_run(_attempts: u32) {
    core::hint::spin_loop();
}

/// Signal trampolines need an FDE, like any other code.
pub(super) fn is_signal_trampoline(_address: usize) -> bool {
    false
}
