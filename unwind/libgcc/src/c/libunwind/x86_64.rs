//! x86-64: the registers of a `unw_context_t`, in LLVM's order, since some programs fill one in.

use core::arch::naked_asm;
use core::ffi::c_int;

pub(super) type Registers = [u64; 21];
pub(super) const CURSOR_SIZE: usize = 33 * 8;
pub(super) const SP: usize = 7;
pub(super) const IP: usize = 16;
/// The frame's shadow stack pointer, in a word that LLVM leaves unused.
const SHADOW_STACK: usize = 17;
/// The `format` that says "see the FDE".
pub(super) const DWARF_FORMAT: u32 = 0x0400_0000;

/// By number, from -2 up.
pub(super) const NAMES: &str = "\
    rsp\0rip\0rax\0rdx\0rcx\0rbx\0rsi\0rdi\0rbp\0rsp\0r8\0r9\0r10\0r11\0r12\0r13\0r14\0r15\0\
    rip\0xmm0\0xmm1\0xmm2\0xmm3\0xmm4\0xmm5\0xmm6\0xmm7\0xmm8\0xmm9\0xmm10\0xmm11\0xmm12\0\
    xmm13\0xmm14\0xmm15\0";

/// By DWARF number.
const SLOTS: [u8; 17] = [0, 3, 2, 1, 5, 4, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16];

pub(super) fn integer_slot(number: c_int) -> Option<usize> {
    SLOTS.get(number as usize).map(|&slot| slot.into())
}

pub(super) fn float_slot(_number: c_int) -> Option<usize> {
    None
}

/// The number and slot of each register that tables can restore.
pub(super) fn unwound() -> impl Iterator<Item = (c_int, usize)> {
    (0..16).zip(SLOTS.map(usize::from))
}

/// Notes that the registers are now those of the caller.
pub(super) fn count_frame(registers: &mut Registers) {
    registers[SHADOW_STACK] = registers[SHADOW_STACK].wrapping_add(8);
}

#[unsafe(naked)]
#[unsafe(no_mangle)]
unsafe extern "C" fn unw_getcontext(registers: *mut Registers) -> c_int {
    naked_asm!(
        ".cfi_startproc
         endbr64
         mov [rdi], rax
         mov [rdi + 8], rbx
         mov [rdi + 8 * 2], rcx
         mov [rdi + 8 * 3], rdx
         mov [rdi + 8 * 4], rdi
         mov [rdi + 8 * 5], rsi
         mov [rdi + 8 * 6], rbp
         .irp n, 8, 9, 10, 11, 12, 13, 14, 15
         mov [rdi + 8 * \\n], r\\n
         .endr",
        // Both stack pointers are saved as they will be once this has returned.
        "lea rax, [rsp + 8]
         mov [rdi + 8 * 7], rax
         mov rax, [rsp]
         mov [rdi + 8 * 16], rax
         xor eax, eax
         rdsspq rax
         add rax, 8
         mov [rdi + 8 * 17], rax
         xor eax, eax
         ret
         .cfi_endproc",
    )
}

/// # Safety
///
/// The registers are those of a frame that is on a stack, and its code expects them.
#[unsafe(naked)]
pub(super) unsafe extern "C" fn resume(registers: &Registers) -> ! {
    naked_asm!(
        ".cfi_startproc
         .cfi_undefined rip",
        // `rdsspq` gives zero unless a shadow stack is active. If one is, pop it down to the frame.
        "2: xor eax, eax
         rdsspq rax
         test rax, rax
         jz 3f
         cmp rax, [rdi + 8 * 17]
         jae 3f
         mov eax, 1
         incsspq rax
         jmp 2b",
        // No register is free for the jump, so its target goes where a return address would be.
        "3: mov rax, [rdi + 8 * 7]
         mov rcx, [rdi + 8 * 16]
         mov [rax - 8], rcx
         push rax
         mov rax, [rdi]
         mov rbx, [rdi + 8]
         mov rcx, [rdi + 8 * 2]
         mov rdx, [rdi + 8 * 3]
         mov rsi, [rdi + 8 * 5]
         mov rbp, [rdi + 8 * 6]
         .irp n, 8, 9, 10, 11, 12, 13, 14, 15
         mov r\\n, [rdi + 8 * \\n]
         .endr
         mov rdi, [rdi + 8 * 4]
         pop rsp
         notrack jmp [rsp - 8]
         .cfi_endproc",
    )
}
