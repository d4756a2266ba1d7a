//! i386: the only frames of ours that an exception passes through. `x86_64.rs` describes each item.
//!
//! A call through the PLT would need `ebx`, so other symbols are reached through the global offset table.

use core::arch::{asm, naked_asm};
use core::ffi::c_int;

use crate::flavour::{Outcome, tables};

pub(crate) const READABLE_BLOCK: usize = 4096;

/// `eax` and `edx`.
pub(crate) const LANDING_REGISTERS: [c_int; 2] = [0, 2];

pub(crate) const LANDING_OFFSET: usize = 2;

#[doc(hidden)]
#[macro_export]
macro_rules! __architecture_types {
    () => {
        $crate::__fundamental_types! { "g" }
    };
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
        $crate::__through_table!("jmp", $target)
    };
}

/// Assembly for a `jmp` or a `call` to a symbol. It overwrites `ecx`.
#[doc(hidden)]
#[macro_export]
macro_rules! __through_table {
    ($instruction:literal, $target:expr) => {
        concat!(
            $crate::__private::unwind::__global_offset_table!(),
            $instruction,
            " [ecx + ",
            $target,
            "@GOT]\n"
        )
    };
}

/// Here the function that is given the hidden pointer also takes it off the stack.
#[doc(hidden)]
#[macro_export]
macro_rules! __return_in_memory {
    ($target:expr) => {
        concat!(
            "sub esp, 8
             .cfi_adjust_cfa_offset 8
             push dword ptr [esp + 12]
             .cfi_adjust_cfa_offset 4\n",
            $crate::__through_table!("call", $target),
            "add esp, 12
             .cfi_adjust_cfa_offset -12
             ret 4\n"
        )
    };
}

/// The exception is in `edx`. Seven arguments and the return address keep the stack aligned.
#[doc(hidden)]
#[macro_export]
macro_rules! __call_and_raise {
    ($raise:expr) => {
        concat!(
            ".hidden {body}, {unhandled}
             .rept 7
             push dword ptr [esp + 28]
             .cfi_adjust_cfa_offset 4
             .endr
             call {body}
             test edx, edx
             jnz 2f
             add esp, 28
             .cfi_adjust_cfa_offset -28
             ret
             .cfi_adjust_cfa_offset 28
          2: mov [esp], edx
             mov [esp + 24], edx\n",
            $crate::__through_table!("call", $raise),
            "mov edx, [esp + 24]
             mov [esp], edx
             call {unhandled}
             ud2\n"
        )
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! __thread_local {
    ($symbol:literal) => {{
        // Inline assembly cannot say how it moves the stack pointer, so this takes a function.
        #[unsafe(naked)]
        extern "C" fn address() -> *mut $crate::ThreadState {
            ::core::arch::naked_asm!(
                ".cfi_startproc",
                $crate::__private::unwind::__global_offset_table!(),
                "mov eax, dword ptr gs:[0]",
                concat!("add eax, dword ptr [ecx + ", $symbol, "@GOTNTPOFF]"),
                "ret",
                ".cfi_endproc",
            )
        }
        address()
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
         .rept 3
         push dword ptr [esp + 12]
         .cfi_adjust_cfa_offset 4
         .endr
         call [esp + 8]
         xor edx, edx",
        // The landing pad, where `edx` is the exception.
        "add esp, 12
         .cfi_adjust_cfa_offset -12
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
        asm!("mov {}, [{}]", lateout(reg) word, in(reg) address, options(pure, readonly, nostack, preserves_flags))
    };
    word
}
