//! aarch64: the registers of a `unw_context_t`, in LLVM's order, since some programs fill one in.

use core::arch::naked_asm;
use core::ffi::c_int;

/// `x0` to `x30`, `sp`, `pc`, whether the return address is signed, and `d0` to `d31`.
pub(super) type Registers = [u64; 66];
pub(super) const CURSOR_SIZE: usize = 78 * 8;
pub(super) const SP: usize = 31;
pub(super) const IP: usize = 32;
const SIGN_STATE: usize = 33;
const FIRST_FLOAT: usize = 34;
/// The `format` that says "see the FDE".
pub(super) const DWARF_FORMAT: u32 = 0x0300_0000;

/// By number, from -2 up.
pub(super) const NAMES: &str = "\
    sp\0pc\0x0\0x1\0x2\0x3\0x4\0x5\0x6\0x7\0x8\0x9\0x10\0x11\0x12\0x13\0x14\0x15\0x16\0x17\0\
    x18\0x19\0x20\0x21\0x22\0x23\0x24\0x25\0x26\0x27\0x28\0fp\0lr\0sp\0pc\0\0\0\0\0\0\0\0\0\0\
    \0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0d0\0d1\0d2\0d3\0d4\0d5\0d6\0d7\0d8\0d9\0d10\0\
    d11\0d12\0d13\0d14\0d15\0d16\0d17\0d18\0d19\0d20\0d21\0d22\0d23\0d24\0d25\0d26\0d27\0d28\0\
    d29\0d30\0d31\0";

pub(super) fn integer_slot(number: c_int) -> Option<usize> {
    match number {
        0..=32 => Some(number as usize),
        34 => Some(SIGN_STATE),
        _ => None,
    }
}

pub(super) fn float_slot(number: c_int) -> Option<usize> {
    (64..96).contains(&number).then(|| number as usize - 64 + FIRST_FLOAT)
}

/// The number and slot of each register that tables can restore.
pub(super) fn unwound() -> impl Iterator<Item = (c_int, usize)> {
    (0..32).zip(0..).chain((64..96).zip(FIRST_FLOAT..))
}

/// Notes that the registers are now those of the caller.
pub(super) fn count_frame(_registers: &mut Registers) {}

#[unsafe(naked)]
#[unsafe(no_mangle)]
unsafe extern "C" fn unw_getcontext(registers: *mut Registers) -> c_int {
    naked_asm!(
        ".cfi_startproc
         bti c
         .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30
         str x\\n, [x0, 8 * \\n]
         str d\\n, [x0, 8 * (34 + \\n)]
         .endr
         str d31, [x0, 8 * 65]
         mov x1, sp
         stp x1, x30, [x0, 8 * 31]
         str xzr, [x0, 8 * 33]
         mov w0, 0
         ret
         .cfi_endproc",
    )
}

/// As with any call, `x16` and `x17` are lost. `x30` is the address to continue at.
///
/// # Safety
///
/// The registers are those of a frame that is on a stack, and its code expects them.
#[unsafe(naked)]
pub(super) unsafe extern "C" fn resume(registers: &Registers) -> ! {
    naked_asm!(
        ".cfi_startproc
         .cfi_undefined x30
         bti c
         mov x17, x0
         .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29
         ldr x\\n, [x17, 8 * \\n]
         ldr d\\n, [x17, 8 * (34 + \\n)]
         .endr
         ldp d16, d17, [x17, 8 * 50]
         ldr d30, [x17, 8 * 64]
         ldr d31, [x17, 8 * 65]
         ldp x16, x30, [x17, 8 * 31]
         mov sp, x16
         ret
         .cfi_endproc",
    )
}
