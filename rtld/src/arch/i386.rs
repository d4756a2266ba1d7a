//! i386.
//!
//! A call through the PLT would need `ebx`, so the assembly calls only symbols that it makes hidden.

use core::arch::naked_asm;
use core::{mem, ptr};

use super::{FirstCall, Personality};

/// The oldest of these processors have no instruction for it.
#[inline]
pub(crate) fn prefetch(_address: *const u8) {}

/// Only the glibc embedders are made to suit Valgrind.
pub(crate) fn is_under_valgrind() -> bool {
    false
}

/// Instruction fetch sees stores on this architecture.
pub(crate) fn code_was_written(_code: &[u8]) {}

/// # Safety
///
/// `resolver` is an IFUNC resolver that is ready to run.
pub(crate) unsafe fn call_resolver(resolver: usize, _hwcaps: impl FnOnce() -> [u64; 2]) -> usize {
    // SAFETY: the caller vouches for the function, which takes no arguments here.
    let resolver: extern "C" fn() -> usize =
        unsafe { mem::transmute(ptr::with_exposed_provenance::<()>(resolver)) };
    resolver()
}

pub(crate) const PLT_WORDS: [usize; 2] = [1, 2];

/// Binds a function and jumps to it, with every argument register as its caller left it.
///
/// # Safety
///
/// Only a PLT may come here. It has pushed the relocation's offset in its table, then the object.
#[unsafe(naked)]
pub(crate) unsafe extern "C" fn lazy_trampoline<T: FirstCall>() {
    naked_asm!(
        ".cfi_startproc",
        ".hidden {bind}",
        ".cfi_adjust_cfa_offset 8",
        "push ebp",
        ".cfi_adjust_cfa_offset 4",
        ".cfi_rel_offset ebp, 0",
        "mov ebp, esp",
        ".cfi_def_cfa_register ebp",
        // `regparm` passes arguments in three of these, and cpuid overwrites ebx.
        ".irp register, ebx, eax, ecx, edx",
        "push \\register",
        ".endr",
        ".cfi_rel_offset ebx, -4",
        "sub esp, {area}",
        "and esp, -64",
        // ebx: whether the system has enabled xsave, without which there are no ymm registers.
        "mov eax, 1",
        "cpuid",
        "mov ebx, ecx",
        "and ebx, 1 << 27",
        "jz 2f",
        "mov edx, 64",
        "6: mov dword ptr [esp + edx + 508], 0",
        "sub edx, 4",
        "jnz 6b",
        "mov eax, {parts}",
        "xsave [esp]",
        "jmp 3f",
        "2: fxsave [esp]",
        // Arguments in the mm registers would leave no room on the x87 stack.
        "3: emms",
        "mov eax, [ebp + 8]",
        "shr eax, 3",
        "sub esp, 8",
        "push eax",
        "push dword ptr [ebp + 4]",
        "call {bind}",
        "add esp, 16",
        // No register is free for the jump, so the function's address goes where `ret` will find it.
        "mov [ebp + 4], eax",
        "test ebx, ebx",
        "jz 4f",
        "mov eax, {parts}",
        "xor edx, edx",
        "xrstor [esp]",
        "jmp 5f",
        "4: fxrstor [esp]",
        "5: lea esp, [ebp - 4 * 4]",
        ".irp register, edx, ecx, eax, ebx, ebp",
        "pop \\register",
        ".endr",
        ".cfi_def_cfa esp, 12",
        ".cfi_restore ebx",
        ".cfi_restore ebp",
        "ret 4",
        ".cfi_endproc",
        // x87, SSE, AVX and the two parts of AVX-512 that 32-bit code has, and where they end.
        parts = const 0b0110_0111,
        area = const 1664,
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
        ".hidden {personality}",
        ".cfi_personality 0x1b, {personality}",
        "sub esp, 8",
        ".cfi_adjust_cfa_offset 8",
        "push dword ptr [esp + 12]",
        ".cfi_adjust_cfa_offset 4",
        "call [esp + 20]",
        "add esp, 12",
        ".cfi_adjust_cfa_offset -12",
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
            ".hidden {target}",
            "sub esp, 24 - 4 * {count}",
            ".cfi_adjust_cfa_offset 24 - 4 * {count}",
            "push dword ptr [esp + 24 - 4 * {count}]",
            ".cfi_adjust_cfa_offset 4",
            ".rept {count}",
            "push dword ptr [esp + 28]",
            ".cfi_adjust_cfa_offset 4",
            ".endr",
            "call {target}",
            "add esp, 28",
            ".cfi_adjust_cfa_offset -28",
            "ret",
            ".cfi_endproc",
            count = const $count,
            target = sym $target,
        )
    };
}

pub(crate) const HWCAPS: Option<fn() -> &'static [&'static str]> = None;
