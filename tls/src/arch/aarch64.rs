//! aarch64: variant I, with the thread pointer in `tpidr_el0`.
//!
//! Each entry point starts with `bti c` (`hint 34`), since it is called through a pointer.

use crate::entry::{self, SHARED, Shared, TlsIndex};
use crate::layout::Variant;
use crate::thread::Dtv;
use core::arch::{asm, naked_asm};
use core::mem::offset_of;
use core::ptr::NonNull;

pub(crate) const VARIANT: Variant = Variant::AARCH64;

pub(crate) const MIN_THREAD_BLOCK: usize = 0;

pub(crate) const OFFSET_BIAS: usize = 0;

/// The calling thread's thread pointer.
#[inline]
pub fn thread_pointer() -> *mut u8 {
    let pointer;
    // SAFETY: any code may read this register.
    unsafe {
        asm!("mrs {}, tpidr_el0", out(reg) pointer, options(nostack, nomem, preserves_flags))
    };
    pointer
}

/// The ABI reserves two words at the thread pointer, and compiled code reads neither.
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
        "hint 34",
        "adrp x1, {shared}",
        "ldr x2, [x1, :lo12:{shared} + {first_id}]",
        "ldr x1, [x1, :lo12:{shared} + {dtv_offset}]",
        "mrs x3, tpidr_el0",
        "add x1, x1, x3",           // x1: the vector
        "ldp x3, x4, [x0]",         // x4: the variable's offset
        "sub x3, x3, x2",           // x3: the module's index
        "ldr x2, [x1, {len}]",
        "cmp x3, x2",
        "b.hs 2f",
        "ldr x1, [x1, {slots}]",
        "ldr x1, [x1, x3, lsl 3]",  // x1: the block
        "cbz x1, 2f",
        "add x0, x1, x4",
        "ret",
        "2:",
        "b {variable}",
        ".cfi_endproc",
        shared = sym SHARED,
        dtv_offset = const offset_of!(Shared, dtv_offset),
        first_id = const offset_of!(Shared, first_id),
        len = const offset_of!(Dtv, len),
        slots = const offset_of!(Dtv, slots),
        variable = sym entry::variable,
    )
}

/// `__tls_get_addr` with no fast path.
///
/// # Safety
/// A runtime is set up.
#[unsafe(naked)]
pub(crate) unsafe extern "C" fn get_addr_slowly(index: &TlsIndex) -> *mut u8 {
    naked_asm!(
        ".cfi_startproc",
        "hint 34",
        "b {variable}",
        ".cfi_endproc",
        variable = sym entry::variable,
    )
}

// A resolver gets its descriptor's address in `x0`, and returns the variable's offset from the
// thread pointer there. It may change the flags, `x30` and the parts of the vector registers that
// only SVE has, and nothing else. Rust never calls one.

/// The argument is the answer.
#[unsafe(naked)]
pub(crate) unsafe extern "C" fn resolve_static() {
    naked_asm!(".cfi_startproc", "hint 34", "ldr x0, [x0, 8]", "ret", ".cfi_endproc",)
}

/// The argument is the variable's address.
#[unsafe(naked)]
pub(crate) unsafe extern "C" fn resolve_undefined() {
    naked_asm!(
        ".cfi_startproc",
        "hint 34",
        "str x1, [sp, -16]!",
        ".cfi_adjust_cfa_offset 16",
        "ldr x0, [x0, 8]",
        "mrs x1, tpidr_el0",
        "sub x0, x0, x1",
        "ldr x1, [sp], 16",
        ".cfi_adjust_cfa_offset -16",
        "ret",
        ".cfi_endproc",
    )
}

/// The argument holds an offset and, above it, a module's index.
#[unsafe(naked)]
pub(crate) unsafe extern "C" fn resolve_dynamic() {
    naked_asm!(
        ".cfi_startproc",
        "hint 34",
        "stp x1, x2, [sp, -32]!",
        ".cfi_adjust_cfa_offset 32",
        "stp x3, x4, [sp, 16]",
        "adrp x1, {shared}",
        "ldr x1, [x1, :lo12:{shared} + {dtv_offset}]",
        "mrs x4, tpidr_el0",        // x4: the thread pointer
        "add x1, x1, x4",           // x1: the vector
        "ldr w3, [x0, 12]",         // x3: the module's index
        "ldr x2, [x1, {len}]",
        "cmp x3, x2",
        "b.hs 2f",
        "ldr x1, [x1, {slots}]",
        "ldr x1, [x1, x3, lsl 3]",  // x1: the block
        "cbz x1, 2f",
        "ldrsw x0, [x0, 8]",
        "sub x0, x0, x4",
        "add x0, x0, x1",
        "ldp x3, x4, [sp, 16]",
        "ldp x1, x2, [sp], 32",
        ".cfi_adjust_cfa_offset -32",
        "ret",
        "2:",
        ".cfi_adjust_cfa_offset 32",
        "ldp x3, x4, [sp, 16]",
        "ldp x1, x2, [sp], 32",
        ".cfi_adjust_cfa_offset -32",
        "b {slowly}",
        ".cfi_endproc",
        shared = sym SHARED,
        dtv_offset = const offset_of!(Shared, dtv_offset),
        len = const offset_of!(Dtv, len),
        slots = const offset_of!(Dtv, slots),
        slowly = sym resolve_slowly,
    )
}

/// The same with no fast path. It calls ordinary code, so it first saves everything that such code
/// may change: `x1` to `x18`, and all of `q0` to `q31`.
#[unsafe(naked)]
pub(crate) unsafe extern "C" fn resolve_slowly() {
    naked_asm!(
        ".arch_extension fp",
        ".cfi_startproc",
        "hint 34",
        "stp x29, x30, [sp, -16]!",
        ".cfi_def_cfa_offset 16",
        ".cfi_offset x29, -16",
        ".cfi_offset x30, -8",
        "mov x29, sp",
        ".cfi_def_cfa_register x29",
        "sub sp, sp, 160 + 32 * 16",
        ".irp n, 1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18",
        "str x\\n, [sp, \\n * 8]",
        ".endr",
        ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31",
        "str q\\n, [sp, 160 + \\n * 16]",
        ".endr",
        "ldr x0, [x0, 8]",
        "bl {variable}",
        ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31",
        "ldr q\\n, [sp, 160 + \\n * 16]",
        ".endr",
        ".irp n, 1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18",
        "ldr x\\n, [sp, \\n * 8]",
        ".endr",
        "mov sp, x29",
        "ldp x29, x30, [sp], 16",
        ".cfi_def_cfa sp, 0",
        ".cfi_restore x29",
        ".cfi_restore x30",
        "ret",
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
                "svc 0",
                in("x8") number,
                inlateout("x0") a => result,
                in("x1") b, in("x2") c, in("x3") d, in("x4") e, in("x5") f,
                options(nostack),
            );
        }
        result
    }
}
