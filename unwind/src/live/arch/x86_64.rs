//! x86-64: saving a caller's registers, and landing in a frame with others.

use core::arch::{asm, naked_asm};
use core::mem::MaybeUninit;

use crate::cfi::SigningKey;
use crate::live::context::Saved;
use crate::live::load;
use crate::plan::abi::{Abi, X86_64};

pub(crate) const ABI: Abi = X86_64;
/// `rbx`, `rbp` and `r12` to `r15`.
pub(crate) const CALLEE_SAVED: [u8; 6] = [3, 6, 12, 13, 14, 15];
/// `rax` and `rdx`, which bring a landing pad the exception and the handler's number.
pub(crate) const EXCEPTION_DATA: [u8; 2] = [0, 1];
pub(crate) const RECIPE_WORDS: usize = 1;

// The assembly below lays out a `Saved` by hand: those six registers from 0, the stack pointer at
// 48, the program counter at 56, the two data registers at 64, and the count of frames at 80.
const _: () = assert!(size_of::<Saved>() == 88);

/// Assembly that fills the `Saved` at `rcx`, given the caller's stack pointer in `rax`.
#[doc(hidden)]
#[macro_export]
macro_rules! __save_registers {
    () => {
        "mov [rcx], rbx
         mov [rcx + 8], rbp
         mov [rcx + 16], r12
         mov [rcx + 24], r13
         mov [rcx + 32], r14
         mov [rcx + 40], r15
         mov [rcx + 48], rax
         mov rax, [rax - 8]
         mov [rcx + 56], rax
         xor eax, eax
         mov [rcx + 64], rax
         mov [rcx + 72], rax
         mov [rcx + 80], rax"
    };
}

/// The whole of a naked entry point. It calls `$body` with its own first three arguments and the
/// caller's `Saved` registers, and lands in them if the answer is `_URC_INSTALL_CONTEXT`.
#[doc(hidden)]
#[macro_export]
macro_rules! __entry_point {
    ($body:path) => {
        ::core::arch::naked_asm!(
            ".cfi_startproc",
            "endbr64",
            "lea rax, [rsp + 8]",
            "sub rsp, 88",
            ".cfi_adjust_cfa_offset 88",
            "mov rcx, rsp",
            $crate::__save_registers!(),
            "call {body}",
            "cmp eax, 7",
            "je {land}",
            "add rsp, 88",
            ".cfi_adjust_cfa_offset -88",
            "ret",
            ".cfi_endproc",
            body = sym $body,
            land = sym $crate::__private::land,
        )
    };
}

/// Saves the caller's registers, as they are at this call.
#[unsafe(naked)]
pub(crate) extern "C" fn capture(saved: &mut MaybeUninit<Saved>) {
    naked_asm!(
        ".cfi_startproc",
        "mov rcx, rdi",
        "lea rax, [rsp + 8]",
        __save_registers!(),
        "ret",
        ".cfi_endproc",
    )
}

/// Continues in the frame that the `Saved` at the top of the stack describes.
///
/// # Safety
///
/// Only an entry point may jump here.
#[unsafe(naked)]
pub unsafe extern "C" fn land() -> ! {
    naked_asm!(
        // To a profiler, this looks like a signal that interrupted the landing pad.
        ".cfi_startproc simple
         .cfi_signal_frame
         .cfi_def_cfa rsp, 0
         .cfi_offset rbx, 0
         .cfi_offset rbp, 8
         .cfi_offset r12, 16
         .cfi_offset r13, 24
         .cfi_offset r14, 32
         .cfi_offset r15, 40
         .cfi_offset rsp, 48
         .cfi_offset rip, 56",
        // `rdsspq` does nothing unless a CET shadow stack is active.
        "xor eax, eax
         rdsspq rax
         test rax, rax
         jz 3f",
        // Pop the entry point's return address, and one for each frame that was left. The kernel's
        // token stands for a signal frame's. `incsspq` pops at most 255 at a time.
        "mov rcx, [rsp + 80]
         inc rcx
      2: mov eax, 255
         cmp rcx, rax
         cmovb rax, rcx
         incsspq rax
         sub rcx, rax
         jnz 2b",
        // The stack pointer moves last: after that, a signal could overwrite the `Saved`.
        "3: mov rbx, [rsp]
         mov rbp, [rsp + 8]
         mov r12, [rsp + 16]
         mov r13, [rsp + 24]
         mov r14, [rsp + 32]
         mov r15, [rsp + 40]
         mov rcx, [rsp + 56]
         mov rax, [rsp + 64]
         mov rdx, [rsp + 72]
         mov rsp, [rsp + 48]",
        ".irp register, rbx, rbp, r12, r13, r14, r15, rsp
         .cfi_same_value \\register
         .endr
         .cfi_register rip, rcx",
        "jmp rcx",
        ".cfi_endproc",
    )
}

/// The address of a symbol, or zero if nothing defines it.
macro_rules! weak_address {
    ($symbol:literal) => {{
        let address: usize;
        // SAFETY: this only reads the symbol's entry in the global offset table.
        unsafe {
            core::arch::asm!(
                concat!(".weak ", $symbol),
                concat!("mov {}, [rip + ", $symbol, "@GOTPCREL]"),
                out(reg) address,
                options(pure, nomem, nostack, preserves_flags),
            );
        }
        address
    }};
}

/// Return addresses are never signed.
#[inline(always)]
pub(crate) fn authenticate(return_address: u64, _cfa: u64, _key: SigningKey) -> u64 {
    return_address
}

/// Expressions refer only to real registers.
pub(crate) fn pseudo_register(_number: u16) -> Option<u64> {
    None
}

/// `mov rax, 15; syscall`.
#[allow(dead_code, reason = "only Linux needs it")]
pub(crate) const SIGRETURN: &[u8] = &[0x48, 0xc7, 0xc0, 0x0f, 0, 0, 0, 0x0f, 0x05];

/// Restores the registers that Linux saved for a signal, and gives the interrupted instruction.
///
/// # Safety
///
/// `registers` are those of a frame that is about to call `rt_sigreturn`.
pub(crate) unsafe fn leave_signal_frame(registers: &mut [u64]) -> u64 {
    // The stack pointer is at a `ucontext_t`, whose `gregs` are in this order.
    const GREGS: [usize; 17] = [8, 9, 10, 11, 12, 13, 14, 15, 5, 4, 6, 3, 1, 0, 2, 7, 16];
    let gregs = registers[usize::from(ABI.stack_pointer)] + 40;
    for (register, address) in GREGS.into_iter().zip((gregs..).step_by(8)) {
        // SAFETY: the caller vouches that the kernel's frame is there.
        registers[register] = unsafe { load(address) };
    }
    registers[usize::from(ABI.return_address)]
}

/// # Safety
///
/// The Linux system call is sound with these arguments.
#[allow(dead_code, reason = "only Linux needs it")]
pub(crate) unsafe fn system_call(number: i64, [a, b, c, d]: [u64; 4]) -> i64 {
    let result;
    // SAFETY: the caller vouches for the call, and the kernel clobbers only `rcx` and `r11`.
    unsafe {
        asm!(
            "syscall",
            inlateout("rax") number => result,
            in("rdi") a, in("rsi") b, in("rdx") c, in("r10") d,
            lateout("rcx") _, lateout("r11") _,
            options(nostack),
        );
    }
    result
}
