//! The traits that [`schema!`](super::schema) implements: which classes a segment may hold, and
//! what a link to each class or interface accepts.

use super::validate::Validator;
use super::{Error, Freeze};

/// A closed set of classes, numbered from 1.
///
/// # Safety
/// Only [`schema!`](super::schema) implements this.
pub unsafe trait Schema: Sized + 'static {
    /// A hash of every class's name and layout, and of who implements which interface.
    const FINGERPRINT: u64;

    #[doc(hidden)]
    const CLASS_NAMES: &'static [&'static str];

    /// Calls [`Validator::object`] for the type whose number is `class`.
    #[doc(hidden)]
    fn validate(class: u32, validator: &mut Validator<'_>) -> Result<(), Error>;
}

/// What a [`Link`](super::Link) can lead to: a class of a schema, or `dyn Trait` for one of its
/// interfaces.
///
/// # Safety
/// Only [`schema!`](super::schema) implements this.
#[diagnostic::on_unimplemented(message = "`{Self}` is not listed in a `schema!`")]
pub unsafe trait Target: 'static {
    /// The schema that lists it.
    type Schema: Schema;

    #[doc(hidden)]
    const NAME: &'static str;

    /// The numbers of the classes that are a `Self`, each once.
    #[doc(hidden)]
    const CLASSES: &'static [u32];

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
#[diagnostic::on_unimplemented(message = "the `schema!` does not list `{Self}` as a `{T}`")]
pub trait Is<T: Target + ?Sized>: Class {}
