//! The types that a segment can hold: how each is described, written and validated.

use super::encode::Encoder;
use super::fingerprint::Fingerprint;
use super::format::word;
use super::validate::Validator;
use super::{Boxed, Error, Isize, Key, Link, List, Map, Str, Target, Tuple2, Usize};
use core::marker::PhantomData;
use core::slice;

/// A type that can be a field in a segment of schema `S`.
///
/// These are the fixed-size numbers, `bool`, `char`, arrays, [`Str`], [`List`], [`Map`], [`Link`],
/// `Option<Link>`, the other frozen forms in this module, and the structs and enums that derive it.
///
/// # Safety
/// Only this crate and its derive macro implement this. The type has no interior mutability, and
/// `validate` accepts only bytes that are a valid value of it.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be stored in a segment of `{S}`",
    note = "use fixed-size numbers, `Str`, `List`, `Map`, `Optional`, a `Link` within the schema, or derive `Freeze`"
)]
pub unsafe trait Freeze<S>: Sized + 'static {
    /// The fingerprint of the type's name and layout.
    #[doc(hidden)]
    const SHAPE: u64;

    /// Its alignment in the format, which is a multiple of the target's. i386 aligns a `u64` to 4,
    /// and its lists must still start where every other target looks for them.
    #[doc(hidden)]
    const ALIGN: usize = align_of::<Self>();

    /// Writes the value field by field over zeroes, so that no padding is ever read.
    #[doc(hidden)]
    fn encode(&self, encoder: &mut impl Encoder<S>, at: usize);

    /// Encodes `values` one after another.
    #[doc(hidden)]
    #[inline]
    fn encode_all(values: &[Self], encoder: &mut impl Encoder<S>, at: usize) {
        for (index, value) in values.iter().enumerate() {
            value.encode(encoder, at + index * size_of::<Self>());
        }
    }

    /// Validates `bytes`, which are the size of the type and were found at offset `at`.
    #[doc(hidden)]
    fn validate(validator: &mut Validator<'_>, bytes: &[u8], at: usize) -> Result<(), Error>;
}

/// The bytes of `values`, which are little-endian as this module's targets are.
///
/// # Safety
/// `T` has no padding and no interior mutability.
#[inline(always)]
pub(super) unsafe fn bytes_of<T>(values: &[T]) -> &[u8] {
    // SAFETY: by the caller's contract, all of the bytes are initialised and stay as they are.
    unsafe { slice::from_raw_parts(values.as_ptr().cast(), size_of_val(values)) }
}

macro_rules! numbers {
    ($($number:ident)*) => {$(
        // SAFETY: any bytes are a number.
        unsafe impl<S> Freeze<S> for $number {
            const SHAPE: u64 = Fingerprint::of(stringify!($number)).finish();
            const ALIGN: usize = size_of::<Self>();

            fn encode(&self, encoder: &mut impl Encoder<S>, at: usize) {
                encoder.bytes(at, &self.to_le_bytes());
            }

            fn encode_all(values: &[Self], encoder: &mut impl Encoder<S>, at: usize) {
                // SAFETY: a number is only its bytes.
                encoder.bytes(at, unsafe { bytes_of(values) });
            }

            #[inline(always)]
            fn validate(_: &mut Validator<'_>, _: &[u8], _: usize) -> Result<(), Error> {
                Ok(())
            }
        }
    )*};
}

numbers!(u8 u16 u32 u64 u128 i8 i16 i32 i64 i128 f32 f64);

macro_rules! sizes {
    ($($name:ident $size:ident $stored:ident),*) => {$(
        // SAFETY: any bytes are a number.
        unsafe impl<S> Freeze<S> for $name {
            const SHAPE: u64 = Fingerprint::of(stringify!($size)).finish();
            const ALIGN: usize = size_of::<Self>();

            fn encode(&self, encoder: &mut impl Encoder<S>, at: usize) {
                self.0.encode(encoder, at);
            }

            #[inline(always)]
            fn validate(_: &mut Validator<'_>, bytes: &[u8], at: usize) -> Result<(), Error> {
                let value = $stored::from_le_bytes(bytes.as_chunks().0[0]);
                Validator::value($size::try_from(value).is_ok(), at, stringify!($size))
            }
        }
    )*};
}

sizes!(Usize usize u64, Isize isize i64);

macro_rules! nothings {
    ($([$($generics:tt)*] $nothing:ty),*) => {$(
        // SAFETY: it has no bytes.
        unsafe impl<S, $($generics)*> Freeze<S> for $nothing {
            const SHAPE: u64 = Fingerprint::of("unit").finish();

            fn encode(&self, _: &mut impl Encoder<S>, _: usize) {}

            #[inline(always)]
            fn validate(_: &mut Validator<'_>, _: &[u8], _: usize) -> Result<(), Error> {
                Ok(())
            }
        }
    )*};
}

nothings!([] (), [T: ?Sized + 'static] PhantomData<T>);

// SAFETY: only 0 and 1 pass.
unsafe impl<S> Freeze<S> for bool {
    const SHAPE: u64 = Fingerprint::of("bool").finish();

    fn encode(&self, encoder: &mut impl Encoder<S>, at: usize) {
        encoder.bytes(at, &[u8::from(*self)]);
    }

    #[inline(always)]
    fn validate(_: &mut Validator<'_>, bytes: &[u8], at: usize) -> Result<(), Error> {
        Validator::value(bytes[0] <= 1, at, "bool")
    }
}

// SAFETY: only Unicode scalar values pass.
unsafe impl<S> Freeze<S> for char {
    const SHAPE: u64 = Fingerprint::of("char").finish();

    fn encode(&self, encoder: &mut impl Encoder<S>, at: usize) {
        encoder.bytes(at, &u32::from(*self).to_le_bytes());
    }

    #[inline(always)]
    fn validate(_: &mut Validator<'_>, bytes: &[u8], at: usize) -> Result<(), Error> {
        Validator::value(char::from_u32(word(bytes, 0)).is_some(), at, "char")
    }
}

// SAFETY: every element is validated.
unsafe impl<S, T: Freeze<S>, const N: usize> Freeze<S> for [T; N] {
    const SHAPE: u64 = Fingerprint::of("array").number(T::SHAPE).number(N as u64).finish();
    const ALIGN: usize = T::ALIGN;

    fn encode(&self, encoder: &mut impl Encoder<S>, at: usize) {
        T::encode_all(self, encoder, at);
    }

    #[inline(always)]
    fn validate(validator: &mut Validator<'_>, bytes: &[u8], at: usize) -> Result<(), Error> {
        validator.elements::<S, T>(bytes, at)
    }
}

// SAFETY: the validator checks what `Link` relies on to be followed.
unsafe impl<T: Target + ?Sized> Freeze<T::Schema> for Link<T> {
    const SHAPE: u64 = Fingerprint::of("link").name(T::NAME).finish();
    const ALIGN: usize = size_of::<Self>();

    fn encode(&self, encoder: &mut impl Encoder<T::Schema>, at: usize) {
        let (class, draft) = self.draft_parts();
        encoder.link(at, class, draft);
    }

    #[inline(always)]
    fn validate(validator: &mut Validator<'_>, bytes: &[u8], at: usize) -> Result<(), Error> {
        validator.link::<T>(at, word(bytes, 0), word(bytes, 1))
    }
}

// SAFETY: `Link` is a transparent `NonZeroU64`, so `None` is guaranteed to be zero.
unsafe impl<T: Target + ?Sized> Freeze<T::Schema> for Option<Link<T>> {
    const SHAPE: u64 = Fingerprint::of("optional link").name(T::NAME).finish();
    const ALIGN: usize = size_of::<Self>();

    fn encode(&self, encoder: &mut impl Encoder<T::Schema>, at: usize) {
        if let Some(link) = self {
            link.encode(encoder, at);
        }
    }

    #[inline(always)]
    fn validate(validator: &mut Validator<'_>, bytes: &[u8], at: usize) -> Result<(), Error> {
        match (word(bytes, 0), word(bytes, 1)) {
            (0, 0) => Ok(()),
            (distance, class) => validator.link::<T>(at, distance, class),
        }
    }
}

// SAFETY: the validator checks what `Str` relies on to be followed.
unsafe impl<S> Freeze<S> for Str {
    const SHAPE: u64 = Fingerprint::of("str").finish();

    fn encode(&self, encoder: &mut impl Encoder<S>, at: usize) {
        encoder.string(at, self);
    }

    #[inline(always)]
    fn validate(validator: &mut Validator<'_>, bytes: &[u8], at: usize) -> Result<(), Error> {
        validator.string(at, word(bytes, 0), word(bytes, 1))
    }
}

// SAFETY: the validator checks what `List` relies on to be followed.
//
// A type that holds a list of itself does not compile, since its shape would depend on itself.
// That bounds the depth of validation by the types, whatever the bytes say. Only the `Data` derive
// breaks such a cycle, and it then counts the depth with `Validator::nested`.
unsafe impl<S, T: Freeze<S>> Freeze<S> for List<T> {
    const SHAPE: u64 = Fingerprint::of("list").number(T::SHAPE).finish();

    fn encode(&self, encoder: &mut impl Encoder<S>, at: usize) {
        encoder.elements(at, self);
    }

    #[inline(always)]
    fn validate(validator: &mut Validator<'_>, bytes: &[u8], at: usize) -> Result<(), Error> {
        validator.list::<S, T>(at, word(bytes, 0), word(bytes, 1))
    }
}

// SAFETY: it is validated as the list that it is.
unsafe impl<S, T: Freeze<S>> Freeze<S> for Boxed<T> {
    const SHAPE: u64 = Fingerprint::of("box").number(T::SHAPE).finish();

    fn encode(&self, encoder: &mut impl Encoder<S>, at: usize) {
        self.0.encode(encoder, at);
    }

    #[inline(always)]
    fn validate(validator: &mut Validator<'_>, bytes: &[u8], at: usize) -> Result<(), Error> {
        match word(bytes, 1) {
            1 => validator.list::<S, T>(at, word(bytes, 0), 1),
            _ => Err(Error::BadList { at }),
        }
    }
}

// SAFETY: it is validated as the list that it is.
unsafe impl<S, K: Freeze<S> + Key, V: Freeze<S>> Freeze<S> for Map<K, V> {
    const SHAPE: u64 = Fingerprint::of("map").number(<Tuple2<K, V> as Freeze<S>>::SHAPE).finish();

    fn encode(&self, encoder: &mut impl Encoder<S>, at: usize) {
        self.0.encode(encoder, at);
    }

    #[inline(always)]
    fn validate(validator: &mut Validator<'_>, bytes: &[u8], at: usize) -> Result<(), Error> {
        validator.map::<S, K, V>(at, word(bytes, 0), word(bytes, 1))
    }
}
