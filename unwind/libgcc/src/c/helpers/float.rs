//! IEEE 754 numbers of any format, taken apart and put together in software. As in hardware, that
//! obeys the thread's rounding mode and raises its exceptions.

use super::machine::{self, raise_by_dividing};

/// A binary format, by the widths of its exponent and of the fraction that is stored.
#[derive(Clone, Copy)]
pub(super) struct Format(pub(super) u32, pub(super) u32);

pub(super) const HALF: Format = Format(5, 10);
/// `__bf16`.
pub(super) const BRAIN: Format = Format(8, 7);
pub(super) const SINGLE: Format = Format(8, 23);
pub(super) const DOUBLE: Format = Format(11, 52);
pub(super) const QUAD: Format = Format(15, 112);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Rounding {
    ToNearest,
    Up,
    Down,
    TowardZero,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Number {
    pub(super) is_negative: bool,
    pub(super) size: Size,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Size {
    Zero,
    /// The top bit of `digits` is set, and stands for two to the power of `exponent`.
    Finite {
        digits: u128,
        exponent: i32,
    },
    Infinite,
    /// Its fraction, in the top bits.
    Nan(u128),
}

const TOP: u128 = 1 << 127;

pub(super) fn raise_invalid() {
    raise_by_dividing(0.0, 0.0);
}

pub(super) fn raise_inexact() {
    raise_by_dividing(1.0, 3.0);
}

impl Number {
    /// `magnitude` times two to the power of `scale`.
    #[inline(always)]
    pub(super) fn new(is_negative: bool, magnitude: u128, scale: i32) -> Self {
        let size = magnitude.checked_ilog2().map_or(Size::Zero, |top| Size::Finite {
            digits: magnitude << (127 - top),
            exponent: scale + top as i32,
        });
        Self { is_negative, size }
    }
}

impl Format {
    const fn bias(self) -> i32 {
        (1 << (self.0 - 1)) - 1
    }

    const fn infinity(self) -> u128 {
        ((1 << self.0) - 1) << self.1
    }

    /// Bits above the sign are ignored. A signalling NaN raises "invalid".
    #[inline(always)]
    pub(super) fn decode(self, bits: u128) -> Number {
        let Self(exponent_bits, fraction_bits) = self;
        let is_negative = bits >> (exponent_bits + fraction_bits) & 1 != 0;
        let fraction = bits & ((1 << fraction_bits) - 1);
        let biased = ((bits & self.infinity()) >> fraction_bits) as i32;
        if bits & self.infinity() != self.infinity() {
            let magnitude = fraction | u128::from(biased != 0) << fraction_bits;
            let scale = biased.max(1) - self.bias() - fraction_bits as i32;
            return Number::new(is_negative, magnitude, scale);
        }
        let payload = fraction << (128 - fraction_bits);
        if (1..TOP).contains(&payload) {
            raise_invalid();
        }
        Number { is_negative, size: if payload == 0 { Size::Infinite } else { Size::Nan(payload) } }
    }

    #[inline(always)]
    pub(super) fn encode(self, Number { is_negative, size }: Number) -> u128 {
        let magnitude = match size {
            Size::Zero => 0,
            Size::Infinite => self.infinity(),
            Size::Nan(payload) => self.infinity() | (payload | TOP) >> (128 - self.1),
            Size::Finite { digits, exponent } => self.round(is_negative, digits, exponent),
        };
        u128::from(is_negative) << (self.0 + self.1) | magnitude
    }

    #[inline(always)]
    fn round(self, is_negative: bool, digits: u128, exponent: i32) -> u128 {
        let (rounding, lowest) = (machine::rounding(), 1 - self.bias());
        let outwards = if is_negative { Rounding::Down } else { Rounding::Up };
        // Gives `digits` without its last `count` bits, and whether any of those was set.
        let shorten = |count: u32| {
            let kept = digits.unbounded_shr(count);
            let lost = if count > 128 { 1 } else { digits << (128 - count) };
            let goes_up = match rounding {
                Rounding::ToNearest => lost > TOP || lost == TOP && kept & 1 != 0,
                directed => directed == outwards && lost != 0,
            };
            (kept + u128::from(goes_up), lost != 0)
        };

        let surplus = 127 - self.1;
        let (kept, is_inexact) = shorten(surplus + (lowest - exponent).max(0) as u32);
        // The leading digit, and any carry into it, is added to the exponent's field.
        let field = (exponent.clamp(lowest, self.bias() + 1) - lowest) as u128;
        let result = (field << self.1) + kept;
        if result >= self.infinity() {
            raise_by_dividing(f32::MAX, f32::MIN_POSITIVE);
            let stays_finite = rounding != Rounding::ToNearest && rounding != outwards;
            return self.infinity() - u128::from(stays_finite);
        } else if is_inexact {
            let carry = machine::IS_TINY_AFTER_ROUNDING && shorten(surplus).0 >> (self.1 + 1) != 0;
            match exponent + i32::from(carry) < lowest {
                true => raise_by_dividing(f32::MIN_POSITIVE, f32::MAX),
                false => raise_inexact(),
            }
        }
        result
    }
}
