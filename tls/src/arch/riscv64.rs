//! 64-bit RISC-V: variant I with no control block, and with the thread pointer in `tp`.

use crate::entry::{self, SHARED, Shared, TlsIndex};
use crate::layout::Variant;
use crate::thread::Dtv;
use core::arch::{asm, naked_asm};
use core::mem::offset_of;
use core::ptr::NonNull;

pub(crate) const VARIANT: Variant = Variant::RISCV;

pub(crate) const MIN_THREAD_BLOCK: usize = 0;

/// The psABI's `TLS_DTV_OFFSET`.
pub(crate) const OFFSET_BIAS: usize = 0x800;

// SAFETY: it never runs. Stable Rust has no `cfg` for the extension, so this is the check.
const _: fn() = || unsafe { asm!("# The target must be riscv64gc {}", in(freg) 0.0_f64) };

/// The calling thread's thread pointer.
#[inline]
pub fn thread_pointer() -> *mut u8 {
    let pointer;
    // SAFETY: any code may read this register.
    unsafe { asm!("mv {}, tp", out(reg) pointer, options(nostack, nomem, preserves_flags)) };
    pointer
}

/// The program's own variables start at the thread pointer.
///
/// # Safety
/// There is nothing to uphold on this architecture.
pub(crate) unsafe fn init_control_block(_thread_pointer: NonNull<u8>) {}

/// `__tls_get_addr`.
///
/// # Safety
/// A runtime is set up, with each thread's vector at a fixed offset.
#[unsafe(naked)]
pub(crate) unsafe extern "C" fn get_addr(index: &TlsIndex) -> *mut u8 {
    naked_asm!(
        ".cfi_startproc",
        "lla a1, {shared}",
        "ld a2, {first_id}(a1)",
        "ld a1, {dtv_offset}(a1)",
        "add a1, a1, tp",           // a1: the vector
        "ld a3, 0(a0)",
        "sub a3, a3, a2",           // a3: the module's index
        "ld a2, {len}(a1)",
        "bgeu a3, a2, 2f",
        "ld a1, {slots}(a1)",
        "slli a3, a3, 3",
        "add a1, a1, a3",
        "ld a1, 0(a1)",             // a1: the block
        "beqz a1, 2f",
        "ld a0, 8(a0)",
        "li a2, -{bias}",
        "sub a0, a0, a2",
        "add a0, a0, a1",
        "ret",
        "2:",
        "tail {variable}",
        ".cfi_endproc",
        shared = sym SHARED,
        dtv_offset = const offset_of!(Shared, dtv_offset),
        first_id = const offset_of!(Shared, first_id),
        len = const offset_of!(Dtv, len),
        slots = const offset_of!(Dtv, slots),
        bias = const OFFSET_BIAS,
        variable = sym entry::variable,
    )
}

pub(crate) use entry::variable as get_addr_slowly;

// A resolver gets its descriptor's address in `a0`, returns the variable's offset from the thread
// pointer there, and returns to `t0`. It may change the vector registers and nothing else. Rust never
// calls one.

/// The argument is the answer.
#[unsafe(naked)]
pub(crate) unsafe extern "C" fn resolve_static() {
    naked_asm!(".cfi_startproc", ".cfi_return_column t0", "ld a0, 8(a0)", "jr t0", ".cfi_endproc")
}

/// The argument is the variable's address.
#[unsafe(naked)]
pub(crate) unsafe extern "C" fn resolve_undefined() {
    naked_asm!(
        ".cfi_startproc",
        ".cfi_return_column t0",
        "ld a0, 8(a0)",
        "sub a0, a0, tp",
        "jr t0",
        ".cfi_endproc",
    )
}

/// The argument holds an offset and, above it, a module's index.
#[unsafe(naked)]
pub(crate) unsafe extern "C" fn resolve_dynamic() {
    naked_asm!(
        ".cfi_startproc",
        ".cfi_return_column t0",
        "addi sp, sp, -32",
        ".cfi_def_cfa_offset 32",
        ".irp n, 1, 2, 3",
        "sd a\\n, 8 * \\n(sp)",
        ".endr",
        "lla a1, {shared}",
        "ld a1, {dtv_offset}(a1)",
        "add a1, a1, tp",           // a1: the vector
        "lwu a3, 12(a0)",           // a3: the module's index
        "ld a2, {len}(a1)",
        "bgeu a3, a2, 2f",
        "ld a1, {slots}(a1)",
        "slli a3, a3, 3",
        "add a1, a1, a3",
        "ld a1, 0(a1)",             // a1: the block
        "beqz a1, 2f",
        "lw a0, 8(a0)",
        "sub a0, a0, tp",
        "add a0, a0, a1",
        ".irp n, 1, 2, 3",
        "ld a\\n, 8 * \\n(sp)",
        ".endr",
        "addi sp, sp, 32",
        ".cfi_def_cfa_offset 0",
        "jr t0",

        // A jump to another section takes a register, so the slow path is entered as if it had been called.
        "2:",
        ".cfi_def_cfa_offset 32",
        "sd t0, 0(sp)",
        ".cfi_offset t0, -32",
        "lla a1, {slowly}",
        "jalr t0, a1",
        "ld t0, 0(sp)",
        ".cfi_restore t0",
        ".irp n, 1, 2, 3",
        "ld a\\n, 8 * \\n(sp)",
        ".endr",
        "addi sp, sp, 32",
        ".cfi_def_cfa_offset 0",
        "jr t0",
        ".cfi_endproc",
        shared = sym SHARED,
        dtv_offset = const offset_of!(Shared, dtv_offset),
        len = const offset_of!(Dtv, len),
        slots = const offset_of!(Dtv, slots),
        slowly = sym resolve_slowly,
    )
}

/// Assembly that applies two instructions to each register that ordinary code may change, but for
/// `a0`, and to its place on the stack. Under link-time optimisation the assembler forgets the
/// target's extensions, so it names the one that it needs.
macro_rules! each_caller_saved {
    ($integer:literal, $float:literal) => {
        concat!(
            ".irp n, 1, 5, 6, 7, 11, 12, 13, 14, 15, 16, 17, 28, 29, 30, 31\n",
            $integer,
            " x\\n, 8 * \\n(sp)
            .endr
            .option push
            .option arch, +d
            .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 10, 11, 12, 13, 14, 15, 16, 17, 28, 29, 30, 31\n",
            $float,
            " f\\n, 256 + 8 * \\n(sp)
            .endr
            .option pop"
        )
    };
}

/// The same with no fast path. It calls ordinary code, so it first saves everything that such code
/// may change.
#[unsafe(naked)]
pub(crate) unsafe extern "C" fn resolve_slowly() {
    naked_asm!(
        ".cfi_startproc",
        ".cfi_return_column t0",
        "addi sp, sp, -512",
        ".cfi_def_cfa_offset 512",
        each_caller_saved!("sd", "fsd"),
        ".cfi_offset ra, 8 * 1 - 512",
        ".cfi_offset t0, 8 * 5 - 512",
        "ld a0, 8(a0)",
        "call {variable}",
        each_caller_saved!("ld", "fld"),
        "addi sp, sp, 512",
        ".cfi_def_cfa_offset 0",
        ".cfi_restore ra",
        ".cfi_restore t0",
        "jr t0",
        ".cfi_endproc",
        variable = sym entry::described_variable,
    )
}

/// The registers to save are the same on every processor.
pub(crate) fn prepare_slow_path() {}

#[cfg(all(feature = "linux", target_os = "linux"))]
pub(crate) mod linux {
    pub const MMAP: u32 = linux_raw_sys::general::__NR_mmap;

    /// # Safety
    /// The call is sound with these arguments.
    pub unsafe fn syscall(number: usize, arguments: [usize; 6]) -> isize {
        let [a, b, c, d, e, f] = arguments;
        let result;
        // SAFETY: this is the kernel's calling convention.
        unsafe {
            core::arch::asm!(
                "ecall",
                in("a7") number,
                inlateout("a0") a => result,
                in("a1") b, in("a2") c, in("a3") d, in("a4") e, in("a5") f,
                options(nostack),
            );
        }
        result
    }
}
