//! The traits that [`schema!`](super::schema) implements: which classes a segment may hold, and
//! what a link to each class or interface accepts.

use super::format::{ALIGNMENT, MAX_LENGTH};
use super::validate::Validator;
use super::{Error, Freeze};

/// A closed set of classes, numbered from 1.
///
/// # Safety
/// Only this crate and [`schema!`](super::schema) implement this.
pub unsafe trait Schema: Sized + 'static {
    /// A hash of every class's name and layout, and of who implements which interface.
    const FINGERPRINT: u64;

    #[doc(hidden)]
    const CLASSES: &'static [ClassInfo];

    /// Calls [`Validator::objects`] for each class.
    #[doc(hidden)]
    fn validate(validator: &mut Validator<'_>) -> Result<(), Error>;
}

/// How the objects of a class lie in their array.
pub struct ClassInfo {
    pub(super) name: &'static str,
    /// The size, but never zero, so that each object has its own address.
    pub(super) stride: usize,
    pub(super) align: usize,
    /// 2^64 over the stride, rounded up.
    reciprocal: u64,
}

impl ClassInfo {
    /// That of `C`.
    pub const fn of<C: Class>() -> Self {
        Self::new::<C::Schema, C>(C::NAME)
    }

    pub(super) const fn new<S, T: Freeze<S>>(name: &'static str) -> Self {
        assert!(T::ALIGN <= ALIGNMENT, "a segment aligns to 16 bytes at most");
        assert!(size_of::<T>() <= MAX_LENGTH, "the class is larger than any segment");
        let stride = if size_of::<T>() == 0 { T::ALIGN } else { size_of::<T>() };
        let reciprocal = (u64::MAX / stride as u64).wrapping_add(1);
        ClassInfo { name, stride, align: T::ALIGN, reciprocal }
    }

    /// Whether the stride divides `offset`, with no division: the product is the quotient's
    /// fractional part, which is below one step only for a multiple.
    #[inline(always)]
    pub(super) fn divides(&self, offset: u32) -> bool {
        self.reciprocal.wrapping_mul(offset.into()) <= self.reciprocal.wrapping_sub(1)
    }
}

/// What a [`Link`](super::Link) can lead to: a class of a schema, or `dyn Trait` for one of its
/// interfaces.
///
/// # Safety
/// Only this crate and [`schema!`](super::schema) implement this.
#[diagnostic::on_unimplemented(message = "`{Self}` is not listed in a `schema!`")]
pub unsafe trait Target: 'static {
    /// The schema that lists it.
    type Schema: Schema;

    #[doc(hidden)]
    const NAME: &'static str;

    #[doc(hidden)]
    fn accepts(class: u32) -> bool;

    /// Calls `visit` from one place for each class, so that the compiler sees the concrete type.
    ///
    /// # Safety
    /// `fields` is a valid object of an accepted `class`, for `'a`.
    #[doc(hidden)]
    unsafe fn dispatch<'a, R>(
        class: u32,
        fields: *const u8,
        visit: impl FnOnce(&'a Self) -> R,
    ) -> R;
}

/// A class of a schema.
///
/// # Safety
/// Only [`schema!`](super::schema) implements this.
#[diagnostic::on_unimplemented(message = "`{Self}` is not a class of a `schema!`")]
pub unsafe trait Class: Target + Freeze<Self::Schema> {
    #[doc(hidden)]
    const NUMBER: u32;
}

/// A class that a `Link<T>` may lead to: `T` is the class itself, or one of its interfaces.
///
/// # Safety
/// Only [`schema!`](super::schema) implements this.
#[diagnostic::on_unimplemented(message = "the `schema!` does not list `{Self}` as a `{T}`")]
pub unsafe trait Is<T: Target + ?Sized>: Class {}
