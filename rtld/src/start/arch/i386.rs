//! Process entry on i386 (System V psABI, "Process Initialization").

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
            ".cfi_undefined eip",
            ".hidden __ehdr_start, _DYNAMIC, {begin}",
            "call 6f",
            "6: pop ecx",
            "add ecx, offset _GLOBAL_OFFSET_TABLE_ + 1",
            "lea esi, [ecx + __ehdr_start@GOTOFF]", // Linked at 0, so this is also the bias.
            "lea edx, [ecx + _DYNAMIC@GOTOFF]",
            "xor ebx, ebx", // DT_REL
            "xor edi, edi", // DT_RELSZ
            "2:",
            "mov eax, [edx]",
            "cmp eax, 17",
            "cmove ebx, [edx + 4]",
            "cmp eax, 18",
            "cmove edi, [edx + 4]",
            "cmp eax, 36", // DT_RELR
            "je 5f",
            "add edx, 8",
            "test eax, eax",
            "jnz 2b",
            "add ebx, esi", // The next relocation,
            "add edi, ebx", // and the end of them.
            "3:",
            "cmp ebx, edi",
            "jae 4f",
            "cmp dword ptr [ebx + 4], 8", // R_386_RELATIVE
            "jne 5f",
            "mov eax, [ebx]",
            "add [esi + eax], esi",
            "add ebx, 8",
            "jmp 3b",
            "4:",
            "mov eax, esp",
            "xor ebp, ebp",
            "and esp, -16",
            "sub esp, 8",
            "push esi",
            "push eax",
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
    () => {
        #[unsafe(no_mangle)]
        #[unsafe(naked)]
        unsafe extern "C" fn ___tls_get_addr() {
            ::core::arch::naked_asm!(
                ".cfi_startproc",
                ".hidden {body}",
                "jmp {body}",
                ".cfi_endproc",
                body = sym $crate::__private::tls::tls_get_addr_in_register,
            )
        }
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! __indirect_relocations {
    ($bound:literal) => {
        concat!("__rel_iplt_", $bound)
    };
}

/// # Safety
///
/// There is nothing to uphold on this architecture.
pub unsafe fn prepare_to_run(_program: &Object) {}

/// Starts a program as the kernel would have, with the function that it is to call at exit in `edx`.
///
/// # Safety
///
/// `entry` is a program's entry point, and `stack` the initial stack that it expects.
pub unsafe fn jump(entry: usize, stack: *mut usize, at_exit: unsafe extern "C" fn()) -> ! {
    // SAFETY: by the contract. Nothing returns to the frames that this abandons.
    unsafe {
        asm!(
            "mov esp, eax",
            "xor ebp, ebp",
            "jmp ecx",
            in("eax") stack,
            in("ecx") entry,
            in("edx") at_exit,
            options(noreturn),
        )
    }
}
