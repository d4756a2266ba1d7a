//! What the helpers need of x86-64, and those that only it has.

use core::arch::asm;

use super::conversions::{Brain, Double, Float, Half, Single, convert, from_limbs, to_limbs};
use super::float::{Format, Number, Rounding, Size};

pub(super) type Vector = core::arch::x86_64::__m128i;

/// The symbol version of the `_Float16` functions.
macro_rules! half_version {
    () => {
        "GCC_12.0.0"
    };
}
pub(super) use half_version;

/// Whether a result that rounds up to the smallest normal number escapes "underflow".
pub(super) const IS_TINY_AFTER_ROUNDING: bool = true;

pub(super) const PAGE: usize = 4096;

/// Jumps to the word one [`PAGE`] further on, with the next word as the static chain.
pub(super) const TRAMPOLINE: &[u8] = &[
    0xf3, 0x0f, 0x1e, 0xfa, // endbr64
    0x4c, 0x8b, 0x15, 0xfd, 0x0f, 0, 0, // mov r10, [start + PAGE + 8]
    0xff, 0x25, 0xef, 0x0f, 0, 0, // jmp [start + PAGE]
];

/// Both parts share one register.
pub(super) type ComplexHalf = f32;

pub(super) fn complex_half([real, imaginary]: [Half; 2]) -> ComplexHalf {
    f32::from_bits(real.0.to_bits() | imaginary.0.to_bits() << 16)
}

#[inline(always)]
pub(super) fn rounding() -> Rounding {
    let mut control = 0_u32;
    // SAFETY: it only writes that word.
    unsafe { asm!("stmxcsr [{}]", in(reg) &raw mut control, options(nostack, preserves_flags)) };
    [Rounding::ToNearest, Rounding::Down, Rounding::Up, Rounding::TowardZero]
        [control as usize >> 13 & 3]
}

/// Raises the floating-point exceptions of this division.
#[inline(always)]
pub(super) fn raise_by_dividing(dividend: f32, divisor: f32) {
    // SAFETY: it only sets status flags, or traps where the program has asked for that.
    unsafe {
        asm!("divss {}, {}", inout(xmm_reg) dividend => _, in(xmm_reg) divisor, options(nomem, nostack))
    };
}

/// Does what an integer division by zero does.
pub(super) fn divide_by_zero() {
    // SAFETY: it only raises `SIGFPE`.
    unsafe { asm!("div eax", inout("eax") 0 => _, inout("edx") 0 => _, options(nomem, nostack)) };
}

pub(super) fn trap() -> ! {
    // SAFETY: it only ends the process.
    unsafe { asm!("ud2", options(noreturn)) }
}

/// The ten bytes of an x87 `long double`. Unlike the other formats, it stores its leading digit.
#[repr(transparent)]
struct Extended(u128);

const EXTENDED: Format = Format(15, 63);
const FRACTION: u128 = (1 << 63) - 1;

impl Float for Extended {
    fn decode(self) -> Number {
        EXTENDED.decode(self.0 >> 64 << 63 | self.0 & FRACTION)
    }

    fn encode(number: Number) -> Self {
        let bits = EXTENDED.encode(number);
        let is_normal = bits >> 63 & 0x7fff != 0;
        Self(bits >> 63 << 64 | u128::from(is_normal) << 63 | bits & FRACTION)
    }
}

/// Zero if they are equal.
fn differ(left: Half, right: Half) -> isize {
    let (left, right) = (left.decode(), right.decode());
    let are_equal = match left.size {
        Size::Nan(_) => false,
        Size::Zero => right.size == Size::Zero,
        _ => left == right,
    };
    (!are_equal).into()
}

helpers! {
    "GCC_12.0.0";
    fn __eqhf2(left: Half, right: Half) -> isize { differ(left, right) }
    fn __nehf2(left: Half, right: Half) -> isize { differ(left, right) }
    fn __extendhfsf2(x: Half) -> Single { convert(x) }
    fn __extendhfdf2(x: Half) -> Double { convert(x) }
    fn __truncsfhf2(x: Single) -> Half { convert(x) }
    fn __truncdfhf2(x: Double) -> Half { convert(x) }
}

// GCC 12 added these two, under an old version.
helpers! {
    "GCC_3.0";
    fn __extendsfdf2(x: Single) -> Double { convert(x) }
    fn __truncdfsf2(x: Double) -> Single { convert(x) }
}

// C passes a `long double` on the stack and returns it in an x87 register, and Rust can do neither.
// So assembly moves it to and from the integer registers of these three.
extern "C" fn convert_in_registers<From: Float, To: Float>(x: From) -> To {
    convert(x)
}

unsafe extern "C" fn extended_to_limbs(limbs: *mut u64, precision: i32, x: Extended) {
    // SAFETY: the C caller vouches for the limbs.
    unsafe { to_limbs(limbs, precision, x.decode()) }
}

unsafe extern "C" fn extended_from_limbs(limbs: *const u64, precision: i32) -> Extended {
    // SAFETY: as above.
    unsafe { from_limbs(limbs, precision) }
}

macro_rules! takes_extended {
    ($low:literal, $high:literal) => {
        concat!("endbr64\n mov ", $low, ", [rsp + 8]\n mov ", $high, ", [rsp + 16]\n jmp {}")
    };
}

macro_rules! returns_extended {
    () => {
        "endbr64
         sub rsp, 24
         .cfi_adjust_cfa_offset 24
         call {}
         mov [rsp], rax
         mov [rsp + 8], rdx
         fld tbyte ptr [rsp]
         add rsp, 24
         .cfi_adjust_cfa_offset -24
         ret"
    };
}

naked_helpers! {
    "GCC_12.0.0";
    fn __extendhfxf2 { returns_extended!(), sym convert_in_registers::<Half, Extended> }
    fn __truncxfhf2 { takes_extended!("rdi", "rsi"), sym convert_in_registers::<Extended, Half> }
}

naked_helpers! {
    "GCC_13.0.0";
    fn __truncxfbf2 { takes_extended!("rdi", "rsi"), sym convert_in_registers::<Extended, Brain> }
}

naked_helpers! {
    "GCC_14.0.0";
    fn __fixxfbitint { takes_extended!("rdx", "rcx"), sym extended_to_limbs }
    fn __floatbitintxf { returns_extended!(), sym extended_from_limbs }

    // Stack scrubbing. `rdi` points to a watermark: the lowest address that the calls since
    // `__strub_enter` have used. `__strub_leave` clears all from there up to its own return address.
    fn __strub_enter {
        "endbr64
         lea rax, [rsp - 8]
         mov [rdi], rax
         ret"
    }
    fn __strub_update {
        "endbr64
         lea rax, [rsp - 8]
         cmp rax, [rdi]
         jae 2f
         mov [rdi], rax
      2: ret"
    }
    fn __strub_leave {
        "endbr64
         mov rdi, [rdi]
         mov rax, rsp
         jmp 3f
      2: sub rax, 8
         mov qword ptr [rax], 0
      3: cmp rdi, rax
         jb 2b
         ret"
    }
}
