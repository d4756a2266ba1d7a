//! Multiplying and dividing `_Complex _Float16`, with the infinities of C's Annex G.5.1.
//!
//! Each works on `a + bi` and `c + di`, as `f32`s.

use super::conversions::{Half, Single, convert};
use super::machine::{ComplexHalf, complex_half, half_version};

#[inline(never)]
fn widen(half: Half) -> f32 {
    convert::<Single>(half).0
}

#[inline(never)]
fn narrow(single: f32) -> Half {
    convert(Single(single))
}

/// The direction of a number that has an infinite part: one for such a part, and zero for any other.
fn direction(parts: [f32; 2]) -> [f32; 2] {
    parts.map(|part| f32::from(part.is_infinite()).copysign(part))
}

fn is_infinite(parts: &[f32]) -> bool {
    parts.iter().any(|part| part.is_infinite())
}

fn multiply([a, b]: [f32; 2], [c, d]: [f32; 2]) -> [f32; 2] {
    let products @ [ac, bd, ad, bc] =
        [a * c, b * d, a * d, b * c].map(|exact| widen(narrow(exact)));
    let plain = [ac - bd, ad + bc];
    if !plain.iter().all(|part| part.is_nan())
        || !is_infinite(&[a, b, c, d]) && !is_infinite(&products)
    {
        return plain;
    }
    let [[a, b], [c, d]] = [[a, b], [c, d]].map(|parts| match is_infinite(&parts) {
        true => direction(parts),
        false => parts.map(|part| if part.is_nan() { 0_f32.copysign(part) } else { part }),
    });
    [a * c - b * d, a * d + b * c].map(|part| f32::INFINITY * part)
}

fn divide([a, b]: [f32; 2], [c, d]: [f32; 2]) -> [f32; 2] {
    let numerator = |[a, b]: [f32; 2], [c, d]: [f32; 2]| [a * c + b * d, b * c - a * d];
    let plain = numerator([a, b], [c, d]).map(|part| part / (c * c + d * d));
    if !plain.iter().all(|part| part.is_nan()) {
        plain
    } else if c == 0.0 && d == 0.0 && !(a.is_nan() && b.is_nan()) {
        [a, b].map(|part| f32::INFINITY.copysign(c) * part)
    } else if is_infinite(&[a, b]) && c.is_finite() && d.is_finite() {
        numerator(direction([a, b]), [c, d]).map(|part| f32::INFINITY * part)
    } else if is_infinite(&[c, d]) && a.is_finite() && b.is_finite() {
        numerator([a, b], direction([c, d])).map(|part| 0.0 * part)
    } else {
        plain
    }
}

helpers! {
    half_version!();
    fn __mulhc3(a: Half, b: Half, c: Half, d: Half) -> ComplexHalf {
        complex_half(multiply([a, b].map(widen), [c, d].map(widen)).map(narrow))
    }
    fn __divhc3(a: Half, b: Half, c: Half, d: Half) -> ComplexHalf {
        complex_half(divide([a, b].map(widen), [c, d].map(widen)).map(narrow))
    }
}
