//! x86-64: the only frames of ours that an exception passes through. A port adds one such module.

use core::arch::{asm, naked_asm};
use core::ffi::c_int;

use crate::flavour::{Outcome, tables};

/// Memory is readable in aligned blocks of at least this size.
pub(crate) const READABLE_BLOCK: usize = 4096;

/// The DWARF numbers of the two registers that a landing pad is given: `rax` and `rdx`.
pub(crate) const LANDING_REGISTERS: [c_int; 2] = [0, 1];

/// From the return address in [`attempt`] to its landing pad.
pub(crate) const LANDING_OFFSET: usize = 2;

/// Defines the `type_info` objects of the fundamental types that only this architecture has.
#[doc(hidden)]
#[macro_export]
macro_rules! __architecture_types {
    () => {
        $crate::__fundamental_types! { "g" }
    };
}

/// Assembly for the start of a function that may be called through a pointer.
#[doc(hidden)]
#[macro_export]
macro_rules! __enter {
    () => {
        "endbr64\n"
    };
}

/// Assembly that hands the call over to another function.
#[doc(hidden)]
#[macro_export]
macro_rules! __jump {
    ($target:expr) => {
        concat!("jmp ", $target, "@PLT\n")
    };
}

/// Assembly for a function that returns an object through a hidden pointer. `$target` gets that
/// pointer as its only argument, and gives it back.
#[doc(hidden)]
#[macro_export]
macro_rules! __return_in_memory {
    ($target:expr) => {
        $crate::__jump!($target)
    };
}

/// Assembly that calls `{body}` with up to seven arguments. If the `Outcome` has an exception, in
/// `rdx`, it gives that to `$raise`, and to `{unhandled}` if that returns.
#[doc(hidden)]
#[macro_export]
macro_rules! __call_and_raise {
    ($raise:expr) => {
        concat!(
            "push qword ptr [rsp + 8]
             .cfi_adjust_cfa_offset 8
             call {body}@PLT
             test rdx, rdx
             jnz 2f
             pop rcx
             .cfi_adjust_cfa_offset -8
             ret
             .cfi_adjust_cfa_offset 8
          2: mov [rsp], rdx
             mov rdi, rdx
             call ",
            $raise,
            "@PLT
             mov rdi, [rsp]
             call {unhandled}@PLT
             ud2\n"
        )
    };
}

/// The address of a thread-local variable.
#[doc(hidden)]
#[macro_export]
macro_rules! __thread_local {
    ($symbol:literal) => {{
        let address: *mut $crate::ThreadState;
        ::core::arch::asm!(
            "mov {0}, qword ptr fs:[0]",
            concat!("add {0}, qword ptr [rip + ", $symbol, "@GOTTPOFF]"),
            out(reg) address,
            options(pure, readonly, nostack),
        );
        address
    }};
}

/// Calls `function(first, second)` in a frame that catches everything.
///
/// # Safety
///
/// The function can be called with those arguments.
#[unsafe(naked)]
pub(crate) unsafe extern "C" fn attempt(first: usize, second: usize, function: usize) -> Outcome {
    naked_asm!(
        ".cfi_startproc
         .cfi_personality 0x1b, .Lunderpin_cxxabi_personality
         push rax
         .cfi_adjust_cfa_offset 8
         call rdx
         xor edx, edx",
        // The landing pad, where `rdx` is the exception.
        "endbr64
         pop rcx
         .cfi_adjust_cfa_offset -8
         ret",
        // Tables can name a local routine without a relocation.
        ".Lunderpin_cxxabi_personality: endbr64
         jmp {personality}@PLT
         .cfi_endproc",
        personality = sym tables::catch_everything,
    )
}

/// The word at `address`, some of which may be past the end of an object.
///
/// # Safety
///
/// It is in a [`READABLE_BLOCK`] of which some byte is readable.
#[inline(always)]
pub(crate) unsafe fn load_loosely(address: *const u8) -> usize {
    let word;
    // SAFETY: the caller vouches that the load does not fault.
    unsafe {
        asm!("mov {}, [{}]", lateout(reg) word, in(reg) address, options(pure, readonly, nostack, preserves_flags))
    };
    word
}

/// What `__builtin_setjmp` keeps: the frame pointer, where to go on, the stack pointer, and two spare words.
#[cfg(feature = "setjmp")]
pub(crate) type JumpBuffer = [usize; 5];

/// Calls `function(first, second)`, and gives its result. A [`long_jump`] to `buffer` returns from here too.
///
/// # Safety
///
/// The function can be called with those arguments, and the buffer is writable.
#[cfg(feature = "setjmp")]
#[unsafe(naked)]
pub(crate) unsafe extern "C" fn call_with_buffer(
    first: usize,
    second: usize,
    function: usize,
    buffer: *mut JumpBuffer,
) -> usize {
    naked_asm!(
        ".cfi_startproc
         .irp register, rbp, rbx, r12, r13, r14, r15, rax
         push \\register
         .cfi_adjust_cfa_offset 8
         .cfi_rel_offset \\register, 0
         .endr
         lea rax, [rip + 2f]
         mov [rcx], rbp
         mov [rcx + 8], rax
         mov [rcx + 16], rsp
         call rdx
      2: endbr64
         .irp register, rcx, r15, r14, r13, r12, rbx, rbp
         pop \\register
         .cfi_adjust_cfa_offset -8
         .endr
         ret
         .cfi_endproc",
    )
}

/// `__builtin_longjmp`. The frame that filled the buffer restores every other register itself.
///
/// # Safety
///
/// That frame is on this thread's stack, and no Rust frame on the way has anything to drop.
#[cfg(feature = "setjmp")]
#[unsafe(naked)]
pub(crate) unsafe extern "C" fn long_jump(buffer: *const JumpBuffer) -> ! {
    naked_asm!("mov rax, [rdi + 8]", "mov rbp, [rdi]", "mov rsp, [rdi + 16]", "jmp rax")
}
