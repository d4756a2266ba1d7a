//! The system calls, for the kernel and for Rust programs. `libc/os/os.h` has them for C.
//!
//! A program executes `int 48` with the call's number in `rax` and its arguments in `rdi`, `rsi`,
//! `rdx` and `rcx`. The result, or [`FAILED`], comes back in `rax`. No other register changes.

#![no_std]

use core::arch::asm;
use core::fmt;

/// The interrupt that makes a system call.
pub const VECTOR: usize = 48;
/// The result of a call that failed.
pub const FAILED: usize = usize::MAX;

/// `(status)`: ends the program.
pub const EXIT: usize = 0;
/// `(text, length)`: writes to the serial port.
pub const PRINT: usize = 1;
/// `(path, length) -> file`: finds a file in the archive. It need not be closed.
pub const OPEN: usize = 2;
/// `(file, offset, buffer, length) -> count`: reads from a file.
pub const READ: usize = 3;
/// `(size) -> address`: allocates pages, which are not zeroed and can be executed.
pub const ALLOCATE: usize = 4;
/// `(address, size)`: frees pages.
pub const FREE: usize = 5;
/// `(pointer)`: sets the calling thread's `fs` base.
pub const SET_THREAD_POINTER: usize = 6;
/// `(function, argument, stack, thread pointer) -> thread`: starts a thread.
pub const SPAWN: usize = 7;
/// `()`: ends the calling thread.
pub const END_THREAD: usize = 8;
/// `(thread)`: waits for a thread to end.
pub const JOIN: usize = 9;

/// Makes a system call. Missing arguments are zero.
///
/// # Safety
///
/// The kernel reads, writes or frees the memory that the arguments name.
pub unsafe fn call(number: usize, arguments: &[usize]) -> Option<usize> {
    let argument = |index| arguments.get(index).copied().unwrap_or(0);
    let result;
    // SAFETY: the kernel changes only `rax`, and the memory for which the caller vouches.
    unsafe {
        asm!(
            "int {VECTOR}",
            VECTOR = const VECTOR,
            inlateout("rax") number => result,
            in("rdi") argument(0),
            in("rsi") argument(1),
            in("rdx") argument(2),
            in("rcx") argument(3),
            options(nostack),
        );
    }
    (result != FAILED).then_some(result)
}

/// The serial port.
pub struct Console;

impl fmt::Write for Console {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        // SAFETY: the kernel only reads the text.
        unsafe { call(PRINT, &[text.as_ptr() as usize, text.len()]) };
        Ok(())
    }
}

/// Prints a line.
pub fn print_line(line: fmt::Arguments<'_>) {
    _ = fmt::write(&mut Console, format_args!("{line}\n"));
}

/// Ends the program.
pub fn exit(status: u8) -> ! {
    loop {
        // SAFETY: the call names no memory.
        unsafe { call(EXIT, &[status.into()]) };
    }
}
