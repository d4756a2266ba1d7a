//! 64-bit RISC-V: saving a caller's registers, and landing in a frame with others.
//!
//! Under link-time optimisation the assembler forgets the target's extensions, so the assembly names
//! the one that it needs.

use core::arch::{asm, naked_asm};
use core::ffi::c_long;
use core::mem::offset_of;

use crate::cfi::SigningKey;
use crate::live::load;
use crate::live::walk::Context;
use crate::plan::abi::{Abi, RISCV64};

pub(crate) const ABI: Abi = RISCV64;
/// `a0` to `a3`. The first two bring a landing pad the exception and the handler's number.
pub(crate) const EXCEPTION_DATA: [u8; 4] = [10, 11, 12, 13];
/// An entry point's body must sign-extend its result, so it cannot end with a jump.
pub(crate) const BODY_HAS_FRAME: bool = true;

// The assembly below knows this much of a `Context`: `x0` to `x31` and then `f0` to `f31` are its
// first words, and `ip` is at 544.
const _: () = assert!(offset_of!(Context, ip) == 544 && size_of::<Context>() == 680);

/// Assembly that applies `$instruction` to `s0` to `s11`, or to `fs0` to `fs11`, and to their places
/// in the `Context` at `a3`.
#[doc(hidden)]
#[macro_export]
macro_rules! __each_callee_saved {
    ($instruction:literal, $bank:literal, $first:literal) => {
        concat!(
            ".option push\n.option arch, +d\n.irp n, 8, 9, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27\n",
            $instruction, " ", $bank, "\\n, 8 * (\\n + ", $first, ")(a3)\n.endr\n.option pop\n",
        )
    };
}

/// Assembly that puts `ip`, `ra` and the caller's stack pointer, which is in `a4`, in that `Context`.
#[doc(hidden)]
#[macro_export]
macro_rules! __save_position {
    () => {
        "sd ra, 544(a3)
         sd ra, 8 * 1(a3)
         sd a4, 8 * 2(a3)"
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
            "mv a4, sp",
            "addi sp, sp, -{size}",
            ".cfi_def_cfa_offset {size}",
            "sd ra, 0(sp)",
            ".cfi_offset ra, -{size}",
            "addi a3, sp, 16",
            $crate::__save_position!(),
            $crate::__each_callee_saved!("sd", "x", 0),
            $crate::__each_callee_saved!("fsd", "f", 32),
            "call {body}",
            "li a1, 7",
            "bne a0, a1, 2f",
            "tail {land}",
            "2: ld ra, 0(sp)",
            ".cfi_restore ra",
            "addi sp, sp, {size}",
            ".cfi_def_cfa_offset 0",
            "ret",
            ".cfi_endproc",
            body = sym $body,
            land = sym $crate::__private::land,
            size = const {
                // SAFETY: it never runs. Stable Rust has no `cfg` for the extension, so this is the check.
                let _ = || unsafe { ::core::arch::asm!("# The target must be riscv64gc {}", in(freg) 0.0_f64) };
                704
            },
        )
    };
}

/// The whole of `_Unwind_Resume_or_Rethrow`. Forced unwinding that was caught goes on, and anything
/// else starts again: through the PLT, since sanitisers interpose on `$raise`.
#[doc(hidden)]
#[macro_export]
macro_rules! __rethrow {
    ($raise:path, $resume:path) => {
        ::core::arch::naked_asm!(
            ".cfi_startproc",
            "ld a1, 16(a0)",
            "bnez a1, 2f",
            "tail {raise}",
            "2: tail {resume}",
            ".cfi_endproc",
            raise = sym $raise,
            resume = sym $resume,
        )
    };
}

/// Saves the caller's integer registers, as they are at this call. A backtrace needs no others.
#[unsafe(naked)]
pub(crate) extern "C" fn capture(context: &mut Context) {
    naked_asm!(
        ".cfi_startproc",
        "mv a3, a0",
        "mv a4, sp",
        __save_position!(),
        __each_callee_saved!("sd", "x", 0),
        "ret",
        ".cfi_endproc",
    )
}

/// Continues in the frame that the `Context` at 16 bytes above the stack pointer describes.
///
/// # Safety
///
/// Only an entry point may jump here.
#[unsafe(naked)]
pub unsafe extern "C" fn land() -> ! {
    naked_asm!(
        // To a profiler, this looks like a signal that interrupted the landing pad.
        ".cfi_startproc
         .cfi_signal_frame
         .cfi_def_cfa_offset 16
         .irp n, 8, 9, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27
         .cfi_offset \\n, 8 * \\n
         .endr
         .cfi_offset sp, 8 * 2
         .cfi_offset ra, 544
         addi a3, sp, 16",
        __each_callee_saved!("ld", "x", 0),
        __each_callee_saved!("fld", "f", 32),
        // The stack pointer moves last: after that, a signal could overwrite the `Context`.
        "ld ra, 544(a3)
         ld a4, 8 * 2(a3)
         .irp n, 10, 11, 12, 13
         ld x\\n, 8 * \\n(a3)
         .endr
         mv sp, a4",
        ".cfi_def_cfa_offset 0
         .irp n, 1, 2, 8, 9, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27
         .cfi_same_value \\n
         .endr",
        debugger_probe!("8@sp 8@ra"),
        "ret",
        ".cfi_endproc",
    )
}

/// A symbol's entry in the global offset table. `$prelude` is assembly to put first.
macro_rules! got_address {
    ($prelude:expr, $symbol:literal $(, $($operand:tt)*)?) => {{
        let address: usize;
        core::arch::asm!(
            $prelude,
            concat!("lga {address}, ", $symbol),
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

/// `vlenb`, the length of a vector register, on which the size of a frame that saves one depends.
pub(crate) fn pseudo_register(number: u16) -> Option<usize> {
    (number == 4096 + 0xc22).then(|| {
        let bytes;
        // SAFETY: only code that uses vectors refers to it, so the processor has it.
        unsafe { asm!("csrr {}, 0xc22", out(reg) bytes, options(nomem, nostack)) };
        bytes
    })
}

/// `li a7, 139; ecall`.
pub(crate) const SIGRETURNS: [&[u8]; 1] = [&[0x93, 0x08, 0xb0, 0x08, 0x73, 0x00, 0x00, 0x00]];

/// Restores the registers that Linux saved for a signal, and gives the interrupted instruction.
///
/// # Safety
///
/// `registers` are those of a frame that is about to call `rt_sigreturn`.
pub(crate) unsafe fn leave_signal_frame(_ip: usize, registers: &mut [usize]) -> usize {
    // The stack pointer is at a `siginfo_t`, then a `ucontext_t` whose `uc_mcontext` has the registers
    // in their DWARF order, with the program counter in place of `x0`.
    let context = registers[usize::from(ABI.stack_pointer)] + 128 + 176;
    // SAFETY: the caller vouches that the kernel's frame is there.
    let word = |number: usize| unsafe { load(context + 8 * number) };
    (1..64).for_each(|number| registers[number] = word(number));
    word(0)
}

/// # Safety
///
/// The Linux system call is sound with these arguments.
#[allow(dead_code, reason = "only Linux needs it")]
pub(crate) unsafe fn system_call(number: c_long, [a, b, c, d, e, f]: [usize; 6]) -> isize {
    let result;
    // SAFETY: the caller vouches for the call, and the kernel changes only `a0`.
    unsafe {
        asm!(
            "ecall",
            in("a7") number,
            inlateout("a0") a => result, in("a1") b, in("a2") c, in("a3") d, in("a4") e, in("a5") f,
            options(nostack),
        );
    }
    result
}
