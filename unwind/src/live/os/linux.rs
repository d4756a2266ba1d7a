//! The little that the unwinder asks of Linux. The calls are raw, so that `errno` is left alone.

use super::arch;

pub(super) fn process_id() -> u32 {
    // SAFETY: the call has no arguments and no effects.
    unsafe { arch::system_call(libc::SYS_getpid, [0; 6]) as u32 }
}

/// Waits a moment for another thread. Yielding alone would never let one of lower priority run.
pub(super) fn let_others_run(attempts: u32) {
    let pause: [u64; 2] = [0, 50_000];
    let call = if attempts < 100 { libc::SYS_sched_yield } else { libc::SYS_nanosleep };
    // SAFETY: the calls affect only scheduling, and the second only reads its `timespec`.
    unsafe { arch::system_call(call, [pause.as_ptr().expose_provenance() as u64, 0, 0, 0, 0, 0]) };
}

/// Whether the code at `address`, which may be wild, calls `rt_sigreturn`. glibc describes its
/// x86-64 trampoline with an FDE; musl and the aarch64 kernel do not.
pub(super) fn is_signal_trampoline(address: u64) -> bool {
    let last_word = address.wrapping_add(arch::SIGRETURN.len() as u64 - 8);
    is_readable(address) && is_readable(last_word) && {
        // SAFETY: the kernel has just read these bytes.
        let code = unsafe { super::memory() }.bytes(address, arch::SIGRETURN.len() as u64);
        code == Ok(arch::SIGRETURN)
    }
}

/// `rt_sigprocmask` reads the eight bytes of its mask before it rejects an unknown operation.
fn is_readable(address: u64) -> bool {
    // SAFETY: the call always fails, and so changes nothing.
    let result =
        unsafe { arch::system_call(libc::SYS_rt_sigprocmask, [u64::MAX, address, 0, 8, 0, 0]) };
    result == -i64::from(libc::EINVAL)
}

/// Whether the aligned word at `address` can be written. The kernel adds zero to it, atomically.
pub(super) fn is_writable(address: u64) -> bool {
    let nobody_waits_here = 0_u32;
    let other = (&raw const nobody_waits_here).expose_provenance() as u64;
    let operation = (libc::FUTEX_WAKE_OP | libc::FUTEX_PRIVATE_FLAG) as u64;
    let add_zero = (libc::FUTEX_OP_ADD as u64) << 28;
    // SAFETY: the call changes no memory, and fails if it may not write.
    unsafe { arch::system_call(libc::SYS_futex, [other, operation, 0, 0, address, add_zero]) >= 0 }
}
