//! Linux's system calls, for this crate and the loader. They need no C library, leave `errno` alone
//! and are no cancellation points.

use core::fmt::{self, Write};
use core::sync::atomic::AtomicU32;

pub use linux_raw_sys::{auxvec, errno, general as abi, prctl};

use crate::arch::linux::{MMAP, syscall};

/// Makes a system call, and makes it again if a signal interrupts it. An error is its number.
///
/// # Safety
/// The call is sound with these arguments, followed by zeros.
#[inline]
pub unsafe fn call<const N: usize>(number: u32, given: [usize; N]) -> Result<usize, u32> {
    let mut arguments = [0; 6];
    arguments[..N].copy_from_slice(&given);
    loop {
        // SAFETY: by the contract.
        let result = unsafe { syscall(number as usize, arguments) };
        match result.wrapping_neg() {
            // `close` has closed the file even then.
            code if code == errno::EINTR as isize && number != abi::__NR_close => {}
            code @ 1..4096 => return Err(code as u32),
            _ => return Ok(result as usize),
        }
    }
}

/// Maps zeroed, writable pages wherever there is room.
pub fn map_zeroed(size: usize) -> Option<usize> {
    let (access, flags) = (abi::PROT_READ | abi::PROT_WRITE, abi::MAP_PRIVATE | abi::MAP_ANONYMOUS);
    // SAFETY: the kernel chooses an address that is not in use.
    unsafe { call(MMAP, [0, size, access as usize, flags as usize, usize::MAX]) }.ok()
}

/// Sleeps while `word` holds `value`. It may return early.
pub fn wait(word: &AtomicU32, value: u32) {
    futex(word, abi::FUTEX_WAIT_PRIVATE, value);
}

/// Wakes up to `count` threads that wait on `word`.
pub fn wake(word: &AtomicU32, count: i32) {
    futex(word, abi::FUTEX_WAKE_PRIVATE, count as u32);
}

fn futex(word: &AtomicU32, operation: u32, value: u32) {
    let arguments = [word.as_ptr() as usize, operation as usize, value as usize];
    // SAFETY: both operations at most read the word.
    let _ = unsafe { call(abi::__NR_futex, arguments) };
}

/// Blocks the signals in `mask`, unblocks the others, and returns the former mask.
pub fn set_signal_mask(mask: u64) -> u64 {
    let mut former = 0_u64;
    let (new, old) = (&raw const mask as usize, &raw mut former as usize);
    let arguments = [abi::SIG_SETMASK as usize, new, old, size_of::<u64>()];
    // SAFETY: both pointers lead to a signal set of the size given.
    let _ = unsafe { call(abi::__NR_rt_sigprocmask, arguments) };
    former
}

/// The kernel's id of this process.
pub fn process_id() -> u32 {
    // SAFETY: the call takes no arguments.
    unsafe { call(abi::__NR_getpid, []) }.unwrap_or(0) as u32
}

/// The kernel's id of this thread.
pub fn thread_id() -> u32 {
    // SAFETY: the call takes no arguments.
    unsafe { call(abi::__NR_gettid, []) }.unwrap_or(0) as u32
}

/// Ends the process at once.
pub fn exit(status: u8) -> ! {
    loop {
        // SAFETY: the call takes no pointer.
        let _ = unsafe { call(abi::__NR_exit_group, [status.into()]) };
    }
}

/// Writes to a file descriptor, and says whether all of it was written.
pub fn write_all(file: usize, mut bytes: &[u8]) -> bool {
    while !bytes.is_empty() {
        // SAFETY: the kernel only reads the bytes.
        match unsafe { call(abi::__NR_write, [file, bytes.as_ptr() as usize, bytes.len()]) } {
            Ok(written @ 1..) => bytes = &bytes[written..],
            _ => return false,
        }
    }
    true
}

/// Where a line is printed.
#[derive(Clone, Copy, Debug)]
pub enum Stream {
    /// Standard output.
    Output = 1,
    /// Standard error.
    Error = 2,
}

/// Prints a line with no heap. Unless it is long it goes in one piece, so that the lines of two
/// threads do not mix. There is nobody to tell if that fails.
#[cold]
pub fn print(stream: Stream, message: fmt::Arguments<'_>) {
    struct Line(Stream, [u8; 512], usize);
    impl Line {
        fn flush(&mut self) {
            write_all(self.0 as usize, &self.1[..core::mem::take(&mut self.2)]);
        }
    }
    impl Write for Line {
        fn write_str(&mut self, text: &str) -> fmt::Result {
            for byte in text.bytes() {
                if self.2 == self.1.len() {
                    self.flush();
                }
                self.1[self.2] = byte;
                self.2 += 1;
            }
            Ok(())
        }
    }
    let mut line = Line(stream, [0; _], 0);
    let _ = writeln!(line, "{message}");
    line.flush();
}
