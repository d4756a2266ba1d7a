//! x86-64: saving a caller's registers, and landing in a frame with others.

use core::arch::{asm, naked_asm};
use core::ffi::c_long;
use core::mem::offset_of;

use crate::cfi::SigningKey;
use crate::live::load;
use crate::live::walk::Context;
use crate::plan::abi::{Abi, X86_64};

pub(crate) const ABI: Abi = X86_64;
/// `rax` and `rdx`, which bring a landing pad the exception and the handler's number.
pub(crate) const EXCEPTION_DATA: [u8; 2] = [0, 1];
/// An entry point's body hands its arguments on with a jump.
pub(crate) const BODY_HAS_FRAME: bool = false;

// The assembly below knows this much of a `Context`: each register is at eight times its DWARF
// number, the count of frames is in slot 17, and `ip` is at 152.
const _: () = assert!(offset_of!(Context, ip) == 152 && size_of::<Context>() == 240);

/// Assembly that fills the `Context` at `rcx`, given the caller's stack pointer in `rax`.
#[doc(hidden)]
#[macro_export]
macro_rules! __save_registers {
    () => {
        "mov [rcx + 8 * 3], rbx
         mov [rcx + 8 * 6], rbp
         mov [rcx + 8 * 7], rax
         mov [rcx + 8 * 12], r12
         mov [rcx + 8 * 13], r13
         mov [rcx + 8 * 14], r14
         mov [rcx + 8 * 15], r15
         mov rax, [rax - 8]
         mov [rcx + 152], rax"
    };
}

/// The whole of a naked entry point. It calls `$body` with its own first three arguments and its
/// caller's `Context`, and lands in that if the answer is `_URC_INSTALL_CONTEXT`.
#[doc(hidden)]
#[macro_export]
macro_rules! __entry_point {
    ($body:path) => {
        ::core::arch::naked_asm!(
            ".cfi_startproc",
            "endbr64",
            "lea rax, [rsp + 8]",
            "sub rsp, 248",
            ".cfi_adjust_cfa_offset 248",
            "mov rcx, rsp",
            $crate::__save_registers!(),
            "call {body}",
            "cmp eax, 7",
            "je {land}",
            "add rsp, 248",
            ".cfi_adjust_cfa_offset -248",
            "ret",
            ".cfi_endproc",
            body = sym $body,
            land = sym $crate::__private::land,
        )
    };
}

/// The whole of `_Unwind_Resume_or_Rethrow`. Forced unwinding that was caught goes on, and anything
/// else starts again: through the global offset table, since sanitisers interpose on `$raise`.
#[doc(hidden)]
#[macro_export]
macro_rules! __rethrow {
    ($raise:path, $resume:path) => {
        ::core::arch::naked_asm!(
            ".cfi_startproc",
            "endbr64",
            "cmp qword ptr [rdi + 16], 0",
            "jne 2f",
            "jmp [rip + {raise}@GOTPCREL]",
            "2: jmp [rip + {resume}@GOTPCREL]",
            ".cfi_endproc",
            raise = sym $raise,
            resume = sym $resume,
        )
    };
}

/// Saves the caller's registers, as they are at this call.
#[unsafe(naked)]
pub(crate) extern "C" fn capture(context: &mut Context) {
    naked_asm!(
        ".cfi_startproc",
        "mov rcx, rdi",
        "lea rax, [rsp + 8]",
        __save_registers!(),
        "ret",
        ".cfi_endproc",
    )
}

/// Continues in the frame that the `Context` at the top of the stack describes.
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
         .irp n, 3, 6, 7, 12, 13, 14, 15
         .cfi_offset \\n, 8 * \\n
         .endr
         .cfi_offset rip, 152",
        // `rdsspq` does nothing unless a CET shadow stack is active.
        "xor eax, eax
         rdsspq rax
         test rax, rax
         jz 3f",
        // Pop the entry point's return address, and one for each frame that was left. The kernel's
        // token stands for a signal frame's. `incsspq` pops at most 255 at a time.
        "mov rcx, [rsp + 8 * 17]
         inc rcx
      2: mov eax, 255
         cmp rcx, rax
         cmovb rax, rcx
         incsspq rax
         sub rcx, rax
         jnz 2b",
        // The stack pointer moves last: after that, a signal could overwrite the `Context`.
        "3: mov rcx, [rsp + 152]
         mov rax, [rsp]
         mov rdx, [rsp + 8]
         mov rbx, [rsp + 8 * 3]
         mov rbp, [rsp + 8 * 6]
         mov r12, [rsp + 8 * 12]
         mov r13, [rsp + 8 * 13]
         mov r14, [rsp + 8 * 14]
         mov r15, [rsp + 8 * 15]
         mov rsp, [rsp + 8 * 7]",
        ".irp n, 3, 6, 7, 12, 13, 14, 15
         .cfi_same_value \\n
         .endr
         .cfi_register rip, rcx",
        debugger_probe!("8@%rsp 8@%rcx"),
        "jmp rcx",
        ".cfi_endproc",
    )
}

/// A symbol's entry in the global offset table. `$prelude` is assembly to put first.
macro_rules! got_address {
    ($prelude:expr, $symbol:literal $(, $($operand:tt)*)?) => {{
        let address: usize;
        core::arch::asm!(
            $prelude,
            concat!("mov {address}, [rip + ", $symbol, "@GOTPCREL]"),
            address = out(reg) address,
            $($($operand)*,)?
            options(pure, nomem, nostack, preserves_flags),
        );
        address
    }};
}

/// Return addresses are never signed.
#[inline(always)]
pub(crate) fn authenticate(return_address: usize, _cfa: usize, _key: SigningKey) -> usize {
    return_address
}

/// Expressions refer only to real registers.
pub(crate) fn pseudo_register(_number: u16) -> Option<usize> {
    None
}

/// `mov rax, 15; syscall`.
pub(crate) const SIGRETURNS: [&[u8]; 1] = [&[0x48, 0xc7, 0xc0, 0x0f, 0, 0, 0, 0x0f, 0x05]];

/// Restores the registers that Linux saved for a signal, and gives the interrupted instruction.
///
/// # Safety
///
/// `registers` are those of a frame that is about to call `rt_sigreturn`.
pub(crate) unsafe fn leave_signal_frame(_ip: usize, registers: &mut [usize]) -> usize {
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
pub(crate) unsafe fn system_call(number: c_long, [a, b, c, d, e, f]: [usize; 6]) -> isize {
    let result;
    // SAFETY: the caller vouches for the call, and the kernel clobbers only `rcx` and `r11`.
    unsafe {
        asm!(
            "syscall",
            inlateout("rax") number => result,
            in("rdi") a, in("rsi") b, in("rdx") c, in("r10") d, in("r8") e, in("r9") f,
            lateout("rcx") _, lateout("r11") _,
            options(nostack),
        );
    }
    result
}
