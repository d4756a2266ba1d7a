//! Process entry on x86-64 (System V psABI, "Process Initialization").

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
            ".cfi_undefined rip",
            ".hidden __ehdr_start, _DYNAMIC",
            "lea rsi, [rip + __ehdr_start]", // Linked at 0, so this is also the bias.
            "lea rdx, [rip + _DYNAMIC]",
            "xor r8d, r8d", // DT_RELA
            "xor r9d, r9d", // DT_RELASZ
            "2:",
            "mov rax, [rdx]",
            "cmp rax, 7",
            "cmove r8, [rdx + 8]",
            "cmp rax, 8",
            "cmove r9, [rdx + 8]",
            "cmp rax, 36", // DT_RELR
            "je 5f",
            "add rdx, 16",
            "test rax, rax",
            "jnz 2b",
            "add r8, rsi", // The next relocation,
            "add r9, r8",  // and the end of them.
            "3:",
            "cmp r8, r9",
            "jae 4f",
            "cmp dword ptr [r8 + 8], 8", // R_X86_64_RELATIVE
            "jne 5f",
            "mov rax, [r8]",
            "mov rcx, [r8 + 16]",
            "add rcx, rsi",
            "mov [rsi + rax], rcx",
            "add r8, 24",
            "jmp 3b",
            "4:",
            "mov rdi, rsp",
            "xor ebp, ebp",
            "and rsp, -16",
            "call {begin}", // (stack, ELF header)
            "5:",
            "ud2",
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

/// Starts a program as the kernel would have, with the function that it is to call at exit in `rdx`.
///
/// # Safety
///
/// `entry` is a program's entry point, and `stack` the initial stack that it expects.
pub unsafe fn jump(entry: usize, stack: *mut usize, at_exit: unsafe extern "C" fn()) -> ! {
    // SAFETY: by the contract. Nothing returns to the frames that this abandons.
    unsafe {
        asm!(
            "mov rsp, rdi",
            "xor ebp, ebp",
            "jmp rsi",
            in("rdi") stack,
            in("rsi") entry,
            in("rdx") at_exit,
            options(noreturn),
        )
    }
}
