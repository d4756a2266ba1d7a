//! What differs between processors.

#[cfg(target_arch = "aarch64")]
pub use self::aarch64::*;
#[cfg(target_arch = "x86_64")]
pub use self::x86_64::*;

#[cfg(target_arch = "x86_64")]
mod x86_64 {
    use core::arch::asm;

    /// One of this library's file names.
    pub const LIBRARY: &str = "handover-x86_64.so";
    pub const HAS_INTERPRETER: bool = true;
    pub const EXECVE: usize = 59;
    pub const RSEQ: usize = 334;
    pub const RSEQ_SIGNATURE: usize = 0x5305_3053;

    /// Starts a loader as the kernel does.
    ///
    /// # Safety
    ///
    /// `entry` is the entry point of a loader, and `stack` an initial stack.
    pub unsafe fn jump(entry: usize, stack: *mut usize) -> ! {
        // SAFETY: by the contract. Nothing returns to the frames that this abandons.
        unsafe {
            asm!("mov rsp, rdi", "xor ebp, ebp", "jmp rsi",
                in("rdi") stack, in("rsi") entry, in("rdx") 0, options(noreturn))
        }
    }

    pub fn thread_pointer() -> usize {
        let pointer;
        // SAFETY: glibc has set one.
        unsafe { asm!("mov {}, fs:0", out(reg) pointer) };
        pointer
    }

    /// # Safety
    ///
    /// What the kernel does with the arguments is sound.
    pub unsafe fn system_call(number: usize, [a, b, c, d]: [usize; 4]) -> isize {
        let result;
        // SAFETY: by the contract.
        unsafe {
            asm!("syscall", inout("rax") number => result, in("rdi") a, in("rsi") b, in("rdx") c,
                in("r10") d, out("rcx") _, out("r11") _);
        }
        result
    }

    pub fn trap() -> ! {
        // SAFETY: it only ends the process.
        unsafe { asm!("ud2", options(noreturn)) }
    }
}

#[cfg(target_arch = "aarch64")]
mod aarch64 {
    use core::arch::asm;

    /// This library's file name.
    pub const LIBRARY: &str = "handover-aarch64.so";
    pub const HAS_INTERPRETER: bool = false;
    pub const EXECVE: usize = 221;
    pub const RSEQ: usize = 293;
    pub const RSEQ_SIGNATURE: usize = 0xd428_bc00;

    /// Starts a loader as the kernel does.
    ///
    /// # Safety
    ///
    /// `entry` is the entry point of a loader, and `stack` an initial stack.
    pub unsafe fn jump(entry: usize, stack: *mut usize) -> ! {
        // SAFETY: by the contract. Unlike a branch, a return needs no BTI landing pad at its target.
        unsafe {
            asm!("mov sp, x1", "mov x29, xzr", "mov x30, xzr", "ret x2",
                in("x0") 0usize, in("x1") stack, in("x2") entry, options(noreturn))
        }
    }

    pub fn thread_pointer() -> usize {
        let pointer;
        // SAFETY: glibc has set one.
        unsafe { asm!("mrs {}, tpidr_el0", out(reg) pointer) };
        pointer
    }

    /// # Safety
    ///
    /// What the kernel does with the arguments is sound.
    pub unsafe fn system_call(number: usize, [a, b, c, d]: [usize; 4]) -> isize {
        let result;
        // SAFETY: by the contract.
        unsafe {
            asm!("svc 0", in("x8") number, inout("x0") a => result, in("x1") b, in("x2") c,
                in("x3") d);
        }
        result
    }

    pub fn trap() -> ! {
        // SAFETY: it only ends the process.
        unsafe { asm!("brk 1", options(noreturn)) }
    }
}
