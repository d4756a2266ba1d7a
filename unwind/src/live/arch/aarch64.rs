//! aarch64: saving a caller's registers, and landing in a frame with others.

use core::arch::{asm, naked_asm};
use core::ffi::c_long;
use core::mem::offset_of;

use crate::cfi::SigningKey;
use crate::live::load;
use crate::live::walk::Context;
use crate::plan::abi::{AARCH64, Abi};

pub(crate) const ABI: Abi = AARCH64;
/// `x0` to `x3`. The first two bring a landing pad the exception and the handler's number.
pub(crate) const EXCEPTION_DATA: [u8; 4] = [0, 1, 2, 3];
/// An entry point's body hands its arguments on with a jump.
pub(crate) const BODY_HAS_FRAME: bool = false;

// The assembly below knows this much of a `Context`: each register is at eight times its DWARF
// number, and `ip` is at 792.
const _: () = assert!(offset_of!(Context, ip) == 792 && size_of::<Context>() == 960);

/// Assembly that fills the `Context` at `x3`, given the caller's stack pointer in `x4`.
#[doc(hidden)]
#[macro_export]
macro_rules! __save_registers {
    () => {
        "stp x19, x20, [x3, 8 * 19]
         stp x21, x22, [x3, 8 * 21]
         stp x23, x24, [x3, 8 * 23]
         stp x25, x26, [x3, 8 * 25]
         stp x27, x28, [x3, 8 * 27]
         stp x29, x30, [x3, 8 * 29]
         str x4, [x3, 8 * 31]
         str x30, [x3, 792]
         add x4, x3, 8 * 72
         stp d8, d9, [x4]
         stp d10, d11, [x4, 16]
         stp d12, d13, [x4, 32]
         stp d14, d15, [x4, 48]"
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
            "bti c",
            "mov x4, sp",
            "sub sp, sp, 976",
            ".cfi_def_cfa_offset 976",
            "stp x29, x30, [sp]",
            ".cfi_offset x29, -976",
            ".cfi_offset x30, -968",
            "add x3, sp, 16",
            $crate::__save_registers!(),
            "mov x29, sp",
            "bl {body}",
            "cmp w0, 7",
            "b.ne 2f",
            "b {land}",
            "2: ldp x29, x30, [sp]",
            ".cfi_restore x29",
            ".cfi_restore x30",
            "add sp, sp, 976",
            ".cfi_def_cfa_offset 0",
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
            "bti c",
            "ldr x16, [x0, 16]",
            "cbnz x16, 2f",
            "adrp x16, :got:{raise}",
            "ldr x16, [x16, :got_lo12:{raise}]",
            "br x16",
            "2: b {resume}",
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
        "bti c",
        "mov x3, x0",
        "mov x4, sp",
        __save_registers!(),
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
         .irp n, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 31, 72, 73, 74, 75, 76, 77, 78, 79
         .cfi_offset \\n, 8 * \\n
         .endr
         .cfi_offset x30, 792",
        // The stack pointer moves last: after that, a signal could overwrite the `Context`.
        "bti c
         add x4, sp, 16
         ldp x0, x1, [x4]
         ldp x2, x3, [x4, 16]
         ldp x19, x20, [x4, 8 * 19]
         ldp x21, x22, [x4, 8 * 21]
         ldp x23, x24, [x4, 8 * 23]
         ldp x25, x26, [x4, 8 * 25]
         ldp x27, x28, [x4, 8 * 27]
         ldr x29, [x4, 8 * 29]
         ldr x30, [x4, 792]
         add x5, x4, 8 * 72
         ldp d8, d9, [x5]
         ldp d10, d11, [x5, 16]
         ldp d12, d13, [x5, 32]
         ldp d14, d15, [x5, 48]
         ldr x4, [x4, 8 * 31]
         mov sp, x4",
        ".cfi_def_cfa_offset 0
         .irp n, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31, 72, 73, 74, 75, 76, 77, 78, 79
         .cfi_same_value \\n
         .endr",
        debugger_probe!("8@sp 8@x30"),
        // Unlike a branch, a return needs no `bti` where it goes.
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
            concat!("adrp {address}, :got:", $symbol),
            concat!("ldr {address}, [{address}, :got_lo12:", $symbol, "]"),
            address = out(reg) address,
            $($($operand)*,)?
            options(pure, nomem, nostack, preserves_flags),
        );
        address
    }};
}

/// Checks a return address's signature and removes it, as the function's own return would have.
/// A forged address stays unusable.
#[inline(always)]
pub(crate) fn authenticate(mut return_address: usize, cfa: usize, key: SigningKey) -> usize {
    // SAFETY: both instructions touch only `x17`, and do nothing on a processor that cannot sign.
    unsafe {
        match key {
            SigningKey::A => asm!(
                "autia1716", inout("x17") return_address, in("x16") cfa, options(nomem, nostack)
            ),
            SigningKey::B => asm!(
                "autib1716", inout("x17") return_address, in("x16") cfa, options(nomem, nostack)
            ),
        }
    }
    return_address
}

/// `VG`, the length of a scalable vector in words, on which the size of an SVE frame depends.
pub(crate) fn pseudo_register(number: u16) -> Option<usize> {
    (number == 46).then(|| {
        let words;
        // SAFETY: this is `cntd x0`. Only code that uses SVE refers to `VG`, so the processor has it.
        unsafe { asm!(".inst 0x04e0e3e0", out("x0") words, options(nomem, nostack)) };
        words
    })
}

/// `mov x8, 139; svc 0`.
pub(crate) const SIGRETURNS: [&[u8]; 1] = [&[0x68, 0x11, 0x80, 0xd2, 0x01, 0x00, 0x00, 0xd4]];

/// Restores the registers that Linux saved for a signal, and gives the interrupted instruction.
///
/// # Safety
///
/// `registers` are those of a frame that is about to call `rt_sigreturn`.
pub(crate) unsafe fn leave_signal_frame(_ip: usize, registers: &mut [usize]) -> usize {
    const FPSIMD_MAGIC: u32 = 0x4650_8001;
    // The stack pointer is at a `siginfo_t`, then a `ucontext_t` whose `uc_mcontext` has the fault
    // address, `x0` to `x30`, `sp`, `pc` and `pstate`, and then a list of further records.
    let context = registers[usize::from(ABI.stack_pointer)] + 128 + 176;
    // SAFETY: the caller vouches that the kernel's frame is there.
    let word = |address| unsafe { load(address) };
    for (register, address) in registers[..32].iter_mut().zip((context + 8..).step_by(8)) {
        *register = word(address);
    }
    // A record starts with a magic number and its size, and zeros end the list.
    let mut record = context + 288;
    while word(record) as u32 != FPSIMD_MAGIC && word(record) >> 32 != 0 {
        record += word(record) >> 32;
    }
    if word(record) as u32 == FPSIMD_MAGIC {
        for (register, address) in registers[64..96].iter_mut().zip((record + 16..).step_by(16)) {
            *register = word(address);
        }
    }
    word(context + 8 + 32 * 8)
}

/// # Safety
///
/// The Linux system call is sound with these arguments.
#[allow(dead_code, reason = "only Linux needs it")]
pub(crate) unsafe fn system_call(number: c_long, [a, b, c, d, e, f]: [usize; 6]) -> isize {
    let result;
    // SAFETY: the caller vouches for the call, and the kernel changes only `x0`.
    unsafe {
        asm!(
            "svc 0",
            in("x8") number,
            inlateout("x0") a => result, in("x1") b, in("x2") c, in("x3") d, in("x4") e, in("x5") f,
            options(nostack),
        );
    }
    result
}
