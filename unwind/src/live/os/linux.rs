//! The little that the unwinder asks of Linux. The calls are raw, so that `errno` is left alone.

use core::ffi::c_long;

use super::arch;

pub(super) fn process_id() -> u32 {
    // SAFETY: the call has no arguments and no effects.
    unsafe { arch::system_call(libc::SYS_getpid, [0; 6]) as u32 }
}

/// Waits a moment for another thread. Yielding alone would never let one of lower priority run.
pub(super) fn let_others_run(attempts: u32) {
    let pause: [c_long; 2] = [0, 50_000];
    let call = if attempts < 100 { libc::SYS_sched_yield } else { libc::SYS_nanosleep };
    // SAFETY: the calls affect only scheduling, and the second only reads its `timespec`.
    unsafe { arch::system_call(call, [pause.as_ptr().expose_provenance(), 0, 0, 0, 0, 0]) };
}

/// Whether the code at `address`, which may be wild, calls `rt_sigreturn`. glibc describes its
/// x86-64 trampoline with an FDE; musl and the aarch64 and RISC-V kernels do not.
pub(super) fn is_signal_trampoline(address: usize) -> bool {
    arch::SIGRETURNS.iter().any(|&code| {
        let last = address.wrapping_add(code.len() - 1);
        is_readable(address & !7) && is_readable(last & !7) && {
            // SAFETY: the kernel has just read from the pages of these bytes.
            unsafe { super::memory() }.bytes(address as u64, code.len() as u64) == Ok(code)
        }
    })
}

/// `rt_sigprocmask` reads the eight bytes of its mask before it rejects an unknown operation.
fn is_readable(address: usize) -> bool {
    // SAFETY: the call fails or has no mask, and so changes nothing.
    let result =
        unsafe { arch::system_call(libc::SYS_rt_sigprocmask, [usize::MAX, address, 0, 8, 0, 0]) };
    result == -libc::EINVAL as isize
}

/// Whether the aligned word at `address` can be written. The kernel adds zero to it, atomically.
pub(super) fn is_writable(address: usize) -> bool {
    let nobody_waits_here = 0_u32;
    let other = (&raw const nobody_waits_here).expose_provenance();
    let operation = (libc::FUTEX_WAKE_OP | libc::FUTEX_PRIVATE_FLAG) as usize;
    let add_zero = (libc::FUTEX_OP_ADD as usize) << 28;
    // SAFETY: the call changes no memory, and fails if it may not write.
    unsafe { arch::system_call(libc::SYS_futex, [other, operation, 0, 0, address, add_zero]) >= 0 }
}
