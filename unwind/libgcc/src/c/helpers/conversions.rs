//! Conversions to and from 16-bit floats and `_BitInt`. Those that only one architecture has are in
//! its own module.
//!
//! The names use GCC's machine modes: `hf` is `_Float16`, `bf` is `__bf16`, `sf`, `df` and `tf` have
//! 32, 64 and 128 bits, `xf` is the x87's format, and `di` and `ti` are 64-bit and 128-bit integers.

use core::mem;

use super::bit_int::{self, Operand, truncate};
use super::float::{BRAIN, DOUBLE, HALF, Number, QUAD, SINGLE};
use super::machine::{Vector, half_version};

/// A float as C passes it. Rust lacks most of these types, so each travels as one that takes the same
/// register.
pub(super) trait Float {
    fn decode(self) -> Number;
    fn encode(number: Number) -> Self;
}

macro_rules! floats {
    ($($name:ident($carrier:ty as $bits:ty) is $format:ident;)*) => {$(
        #[derive(Clone, Copy)]
        #[repr(transparent)]
        pub(super) struct $name(pub(super) $carrier);

        #[allow(unnecessary_transmutes, reason = "a vector has no `to_bits`")]
        impl Float for $name {
            #[inline(always)]
            fn decode(self) -> Number {
                // SAFETY: both types are plain bits.
                $format.decode(unsafe { mem::transmute::<$carrier, $bits>(self.0) }.into())
            }

            #[inline(always)]
            fn encode(number: Number) -> Self {
                // SAFETY: as above.
                Self(unsafe { mem::transmute::<$bits, $carrier>($format.encode(number) as $bits) })
            }
        }
    )*};
}

floats! {
    Half(f32 as u32) is HALF;
    Brain(f32 as u32) is BRAIN;
    Single(f32 as u32) is SINGLE;
    Double(f64 as u64) is DOUBLE;
    Quad(Vector as u128) is QUAD;
}

#[inline(always)]
pub(super) fn convert<To: Float>(from: impl Float) -> To {
    To::encode(from.decode())
}

#[inline(always)]
pub(super) fn from_signed<To: Float>(integer: i128) -> To {
    To::encode(Number::new(integer < 0, integer.unsigned_abs(), 0))
}

#[inline(always)]
pub(super) fn from_unsigned<To: Float>(integer: u128) -> To {
    To::encode(Number::new(false, integer, 0))
}

/// # Safety
///
/// As for [`Operand::new`].
pub(super) unsafe fn from_limbs<To: Float>(limbs: *const u64, precision: i32) -> To {
    // SAFETY: the caller's promise is the same.
    To::encode(unsafe { Operand::new(limbs, precision) }.to_number())
}

/// # Safety
///
/// As for [`bit_int::result`].
#[inline(never)]
pub(super) unsafe fn to_limbs(limbs: *mut u64, precision: i32, number: Number) {
    // SAFETY: the caller's promise is the same.
    truncate(number, unsafe { bit_int::result(limbs, precision) }, precision);
}

fn to_integer(half: Half, precision: i32) -> u128 {
    let mut limbs = [0; 2];
    truncate(half.decode(), &mut limbs, precision);
    u128::from(limbs[1]) << 64 | u128::from(limbs[0])
}

helpers! {
    half_version!();
    fn __extendhftf2(x: Half) -> Quad { convert(x) }
    fn __trunctfhf2(x: Quad) -> Half { convert(x) }
    fn __fixhfti(x: Half) -> u128 { to_integer(x, -128) }
    fn __fixunshfti(x: Half) -> u128 { to_integer(x, 128) }
    fn __floattihf(x: i128) -> Half { from_signed(x) }
    fn __floatuntihf(x: u128) -> Half { from_unsigned(x) }
}

helpers! {
    "GCC_13.0.0";
    fn __extendbfsf2(x: Brain) -> Single { convert(x) }
    fn __trunchfbf2(x: Half) -> Brain { convert(x) }
    fn __truncsfbf2(x: Single) -> Brain { convert(x) }
    fn __truncdfbf2(x: Double) -> Brain { convert(x) }
    fn __trunctfbf2(x: Quad) -> Brain { convert(x) }
    fn __floattibf(x: i128) -> Brain { from_signed(x) }
    fn __floatuntibf(x: u128) -> Brain { from_unsigned(x) }
}

helpers! {
    "GCC_14.0.0";
    fn __fixsfbitint(limbs: *mut u64, precision: i32, x: Single) {
        to_limbs(limbs, precision, x.decode())
    }
    fn __fixdfbitint(limbs: *mut u64, precision: i32, x: Double) {
        to_limbs(limbs, precision, x.decode())
    }
    fn __fixtfbitint(limbs: *mut u64, precision: i32, x: Quad) {
        to_limbs(limbs, precision, x.decode())
    }
    fn __floatbitinthf(limbs: *const u64, precision: i32) -> Half { from_limbs(limbs, precision) }
    fn __floatbitintbf(limbs: *const u64, precision: i32) -> Brain { from_limbs(limbs, precision) }
    fn __floatbitintsf(limbs: *const u64, precision: i32) -> Single { from_limbs(limbs, precision) }
    fn __floatbitintdf(limbs: *const u64, precision: i32) -> Double { from_limbs(limbs, precision) }
    fn __floatbitinttf(limbs: *const u64, precision: i32) -> Quad { from_limbs(limbs, precision) }
}
