//! Raw system calls on x86-64. They leave `errno` alone, which belongs to the program.

use core::arch::asm;

use underpin_rtld::OsError;

pub const WRITE: usize = 1;
pub const CLOSE: usize = 3;
pub const FSTAT: usize = 5;
pub const MMAP: usize = 9;
pub const MPROTECT: usize = 10;
pub const MUNMAP: usize = 11;
pub const PREAD: usize = 17;
pub const MADVISE: usize = 28;
pub const FCNTL: usize = 72;
pub const GETCWD: usize = 79;
pub const READLINK: usize = 89;
pub const PRCTL: usize = 157;
pub const ARCH_PRCTL: usize = 158;
pub const FUTEX: usize = 202;
pub const SET_TID_ADDRESS: usize = 218;
pub const EXIT_GROUP: usize = 231;
pub const OPENAT: usize = 257;
pub const SET_ROBUST_LIST: usize = 273;

/// A system call's error number.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Errno(pub i32);

/// Makes a system call, and makes it again if a signal interrupts it.
///
/// # Safety
///
/// The call is sound with these arguments, followed by zeros.
pub unsafe fn call<const N: usize>(number: usize, given: [usize; N]) -> Result<usize, Errno> {
    const INTERRUPTED: isize = -4;
    let mut arguments = [0; 6];
    arguments[..N].copy_from_slice(&given);
    loop {
        let result: isize;
        // SAFETY: by the contract.
        unsafe {
            asm!(
                "syscall",
                inlateout("rax") number => result,
                in("rdi") arguments[0],
                in("rsi") arguments[1],
                in("rdx") arguments[2],
                in("r10") arguments[3],
                in("r8") arguments[4],
                in("r9") arguments[5],
                lateout("rcx") _,
                lateout("r11") _,
                options(nostack),
            );
        }
        match result {
            // `close` has closed the file even then.
            INTERRUPTED if number != CLOSE => {}
            -4095..0 => return Err(Errno(-result as i32)),
            _ => return Ok(result as usize),
        }
    }
}

impl From<Errno> for OsError {
    fn from(Errno(code): Errno) -> Self {
        let meaning = match code {
            1 | 13 => return Self::PermissionDenied,
            2 | 20 => return Self::NotFound,
            12 => return Self::OutOfMemory,
            19 => return Self::Unsupported,
            21 => return Self::IsDirectory,
            5 => "input/output error",
            17 => "the address is in use",
            22 => "invalid argument",
            23 | 24 => "too many open files",
            29 => "not a regular file",
            36 => "file name too long",
            40 => "too many levels of symbolic links",
            _ => "system call failed",
        };
        Self::Other { code, meaning }
    }
}
