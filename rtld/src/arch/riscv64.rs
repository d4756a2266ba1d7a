//! 64-bit RISC-V.

use core::arch::{asm, naked_asm};
use core::{mem, ptr};

use super::{FirstCall, Personality};

/// The instruction for it is in an extension.
#[inline]
pub(crate) fn prefetch(_address: *const u8) {}

/// Only the glibc embedders are made to suit Valgrind.
pub(crate) fn is_under_valgrind() -> bool {
    false
}

/// Makes this core's instruction fetch see what was stored. Only a kernel can reach the other cores,
/// which it must do when it makes the pages executable.
pub(crate) fn code_was_written(_code: &[u8]) {
    // SAFETY: the fences change no register and no memory.
    unsafe { asm!("fence rw, rw", "fence.i", options(nostack, preserves_flags)) };
}

/// # Safety
///
/// `resolver` is an IFUNC resolver that is ready to run.
pub(crate) unsafe fn call_resolver(resolver: usize, hwcaps: impl FnOnce() -> [u64; 2]) -> usize {
    // The second argument may be a function that asks Linux about the processor. A resolver must allow for null.
    type Resolver = extern "C" fn(u64, usize, usize) -> usize;
    // SAFETY: the caller vouches for the function.
    let resolver: Resolver =
        unsafe { mem::transmute(ptr::with_exposed_provenance::<()>(resolver)) };
    resolver(hwcaps()[0], 0, 0)
}

pub(crate) const PLT_WORDS: [usize; 2] = [1, 0];

/// Assembly that applies two instructions to each argument register and to its place on the stack.
/// Under link-time optimisation the assembler forgets the target's extensions, so it names one.
macro_rules! each_argument {
    ($integer:literal, $float:literal) => {
        concat!(
            ".option push\n.option arch, +d\n.irp n, 0, 1, 2, 3, 4, 5, 6, 7\n",
            $integer,
            " a\\n, 8 * \\n(sp)\n",
            $float,
            " fa\\n, 64 + 8 * \\n(sp)\n.endr\n.option pop",
        )
    };
}

/// Binds a function and jumps to it, with every argument register as its caller left it.
///
/// # Safety
///
/// Only a PLT may come here. It has the object in `t0`, and eight times the slot's index in `t1`.
#[unsafe(naked)]
pub(crate) unsafe extern "C" fn lazy_trampoline<T: FirstCall>() {
    naked_asm!(
        ".cfi_startproc",
        "addi sp, sp, -144",
        ".cfi_def_cfa_offset 144",
        "sd ra, 136(sp)",
        ".cfi_offset ra, -8",
        each_argument!("sd", "fsd"),
        "mv a0, t0",
        "srli a1, t1, 3",
        "call {bind}",
        "mv t1, a0",
        each_argument!("ld", "fld"),
        "ld ra, 136(sp)",
        ".cfi_restore ra",
        "addi sp, sp, 144",
        ".cfi_def_cfa_offset 0",
        "jr t1",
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
        "addi sp, sp, -16",
        ".cfi_def_cfa_offset 16",
        "sd ra, 8(sp)",
        ".cfi_offset ra, -8",
        "jalr a1",
        "ld ra, 8(sp)",
        ".cfi_restore ra",
        "addi sp, sp, 16",
        ".cfi_def_cfa_offset 0",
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
            concat!("mv a", $count, ", ra"),
            "tail {target}",
            ".cfi_endproc",
            target = sym $target,
        )
    };
}

pub(crate) const HWCAPS: Option<fn() -> &'static [&'static str]> = None;
