//! i386: saving a caller's registers, and landing in a frame with others.
//!
//! A call through the PLT would need `ebx`, so the assembly calls only symbols that it makes hidden.

use core::arch::naked_asm;
use core::ffi::c_long;
use core::mem::offset_of;

use crate::cfi::SigningKey;
use crate::live::load;
use crate::live::walk::Context;
use crate::plan::abi::{Abi, I386};

pub(crate) const ABI: Abi = I386;
/// `eax` and `edx`, which bring a landing pad the exception and the handler's number.
pub(crate) const EXCEPTION_DATA: [u8; 2] = [0, 2];
/// An entry point's body has its arguments on the stack, so it cannot hand them on with a jump.
pub(crate) const BODY_HAS_FRAME: bool = true;

// The assembly below knows this much of a `Context`: each register is at four times its DWARF
// number, and `ip` is at 76.
const _: () = assert!(offset_of!(Context, ip) == 76 && size_of::<Context>() == 128);

/// Assembly that fills the `Context` at `ecx`, given the caller's `esp` in `eax` and `ebp` in `edx`.
#[doc(hidden)]
#[macro_export]
macro_rules! __save_registers {
    () => {
        "mov [ecx + 4 * 3], ebx
         mov [ecx + 4 * 4], eax
         mov [ecx + 4 * 5], edx
         mov [ecx + 4 * 6], esi
         mov [ecx + 4 * 7], edi
         mov eax, [eax - 4]
         mov [ecx + 76], eax"
    };
}

/// The whole of a naked entry point. It calls `$body` with its own first three arguments and its
/// caller's `Context`, and lands in that if the answer is `_URC_INSTALL_CONTEXT`.
///
/// It aligns the stack, which code for the original psABI keeps to only four bytes.
#[doc(hidden)]
#[macro_export]
macro_rules! __entry_point {
    ($body:path) => {
        ::core::arch::naked_asm!(
            ".cfi_startproc",
            ".hidden {body}, {land}",
            "mov edx, ebp",
            "push ebp",
            ".cfi_def_cfa_offset 8",
            ".cfi_offset ebp, -8",
            "mov ebp, esp",
            ".cfi_def_cfa_register ebp",
            "sub esp, 128",
            "and esp, -16",
            "mov ecx, esp",
            "lea eax, [ebp + 8]",
            $crate::__save_registers!(),
            "push ecx",
            ".irp argument, 16, 12, 8",
            "push dword ptr [ebp + \\argument]",
            ".endr",
            "call {body}",
            "add esp, 16",
            "cmp eax, 7",
            "je {land}",
            "leave",
            ".cfi_def_cfa esp, 4",
            ".cfi_restore ebp",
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
            $crate::__global_offset_table!(),
            "mov edx, [esp + 4]",
            "cmp dword ptr [edx + 12], 0",
            "jne 3f",
            "jmp [ecx + {raise}@GOT]",
            "3: jmp [ecx + {resume}@GOT]",
            ".cfi_endproc",
            raise = sym $raise,
            resume = sym $resume,
        )
    };
}

/// Assembly that puts the address of the global offset table in `ecx`. The symbol stands for the
/// table's distance from the instruction that names it, which is one byte after the label.
#[doc(hidden)]
#[macro_export]
macro_rules! __global_offset_table {
    () => {
        "call 9f
         .cfi_adjust_cfa_offset 4
      9: pop ecx
         .cfi_adjust_cfa_offset -4
         add ecx, offset _GLOBAL_OFFSET_TABLE_ + 1\n"
    };
}

/// Saves the caller's registers, as they are at this call.
#[unsafe(naked)]
pub(crate) extern "C" fn capture(context: &mut Context) {
    naked_asm!(
        ".cfi_startproc",
        "mov ecx, [esp + 4]",
        "lea eax, [esp + 4]",
        "mov edx, ebp",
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
         .cfi_def_cfa esp, 0
         .irp n, 3, 4, 5, 6, 7
         .cfi_offset \\n, 4 * \\n
         .endr
         .cfi_offset eip, 76",
        // The stack pointer moves last: after that, a signal could overwrite the `Context`.
        "mov ecx, [esp + 76]
         mov eax, [esp]
         mov edx, [esp + 4 * 2]
         mov ebx, [esp + 4 * 3]
         mov ebp, [esp + 4 * 5]
         mov esi, [esp + 4 * 6]
         mov edi, [esp + 4 * 7]
         mov esp, [esp + 4 * 4]",
        ".irp n, 3, 4, 5, 6, 7
         .cfi_same_value \\n
         .endr
         .cfi_register eip, ecx",
        debugger_probe!("4@%esp 4@%ecx"),
        "jmp ecx",
        ".cfi_endproc",
    )
}

/// Inline assembly cannot say how it moves the stack pointer, so finding the table takes a function.
#[unsafe(naked)]
pub(crate) extern "C" fn global_offset_table() -> usize {
    naked_asm!(".cfi_startproc", __global_offset_table!(), "mov eax, ecx", "ret", ".cfi_endproc")
}

/// A symbol's entry in the global offset table. `$prelude` is assembly to put first.
macro_rules! got_address {
    ($prelude:expr, $symbol:literal $(, $($operand:tt)*)?) => {{
        let mut address = $crate::live::arch::native::global_offset_table();
        core::arch::asm!(
            $prelude,
            concat!("mov {address}, [{address} + ", $symbol, "@GOT]"),
            address = inout(reg) address,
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

/// `mov eax, 173; int 0x80`; and for a handler with no `SA_SIGINFO`, `pop eax; mov eax, 119; int 0x80`.
pub(crate) const SIGRETURNS: [&[u8]; 2] =
    [&[0xb8, 173, 0, 0, 0, 0xcd, 0x80], &[POP_EAX, 0xb8, 119, 0, 0, 0, 0xcd, 0x80]];
const POP_EAX: u8 = 0x58;

/// Restores the registers that Linux saved for a signal, and gives the interrupted instruction.
///
/// # Safety
///
/// `registers` are those of a frame that is about to run one of the [`SIGRETURNS`], at `ip`.
pub(crate) unsafe fn leave_signal_frame(ip: usize, registers: &mut [usize]) -> usize {
    // A `sigcontext` has the general registers from word 4 on, in the reverse of their DWARF order.
    const WORDS: [usize; 9] = [11, 10, 9, 8, 7, 6, 5, 4, 14];
    let stack_pointer = registers[usize::from(ABI.stack_pointer)];
    // SAFETY: the caller vouches for the code, and that the kernel's frame is there.
    unsafe {
        // It follows the signal's number; or else is in the `ucontext_t` that is the third argument.
        let context = match load(ip) as u8 {
            POP_EAX => stack_pointer + 4,
            _ => load(stack_pointer + 8) + 20,
        };
        for (register, word) in registers.iter_mut().zip(WORDS) {
            *register = load(context + 4 * word);
        }
    }
    registers[usize::from(ABI.return_address)]
}

/// # Safety
///
/// The Linux system call is sound with these arguments.
#[allow(dead_code, reason = "only Linux needs it")]
pub(crate) unsafe fn system_call(number: c_long, [a, b, c, d, e, f]: [usize; 6]) -> isize {
    unsafe extern "C" {
        /// The compiler keeps three of the kernel's six registers for itself, so the C library loads them.
        fn syscall(number: c_long, ...) -> c_long;
        fn __errno_location() -> *mut core::ffi::c_int;
    }
    // SAFETY: the caller vouches for the call, and `errno` is this thread's.
    unsafe {
        let (errno, before) = (__errno_location(), *__errno_location());
        let result = syscall(number, a, b, c, d, e, f);
        let error = errno.replace(before);
        (if result == -1 { -error } else { result }) as isize
    }
}
