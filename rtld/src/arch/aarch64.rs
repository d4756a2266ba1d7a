//! 64-bit Arm.

use core::arch::{asm, naked_asm};
use core::{mem, ptr};

use super::{FirstCall, Personality};

#[inline]
pub(crate) fn prefetch(address: *const u8) {
    // SAFETY: a prefetch never faults, whatever the address.
    unsafe {
        asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags))
    };
}

/// Valgrind's client request `RUNNING_ON_VALGRIND`, which a processor runs as no operation.
pub(crate) fn is_under_valgrind() -> bool {
    let (request, mut answer) = ([0x1001_usize, 0, 0, 0, 0, 0], 0_usize);
    // SAFETY: the rotations add up to two whole turns. Valgrind reads the request, and writes x3.
    unsafe {
        asm!(
            ".irp bits, 3, 13, 51, 61", "ror x12, x12, #\\bits", ".endr", "orr x10, x10, x10",
            in("x4") &raw const request, inout("x3") answer, options(nostack, readonly),
        )
    };
    answer != 0
}

/// Makes instruction fetch see what was stored: out of the data cache, then out of the instruction
/// cache (Arm ARM, "Concurrent modification and execution of instructions").
pub(crate) fn code_was_written(code: &[u8]) {
    let cache_type: usize;
    // SAFETY: the kernel lets user code read this register, or emulates it.
    unsafe {
        asm!("mrs {}, ctr_el0", out(reg) cache_type, options(nostack, nomem, preserves_flags))
    };
    let range = code.as_ptr_range();
    let lines = |log_words: usize| {
        let size = 4 << (log_words & 15);
        (range.start.addr() & !(size - 1)..range.end.addr()).step_by(size)
    };
    // SAFETY: each line holds some of `code`, which is readable, and no contents change.
    unsafe {
        lines(cache_type >> 16)
            .for_each(|line| asm!("dc cvau, {}", in(reg) line, options(nostack, preserves_flags)));
        asm!("dsb ish", options(nostack, preserves_flags));
        lines(cache_type)
            .for_each(|line| asm!("ic ivau, {}", in(reg) line, options(nostack, preserves_flags)));
        asm!("dsb ish", "isb", options(nostack, preserves_flags));
    }
}

/// # Safety
///
/// `resolver` is an IFUNC resolver that is ready to run.
pub(crate) unsafe fn call_resolver(resolver: usize, hwcaps: impl FnOnce() -> [u64; 2]) -> usize {
    // System V ABI for AArch64, "GNU C Library IFUNC interface": this bit promises the second argument.
    const HAS_DETAILS: u64 = 1 << 62;
    type Resolver = extern "C" fn(u64, &[u64; 3]) -> usize;
    let [first, second] = hwcaps();
    // SAFETY: the caller vouches for the function.
    let resolver: Resolver =
        unsafe { mem::transmute(ptr::with_exposed_provenance::<()>(resolver)) };
    resolver(first | HAS_DETAILS, &[size_of::<[u64; 3]>() as u64, first, second])
}

pub(crate) const PLT_WORDS: [usize; 2] = [1, 2];

/// Binds a function and jumps to it, with every argument register as its caller left it.
///
/// # Safety
///
/// Only a PLT may come here. It has pushed the slot's address and x30, and x16 points to the third
/// word of the GOT.
#[unsafe(naked)]
pub(crate) unsafe extern "C" fn lazy_trampoline<T: FirstCall>() {
    naked_asm!(
        ".cfi_startproc",
        ".cfi_def_cfa_offset 16",
        ".cfi_offset x30, -8",
        "hint #34", // bti c
        "sub sp, sp, #208",
        ".cfi_adjust_cfa_offset 208",
        "stp x0, x1, [sp, #0]",
        "stp x2, x3, [sp, #16]",
        "stp x4, x5, [sp, #32]",
        "stp x6, x7, [sp, #48]",
        "str x8, [sp, #64]",
        "stp q0, q1, [sp, #80]",
        "stp q2, q3, [sp, #112]",
        "stp q4, q5, [sp, #144]",
        "stp q6, q7, [sp, #176]",
        // x0: the object. x1: the slot's index, counted from the fourth word of the GOT.
        "ldr x0, [x16, #-8]",
        "ldr x1, [sp, #208]",
        "sub x1, x1, x16",
        "lsr x1, x1, #3",
        "sub x1, x1, #1",
        "bl {bind}",
        "mov x16, x0",
        "ldp x0, x1, [sp, #0]",
        "ldp x2, x3, [sp, #16]",
        "ldp x4, x5, [sp, #32]",
        "ldp x6, x7, [sp, #48]",
        "ldr x8, [sp, #64]",
        "ldp q0, q1, [sp, #80]",
        "ldp q2, q3, [sp, #112]",
        "ldp q4, q5, [sp, #144]",
        "ldp q6, q7, [sp, #176]",
        "ldr x30, [sp, #216]",
        "add sp, sp, #224",
        ".cfi_def_cfa_offset 0",
        ".cfi_restore x30",
        "br x16",
        ".cfi_endproc",
        bind = sym T::bind,
    )
}

/// # Safety
///
/// `function(data)` is sound, and so is `P`'s routine if that call is unwound.
#[unsafe(naked)]
pub(crate) unsafe extern "C" fn call_beneath<P: Personality>(
    data: *mut (),
    function: unsafe extern "C" fn(*mut ()),
) {
    naked_asm!(
        ".cfi_startproc",
        // As a four-byte offset, which needs no dynamic relocation since the symbol is hidden.
        ".hidden {personality}",
        ".cfi_personality 0x1b, {personality}",
        "hint #34", // bti c
        "stp x29, x30, [sp, -16]!",
        ".cfi_def_cfa_offset 16",
        ".cfi_offset x29, -16",
        ".cfi_offset x30, -8",
        "blr x1",
        "ldp x29, x30, [sp], 16",
        ".cfi_def_cfa_offset 0",
        ".cfi_restore x29",
        ".cfi_restore x30",
        "ret",
        ".cfi_endproc",
        personality = sym P::personality,
    )
}

/// The body of a naked C function with `$count` arguments: it calls `$target` with those, and then
/// its own return address.
#[doc(hidden)]
#[macro_export]
macro_rules! pass_caller {
    ($count:literal, $target:path) => {
        ::core::arch::naked_asm!(
            ".cfi_startproc",
            "hint #34", // bti c
            concat!("mov x", $count, ", x30"),
            "b {target}",
            ".cfi_endproc",
            target = sym $target,
        )
    };
}

pub(crate) const HWCAPS: Option<fn() -> &'static [&'static str]> = None;

/// At most 16 bytes of code: a function that calls `{target}` with its one argument, and then an
/// address inside itself.
#[cfg(feature = "hosted")]
macro_rules! pass_own_address {
    () => {
        "hint #34; adr x1, .; b {target}"
    };
}
#[cfg(feature = "hosted")]
pub(crate) use pass_own_address;
