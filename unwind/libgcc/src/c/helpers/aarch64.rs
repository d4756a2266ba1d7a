//! What the helpers need of aarch64, and those that only it has.

use core::arch::{asm, naked_asm};
use core::sync::atomic::{AtomicU8, Ordering::Relaxed};

use super::conversions::{Brain, Half, from_signed, from_unsigned};
use super::float::Rounding;

pub(super) type Vector = core::arch::aarch64::uint8x16_t;

/// The symbol version of the `_Float16` functions.
macro_rules! half_version {
    () => {
        "GCC_11.0"
    };
}
pub(super) use half_version;

/// Whether a result that rounds up to the smallest normal number escapes "underflow".
pub(super) const IS_TINY_AFTER_ROUNDING: bool = false;

/// The largest that a kernel may use.
pub(super) const PAGE: usize = 64 << 10;

/// Jumps to the word one [`PAGE`] further on, with the next word as the static chain.
pub(super) const TRAMPOLINE: &[u8] = &[
    0x5f, 0x24, 0x03, 0xd5, // bti c
    0xf1, 0xff, 0x07, 0x58, // ldr x17, start + PAGE
    0x12, 0x00, 0x08, 0x58, // ldr x18, start + PAGE + 8
    0x20, 0x02, 0x1f, 0xd6, // br x17
];

/// Each part has a register.
#[repr(C)]
pub(super) struct ComplexHalf(Half, Half);

pub(super) fn complex_half([real, imaginary]: [Half; 2]) -> ComplexHalf {
    ComplexHalf(real, imaginary)
}

#[inline(always)]
pub(super) fn rounding() -> Rounding {
    let control: usize;
    // SAFETY: it only reads a register.
    unsafe { asm!("mrs {}, fpcr", out(reg) control, options(nomem, nostack, preserves_flags)) };
    [Rounding::ToNearest, Rounding::Up, Rounding::Down, Rounding::TowardZero][control >> 22 & 3]
}

/// Raises the floating-point exceptions of this division.
#[inline(always)]
pub(super) fn raise_by_dividing(dividend: f32, divisor: f32) {
    // SAFETY: it only sets status flags, or traps where the program has asked for that.
    unsafe {
        asm!("fdiv s0, s0, s1", inout("v0") dividend => _, in("v1") divisor, options(nomem, nostack))
    };
}

/// Does what an integer division by zero does, which is to give zero.
pub(super) fn divide_by_zero() {}

pub(super) fn trap() -> ! {
    // SAFETY: it only ends the process.
    unsafe { asm!("brk 1000", options(noreturn)) }
}

helpers! {
    "GCC_13.0.0";
    fn __floatdibf(x: i64) -> Brain { from_signed(x.into()) }
    fn __floatundibf(x: u64) -> Brain { from_unsigned(x.into()) }
}

naked_helpers! {
    "GCC_14.0.0";
    // Stack scrubbing. `x0` points to a watermark: the lowest address that the calls since
    // `__strub_enter` have used. `__strub_leave` clears all from there up to the stack pointer.
    fn __strub_enter {
        "bti c
         sub x1, sp, 16
         str x1, [x0]
         ret"
    }
    fn __strub_update {
        "bti c
         sub x1, sp, 16
         ldr x2, [x0]
         cmp x1, x2
         csel x1, x1, x2, lo
         str x1, [x0]
         ret"
    }
    fn __strub_leave {
        "bti c
         ldr x0, [x0]
         mov x1, sp
         b 3f
      2: str xzr, [x1, -8]!
      3: cmp x0, x1
         b.lo 2b
         ret"
    }
}

// The rest is the "SME support routines" of the AAPCS64. They may change only their results and `x14`
// to `x17`, so they cannot ask the C library what the processor has.

/// Bit 0 says that the processor has SME, and bit 1 that it has SVE.
static FEATURES: AtomicU8 = AtomicU8::new(0);

#[used]
#[unsafe(link_section = ".init_array")]
static AT_START: extern "C" fn() = {
    extern "C" fn find_features() {
        // SAFETY: `getauxval` only reads.
        let [first, second] =
            [libc::AT_HWCAP, libc::AT_HWCAP2].map(|it| unsafe { libc::getauxval(it) });
        FEATURES.store((second >> 23 & 1 | (first >> 22 & 1) << 1) as u8, Relaxed);
    }
    find_features
};

/// The start of a routine. It tells the linker that the function keeps more registers than most, which
/// lazy binding must respect, and leaves [`FEATURES`] in `w17`.
macro_rules! routine {
    ($symbol:literal, $body:literal) => {
        concat!(
            ".variant_pcs \"",
            $symbol,
            "\"
             .arch_extension sve
             .arch_extension sme
             bti c
             adrp x17, {features}
             ldrb w17, [x17, :lo12:{features}]\n",
            $body,
            "\n.arch_extension nosme\n.arch_extension nosve"
        )
    };
}

naked_helpers! {
    "GCC_14.0";
    fn __arm_sme_state {
        routine!("GCC_14.0.__arm_sme_state",
            "mov x0, 0
             mov x1, 0
             tbz w17, 0, 2f
             mrs x1, tpidr2_el0
             mrs x0, svcr
             and x0, x0, 3
             orr x0, x0, 3 << 62
          2: ret"),
        features = sym FEATURES
    }
    fn __arm_tpidr2_save {
        routine!("GCC_14.0.__arm_tpidr2_save",
            "tbz w17, 0, 2f
             mrs x14, tpidr2_el0
             mov w17, 1
             cbz x14, 2f
             b {copy}
          2: ret"),
        features = sym FEATURES, copy = sym copy_slices
    }
    fn __arm_tpidr2_restore {
        routine!("GCC_14.0.__arm_tpidr2_restore",
            "mrs x14, tpidr2_el0
             cbnz x14, 2f
             mov x14, x0
             mov w17, 0
             b {copy}
          2: smstop
             b {abort}"),
        features = sym FEATURES, copy = sym copy_slices, abort = sym libc::abort
    }
    fn __arm_za_disable {
        routine!("GCC_14.0.__arm_za_disable",
            "tbz w17, 0, 2f
             mrs x14, tpidr2_el0
             cbz x14, 2f
             str x30, [sp, -16]!
             .cfi_def_cfa_offset 16
             .cfi_offset x30, -16
             mov w17, 1
             bl {copy}
             ldr x30, [sp], 16
             .cfi_restore x30
             .cfi_def_cfa_offset 0
             msr tpidr2_el0, xzr
             smstop za
          2: ret"),
        features = sym FEATURES, copy = sym copy_slices
    }
}

naked_helpers! {
    "GCC_16.0";
    // The vector length in words, or zero if there are no scalable vectors in the present mode.
    fn __arm_get_current_vg {
        routine!("GCC_16.0.__arm_get_current_vg",
            "mov x0, 0
             tbnz w17, 1, 2f
             tbz w17, 0, 3f
             mrs x17, svcr
             tbz w17, 0, 3f
          2: cntd x0
          3: ret"),
        features = sym FEATURES
    }
}

/// Saves the ZA array if `w17` is 1, and restores it if that is 0. `x14` points to a TPIDR2 block: the
/// address of a buffer, a 16-bit count of slices, and six bytes that must be zero.
#[unsafe(naked)]
unsafe extern "C" fn copy_slices() {
    naked_asm!(
        ".cfi_startproc
         .arch_extension sme
         ldp x16, x14, [x14]
         cmp x14, 16, lsl 12
         b.hs 6f
         mov w15, 0
         cbz x16, 5f
      2: cmp w15, w14
         b.hs 5f
         cbz w17, 3f
         str za[w15, 0], [x16]
         b 4f
      3: ldr za[w15, 0], [x16]
      4: addsvl x16, x16, 1
         add w15, w15, 1
         b 2b
      5: ret
      6: smstop
         b {abort}
         .arch_extension nosme
         .cfi_endproc",
        abort = sym libc::abort,
    )
}
