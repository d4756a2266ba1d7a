//! aarch64: the only frames of ours that an exception passes through. `x86_64.rs` describes each item.

use core::arch::{asm, naked_asm};
use core::ffi::c_int;

use crate::flavour::{Outcome, tables};

/// With memory tagging, each 16 bytes have their own protection.
pub(crate) const READABLE_BLOCK: usize = 16;

/// `x0` and `x1`.
pub(crate) const LANDING_REGISTERS: [c_int; 2] = [0, 1];

pub(crate) const LANDING_OFFSET: usize = 4;

#[doc(hidden)]
#[macro_export]
macro_rules! __architecture_types {
    () => {
        $crate::__fundamental_types! {
            "u6__bf16" "u10__SVBool_t" "u14__SVBfloat16_t"
            "u13__SVFloat16_t" "u13__SVFloat32_t" "u13__SVFloat64_t"
            "u10__SVInt8_t" "u11__SVInt16_t" "u11__SVInt32_t" "u11__SVInt64_t"
            "u11__SVUint8_t" "u12__SVUint16_t" "u12__SVUint32_t" "u12__SVUint64_t"
        }
    };
}

/// `bti c`.
#[doc(hidden)]
#[macro_export]
macro_rules! __enter {
    () => {
        "hint 34\n"
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! __jump {
    ($target:expr) => {
        concat!("b ", $target, "\n")
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! __return_in_memory {
    ($target:expr) => {
        concat!("mov x0, x8\n", $crate::__jump!($target))
    };
}

/// The exception is in `x1`.
#[doc(hidden)]
#[macro_export]
macro_rules! __call_and_raise {
    ($raise:expr) => {
        concat!(
            "stp x29, x30, [sp, -32]!
             .cfi_def_cfa_offset 32
             .cfi_offset x29, -32
             .cfi_offset x30, -24
             mov x29, sp
             bl {body}
             cbnz x1, 2f
             .cfi_remember_state
             ldp x29, x30, [sp], 32
             .cfi_def_cfa_offset 0
             .cfi_restore x29
             .cfi_restore x30
             ret
             .cfi_restore_state
          2: str x1, [sp, 16]
             mov x0, x1
             bl ",
            $raise,
            "
             ldr x0, [sp, 16]
             bl {unhandled}
             brk 1\n"
        )
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! __thread_local {
    ($symbol:literal) => {{
        let address: *mut $crate::ThreadState;
        ::core::arch::asm!(
            concat!("adrp {0}, :gottprel:", $symbol),
            concat!("ldr {0}, [{0}, :gottprel_lo12:", $symbol, "]"),
            "mrs {1}, tpidr_el0",
            "add {0}, {0}, {1}",
            out(reg) address,
            out(reg) _,
            options(pure, readonly, nostack, preserves_flags),
        );
        address
    }};
}

/// # Safety
///
/// The function can be called with those arguments.
#[unsafe(naked)]
pub(crate) unsafe extern "C" fn attempt(first: usize, second: usize, function: usize) -> Outcome {
    naked_asm!(
        ".cfi_startproc
         .cfi_personality 0x1b, .Lunderpin_cxxabi_personality
         stp x29, x30, [sp, -16]!
         .cfi_def_cfa_offset 16
         .cfi_offset x29, -16
         .cfi_offset x30, -8
         mov x29, sp
         blr x2
         mov x1, 0",
        // The landing pad, with `bti j`, where `x1` is the exception.
        "hint 36
         ldp x29, x30, [sp], 16
         .cfi_def_cfa_offset 0
         .cfi_restore x29
         .cfi_restore x30
         ret
         .Lunderpin_cxxabi_personality: hint 34
         b {personality}
         .cfi_endproc",
        personality = sym tables::catch_everything,
    )
}

/// # Safety
///
/// The word is in a [`READABLE_BLOCK`] of which some byte is readable.
#[inline(always)]
pub(crate) unsafe fn load_loosely(address: *const u8) -> usize {
    let word;
    // SAFETY: the caller vouches that the load does not fault.
    unsafe {
        asm!("ldr {}, [{}]", lateout(reg) word, in(reg) address, options(pure, readonly, nostack, preserves_flags))
    };
    word
}
