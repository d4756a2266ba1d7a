//! Process entry on 64-bit RISC-V.

use core::arch::asm;

use underpin_elf::{Name, Wanted};

use crate::state::Object;

/// The body of `_start`. Until it has applied the interpreter's own relocations, no pointer in the
/// interpreter's data is valid, and the compiler may use one anywhere: hence assembly.
#[doc(hidden)]
#[macro_export]
macro_rules! __start_instructions {
    ($begin:path) => {
        ::core::arch::naked_asm!(
            ".cfi_startproc",
            ".cfi_undefined ra",
            ".hidden __ehdr_start, _DYNAMIC",
            "lla a1, __ehdr_start", // Linked at 0, so this is also the bias.
            "lla a2, _DYNAMIC",
            "li t1, 0", // DT_RELA
            "li t2, 0", // DT_RELASZ
            "2:",
            "ld a3, 0(a2)",
            "li a4, 7",
            "bne a3, a4, 6f",
            "ld t1, 8(a2)",
            "6: li a4, 8",
            "bne a3, a4, 7f",
            "ld t2, 8(a2)",
            "7: li a4, 36", // DT_RELR
            "beq a3, a4, 5f",
            "addi a2, a2, 16",
            "bnez a3, 2b",
            "add t1, t1, a1", // The next relocation,
            "add t2, t2, t1", // and the end of them.
            "3:",
            "bgeu t1, t2, 4f",
            "ld a3, 0(t1)",
            "lw a4, 8(t1)",
            "ld a5, 16(t1)",
            "addi t1, t1, 24",
            "beqz a4, 3b", // R_RISCV_NONE, with which GNU ld fills the room that it did not need
            "addi a4, a4, -3", // R_RISCV_RELATIVE
            "bnez a4, 5f",
            "add a3, a3, a1",
            "add a5, a5, a1",
            "sd a5, 0(a3)",
            "j 3b",
            "4:",
            "mv a0, sp",
            "li s0, 0",
            "call {begin}", // (stack, ELF header)
            "5:",
            "unimp",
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

/// Sets `gp`, through which a program reaches its own data. Its entry point does so too, but its
/// resolvers and constructors run before that.
///
/// # Safety
///
/// `program` is this process's, and no thread but the caller exists.
pub unsafe fn prepare_to_run(program: &Object) {
    let name = Name::new(b"__global_pointer$");
    if let Some((_, symbol)) = program.symbols.find(&name, Wanted::Default) {
        // SAFETY: only the program's code uses the register, and this is the value that it expects.
        unsafe { asm!("mv gp, {}", in(reg) program.address_of(&symbol), options(nostack, nomem)) };
    }
}

/// Starts a program as the kernel would have, with the function that it is to call at exit in `a0`.
///
/// # Safety
///
/// `entry` is a program's entry point, and `stack` the initial stack that it expects.
pub unsafe fn jump(entry: usize, stack: *mut usize, at_exit: unsafe extern "C" fn()) -> ! {
    // SAFETY: by the contract. Nothing returns to the frames that this abandons.
    unsafe {
        asm!(
            "mv sp, a1",
            "li s0, 0",
            "li ra, 0",
            "jr t1",
            in("a0") at_exit,
            in("a1") stack,
            in("t1") entry,
            options(noreturn),
        )
    }
}
