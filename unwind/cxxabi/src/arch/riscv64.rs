//! 64-bit RISC-V: the only frames of ours that an exception passes through. `x86_64.rs` describes
//! each item.

use core::arch::{asm, naked_asm};
use core::ffi::c_int;

use crate::flavour::{Outcome, tables};

/// Pages are larger, but this keeps each load aligned. Any other may trap.
pub(crate) const READABLE_BLOCK: usize = 8;

/// `a0` and `a1`.
pub(crate) const LANDING_REGISTERS: [c_int; 2] = [10, 11];

pub(crate) const LANDING_OFFSET: usize = 4;

#[doc(hidden)]
#[macro_export]
macro_rules! __architecture_types {
    () => {};
}

#[doc(hidden)]
#[macro_export]
macro_rules! __enter {
    () => {
        ""
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! __jump {
    ($target:expr) => {
        concat!("tail ", $target, "\n")
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! __return_in_memory {
    ($target:expr) => {
        $crate::__jump!($target)
    };
}

/// The exception is in `a1`.
#[doc(hidden)]
#[macro_export]
macro_rules! __call_and_raise {
    ($raise:expr) => {
        concat!(
            "addi sp, sp, -16
             .cfi_def_cfa_offset 16
             sd ra, 8(sp)
             .cfi_offset ra, -8
             call {body}
             bnez a1, 2f
             .cfi_remember_state
             ld ra, 8(sp)
             .cfi_restore ra
             addi sp, sp, 16
             .cfi_def_cfa_offset 0
             ret
             .cfi_restore_state
          2: sd a1, 0(sp)
             mv a0, a1
             call ",
            $raise,
            "
             ld a0, 0(sp)
             call {unhandled}
             unimp\n"
        )
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! __thread_local {
    ($symbol:literal) => {{
        let address: *mut $crate::ThreadState;
        ::core::arch::asm!(
            concat!("la.tls.ie {0}, ", $symbol),
            "add {0}, {0}, tp",
            out(reg) address,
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
         .hidden {personality}
         .cfi_personality 0x1b, {personality}
         addi sp, sp, -16
         .cfi_def_cfa_offset 16
         sd ra, 8(sp)
         .cfi_offset ra, -8
         jalr a2
         .option push
         .option norvc
         li a1, 0
         .option pop",
        // The landing pad, where `a1` is the exception.
        "ld ra, 8(sp)
         .cfi_restore ra
         addi sp, sp, 16
         .cfi_def_cfa_offset 0
         ret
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
        asm!("ld {}, 0({})", lateout(reg) word, in(reg) address, options(pure, readonly, nostack, preserves_flags))
    };
    word
}
