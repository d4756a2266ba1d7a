//! Process entry on aarch64.

use core::arch::asm;

use crate::state::Object;

/// The body of `_start`. Until it has applied the interpreter's own relocations, no pointer in the
/// interpreter's data is valid, and the compiler may use one anywhere: hence assembly.
#[doc(hidden)]
#[macro_export]
macro_rules! __start_instructions {
    ($begin:path) => {
        ::core::arch::naked_asm!(
            ".cfi_startproc",
            ".cfi_undefined x30",
            ".hidden __ehdr_start, _DYNAMIC",
            "adrp x1, __ehdr_start", // Linked at 0, so this is also the bias.
            "add x1, x1, :lo12:__ehdr_start",
            "adrp x2, _DYNAMIC",
            "add x2, x2, :lo12:_DYNAMIC",
            "mov x8, 0", // DT_RELA
            "mov x9, 0", // DT_RELASZ
            "2:",
            "ldp x3, x4, [x2], 16",
            "cmp x3, 7",
            "csel x8, x4, x8, eq",
            "cmp x3, 8",
            "csel x9, x4, x9, eq",
            "cmp x3, 36", // DT_RELR
            "b.eq 5f",
            "cbnz x3, 2b",
            "add x8, x8, x1", // The next relocation,
            "add x9, x9, x8", // and the end of them.
            "3:",
            "cmp x8, x9",
            "b.hs 4f",
            "ldp x3, x4, [x8], 16",
            "ldr x5, [x8], 8",
            "cmp w4, 1027", // R_AARCH64_RELATIVE
            "b.ne 5f",
            "add x5, x5, x1",
            "str x5, [x1, x3]",
            "b 3b",
            "4:",
            "mov x0, sp",
            "mov x29, 0",
            "bl {begin}", // (stack, ELF header)
            "5:",
            "udf 0",
            ".cfi_endproc",
            begin = sym $begin,
        )
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! __architecture_symbols {
    () => {};
}

#[doc(hidden)]
#[macro_export]
macro_rules! __indirect_relocations {
    ($bound:literal) => {
        concat!("__rela_iplt_", $bound)
    };
}

/// # Safety
///
/// There is nothing to uphold on this architecture.
pub unsafe fn prepare_to_run(_program: &Object) {}

/// Starts a program as the kernel would have, with the function that it is to call at exit in `x0`.
///
/// # Safety
///
/// `entry` is a program's entry point, and `stack` the initial stack that it expects.
pub unsafe fn jump(entry: usize, stack: *mut usize, at_exit: unsafe extern "C" fn()) -> ! {
    // SAFETY: by the contract. Nothing returns to the frames that this abandons.
    unsafe {
        asm!(
            "mov sp, x1",
            "mov x29, 0",
            "mov x30, 0",
            "br x16", // The register through which a branch may reach a `bti c`.
            in("x0") at_exit,
            in("x1") stack,
            in("x16") entry,
            options(noreturn),
        )
    }
}
