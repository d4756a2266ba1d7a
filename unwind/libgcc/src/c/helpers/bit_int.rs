//! C's `_BitInt(N)`: integers of up to 65,535 bits, as 64-bit limbs with the lowest first.
//!
//! A function is told each one's *precision*: its number of bits, negated if it is signed. The rest of
//! an operand's last limb may hold anything.

use core::slice;

use super::float::{Number, Size, raise_inexact, raise_invalid};
use super::machine;

const MAX_LIMBS: usize = 1024;

fn limbs_for(precision: i32) -> usize {
    precision.unsigned_abs().div_ceil(64) as usize
}

/// An operand, seen as a sign and a magnitude.
pub(super) struct Operand<'a> {
    lower: &'a [u64],
    /// The last limb, with the sign spread over its unused bits.
    last: u64,
    is_negative: bool,
    /// The first limb that is not zero. Negating a number carries only as far as that.
    lowest: usize,
    /// How many limbs the magnitude needs.
    len: usize,
}

impl<'a> Operand<'a> {
    /// # Safety
    ///
    /// A number of that precision, which is not zero, is at `limbs` for `'a`.
    pub(super) unsafe fn new(limbs: *const u64, precision: i32) -> Self {
        let (count, unused) = (limbs_for(precision), precision.unsigned_abs().wrapping_neg() % 64);
        // SAFETY: the caller vouches for the limbs.
        let (lower, last) =
            unsafe { (slice::from_raw_parts(limbs, count - 1), *limbs.add(count - 1) << unused) };
        let is_negative = precision < 0 && (last as i64) < 0;
        let last = if is_negative { (last as i64 >> unused) as u64 } else { last >> unused };
        let lowest = lower.iter().position(|&limb| limb != 0).unwrap_or(lower.len());
        let mut operand = Self { lower, last, is_negative, lowest, len: count };
        operand.len = (0..count).rfind(|&index| operand.limb(index) != 0).map_or(0, |top| top + 1);
        operand
    }

    /// A limb of the magnitude.
    #[inline(always)]
    fn limb(&self, index: usize) -> u64 {
        let limb = self.lower.get(index).copied().unwrap_or(self.last);
        match index < self.len {
            false => 0,
            true if self.is_negative => (!limb).wrapping_add((index <= self.lowest).into()),
            true => limb,
        }
    }

    /// A limb of the magnitude after it has been moved left by fewer than 64 bits.
    fn shifted_limb(&self, index: usize, shift: u32) -> u64 {
        self.limb(index) << shift | self.limb(index.wrapping_sub(1)).unbounded_shr(64 - shift)
    }

    /// Its top 128 bits. The last is also set if any below it is, which is all that rounding needs.
    pub(super) fn to_number(&self) -> Number {
        let top = self.len.max(2) - 1;
        let shift = if self.len > 2 { self.limb(top).leading_zeros() } else { 0 };
        let limb = |index| u128::from(self.shifted_limb(index, shift));
        let is_cut = top > 1 && (limb(top - 2) != 0 || self.lowest < top - 2);
        let scale = 64 * (top as i32 - 1) - shift as i32;
        Number::new(self.is_negative, limb(top) << 64 | limb(top - 1) | u128::from(is_cut), scale)
    }
}

/// The place for a result, cleared. A result that is not wanted has a null pointer.
///
/// # Safety
///
/// `limbs` is null, or has room for that precision and is used by nothing else for `'a`.
pub(super) unsafe fn result<'a>(limbs: *mut u64, precision: i32) -> &'a mut [u64] {
    if limbs.is_null() {
        return &mut [];
    }
    // SAFETY: the caller's promise is the same.
    unsafe {
        limbs.write_bytes(0, limbs_for(precision));
        slice::from_raw_parts_mut(limbs, limbs_for(precision))
    }
}

fn negate_if(is_negative: bool, limbs: &mut [u64]) {
    if is_negative {
        let mut carry = true;
        limbs.iter_mut().for_each(|limb| (*limb, carry) = (!*limb).overflowing_add(carry.into()));
    }
}

/// Rounds toward zero into `limbs`, which are zero. What does not fit raises "invalid", and gives the
/// nearest value that does.
#[inline(always)]
pub(super) fn truncate(Number { is_negative, size }: Number, limbs: &mut [u64], precision: i32) {
    let is_signed = precision < 0;
    let bits = precision.abs() - i32::from(is_signed);
    let fits = |digits: u128, exponent: i32| match is_negative {
        false => exponent < bits,
        true if !is_signed => exponent < 0,
        // The lowest value has one bit more than the others.
        true => {
            exponent < bits
                || exponent == bits && (digits << 1).unbounded_shr(128 - bits.min(128) as u32) == 0
        }
    };
    match size {
        Size::Zero => {}
        Size::Finite { digits, exponent } if fits(digits, exponent) => {
            for (limb, start) in limbs.iter_mut().zip((0..).step_by(64)) {
                *limb = match start + 127 - exponent {
                    right @ 0.. => digits.unbounded_shr(right as u32),
                    left => digits.unbounded_shl(left.unsigned_abs()),
                } as u64;
            }
            negate_if(is_negative, limbs);
            if digits.unbounded_shl((exponent + 1).max(0) as u32) != 0 {
                raise_inexact();
            }
        }
        _ => {
            raise_invalid();
            for (limb, start) in limbs.iter_mut().zip((0..).step_by(64)) {
                let highest = !u64::MAX.unbounded_shl((bits - start).max(0) as u32);
                *limb = if !is_negative {
                    highest
                } else if is_signed {
                    !highest
                } else {
                    0
                };
            }
        }
    }
}

fn multiply(product: &mut [u64], left: &Operand<'_>, right: &Operand<'_>) {
    for start in left.lowest..left.len.min(product.len()) {
        let (factor, mut carry) = (left.limb(start), 0);
        for (limb, index) in product[start..].iter_mut().zip(0..=right.len) {
            (*limb, carry) = factor.carrying_mul_add(right.limb(index), *limb, carry);
        }
    }
    negate_if(left.is_negative != right.is_negative, product);
}

/// Long division (Knuth, "Seminumerical Algorithms", 4.3.1, algorithm D). Both operands have fewer
/// than `ROOM` limbs, and the divisor is not zero.
#[inline(never)]
fn divide<const ROOM: usize>(
    [quotient, remainder]: [&mut [u64]; 2],
    dividend: &Operand<'_>,
    divisor: &Operand<'_>,
) {
    // Both are moved left until the divisor's top bit is set. A guess at a limb of the quotient, from
    // the top limbs alone, is then at most two too large.
    let (len, [rest, by]) = (divisor.len, &mut [[0; ROOM]; 2]);
    let shift = divisor.limb(len - 1).leading_zeros();
    let (rest, by) = (&mut rest[..=dividend.len.max(len)], &mut by[..=len]);
    (0..).zip(&mut *rest).for_each(|(index, limb)| *limb = dividend.shifted_limb(index, shift));
    (0..).zip(&mut *by).for_each(|(index, limb)| *limb = divisor.shifted_limb(index, shift));

    for place in (0..rest.len() - len).rev() {
        let window = &mut rest[place..=place + len];
        let top = u128::from(window[len]) << 64 | u128::from(window[len - 1]);
        let mut guess = u64::try_from(top / u128::from(by[len - 1])).unwrap_or(u64::MAX);
        let (mut carry, mut is_short) = (0, false);
        for (limb, &factor) in window.iter_mut().zip(&*by) {
            let product;
            (product, carry) = guess.carrying_mul(factor, carry);
            (*limb, is_short) = limb.borrowing_sub(product, is_short);
        }
        while is_short {
            let mut carry = false;
            for (limb, &addend) in window.iter_mut().zip(&*by) {
                (*limb, carry) = limb.carrying_add(addend, carry);
            }
            (guess, is_short) = (guess - 1, !carry);
        }
        if let Some(limb) = quotient.get_mut(place) {
            *limb = guess;
        }
    }
    for (limb, pair) in remainder.iter_mut().zip(rest[..=len].windows(2)) {
        *limb = pair[0] >> shift | pair[1].unbounded_shl(64 - shift);
    }
    negate_if(dividend.is_negative != divisor.is_negative, quotient);
    negate_if(dividend.is_negative, remainder);
}

helpers! {
    "GCC_14.0.0";
    fn __mulbitint3(product: *mut u64, p: i32, left: *const u64, l: i32, right: *const u64, r: i32) {
        multiply(result(product, p), &Operand::new(left, l), &Operand::new(right, r));
    }
    fn __divmodbitint4(
        quotient: *mut u64, q: i32, remainder: *mut u64, r: i32,
        dividend: *const u64, u: i32, divisor: *const u64, v: i32
    ) {
        let (dividend, divisor) = (Operand::new(dividend, u), Operand::new(divisor, v));
        let results = [result(quotient, q), result(remainder, r)];
        // The sizes keep small numbers from taking much stack.
        match dividend.len.max(divisor.len) {
            _ if divisor.len == 0 => machine::divide_by_zero(),
            ..=8 => divide::<9>(results, &dividend, &divisor),
            9..=64 => divide::<65>(results, &dividend, &divisor),
            65..=MAX_LIMBS => divide::<{ MAX_LIMBS + 1 }>(results, &dividend, &divisor),
            _ => panic!("cannot divide integers of more than 65,536 bits"),
        }
    }
}
