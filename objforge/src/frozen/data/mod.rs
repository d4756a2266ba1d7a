//! Owned values: freezing one in a single call, viewing it in place, and thawing it.
//!
//! Such a segment has one class, the value's frozen form, and no link but the one to its root.

mod standard;

use super::encode::Encoder;
use super::fingerprint::Fingerprint;
use super::format::{ROOT_AT, table_end};
use super::output::{Output, Room};
use super::schema::ClassInfo;
use super::validate::Validator;
use super::{Bytes, Error, Freeze, Schema, Target};
use core::fmt::Debug;
use core::slice;

/// An owned type that can be [frozen](freeze) and [thawed](thaw). Derive it for a struct or an
/// enum whose fields have it.
///
/// | Owned | Frozen |
/// |---|---|
/// | Fixed-size numbers, `bool`, `char`, `()`, `PhantomData` | The same |
/// | `usize`, `isize` | [`Usize`](super::Usize), [`Isize`](super::Isize) |
/// | `String`, `Box<str>` | [`Str`](super::Str) |
/// | `Vec`, `VecDeque`, `Box<[T]>` | [`List`](super::List) |
/// | `BTreeMap`, `HashMap` | [`Map`](super::Map) |
/// | `BTreeSet`, `HashSet` | [`Set`](super::Set) |
/// | `Option` | [`Optional`](super::Optional) |
/// | `Box` | [`Boxed`](super::Boxed) |
/// | An array | An array |
/// | A tuple of two to four | [`Tuple2`](super::Tuple2) and so on |
/// | `Name`, which derives it | `FrozenName`, with the same fields and variants |
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be frozen",
    note = "derive `Data` for it, or use one of the types that `frozen::Data` lists"
)]
pub trait Data: Sized + 'static {
    /// The type that stands for it in a segment.
    type Frozen: Freeze<Unlinked> + Debug + PartialEq;

    /// Whether a `BTreeMap` is known to keep such keys in the format's order. It is not for a
    /// program's own type, which may have any `Ord`.
    #[doc(hidden)]
    const ORD_IS_KEY_ORDER: bool = false;

    /// Copies a value out of a segment. It may be any part of what [`view`] returned.
    fn thaw(frozen: &Self::Frozen) -> Self;

    /// Adds the room that its strings and lists need.
    #[doc(hidden)]
    fn measure(&self, room: &mut Room);

    /// Writes its frozen form at `at`, and appends its strings and lists.
    #[doc(hidden)]
    fn freeze(&self, output: &mut Output, at: usize);

    /// Freezes `values` one after another.
    #[doc(hidden)]
    #[inline]
    fn freeze_all(values: &[Self], output: &mut Output, at: usize) {
        for (index, value) in values.iter().enumerate() {
            value.freeze(output, at + index * size_of::<Self::Frozen>());
        }
    }
}

/// Writes `value` as a segment. Equal contents give the same bytes, even from a `HashMap`.
///
/// It fails if the segment would reach 2 GiB, if two keys of a map have the same contents, or if
/// values of types that can hold themselves are nested more than 128 deep. Each whole 256 bytes in
/// the frozen form of a box or of a list's element count as one more level.
pub fn freeze<T: Data>(value: &T) -> Result<Bytes, Error> {
    let class = &Root::<T>::CLASSES[0];
    let at = table_end::<Root<T>>().next_multiple_of(class.align);
    let object = at..at + class.stride;
    let mut room = Room::default();
    value.measure(&mut room);
    let mut output = Output::new(object.end, &room)?;
    value.freeze(&mut output, at);
    output.reference(ROOT_AT, at, ROOT_CLASS as usize);
    output.finish::<Root<T>>(slice::from_ref(&object))
}

/// Validates a segment that holds a `T`, and returns its frozen form to be read in place.
///
/// It is [`open`](super::open) for such a segment. It also refuses one whose strings overlap so
/// that they add up to more than its text, and so thawing takes linear time and memory.
pub fn view<T: Data>(bytes: &[u8]) -> Result<&T::Frozen, Error> {
    Ok(&super::open::<Root<T>>(bytes)?.0)
}

/// As [`view`], in constant time: it checks the header only.
///
/// # Safety
/// If the header is right, [`view::<T>`](view) would accept these bytes.
pub unsafe fn view_unchecked<T: Data>(bytes: &[u8]) -> Result<&T::Frozen, Error> {
    // SAFETY: the caller's contract.
    Ok(&unsafe { super::open_unchecked::<Root<T>>(bytes) }?.0)
}

/// Validates a segment as [`view`] does, and copies its value out.
pub fn thaw<T: Data>(bytes: &[u8]) -> Result<T, Error> {
    view::<T>(bytes).map(T::thaw)
}

/// Stands for the schema of frozen forms. It is not a `Schema`, so nothing in it can be a link.
pub enum Unlinked {}

/// Both the schema of a frozen `T` and its only class.
#[repr(transparent)]
struct Root<T: Data>(T::Frozen);

const ROOT_CLASS: u32 = 1;

// SAFETY: `validate` checks the objects of the only class.
unsafe impl<T: Data> Schema for Root<T> {
    const FINGERPRINT: u64 = Fingerprint::of("schema").number(1).number(T::Frozen::SHAPE).finish();
    const CLASSES: &'static [ClassInfo] = &[ClassInfo::new::<Unlinked, T::Frozen>(Self::NAME)];

    fn validate(validator: &mut Validator<'_>) -> Result<(), Error> {
        validator.array::<Unlinked, T::Frozen>(ROOT_CLASS, &Self::CLASSES[0])?;
        validator.strings_fit_text()
    }
}

// SAFETY: the only class that it accepts is its own.
unsafe impl<T: Data> Target for Root<T> {
    type Schema = Self;
    const NAME: &'static str = "Root";

    fn accepts(class: u32) -> bool {
        class == ROOT_CLASS
    }

    unsafe fn dispatch<'a, R>(_: u32, fields: *const u8, visit: impl FnOnce(&'a Self) -> R) -> R {
        // SAFETY: the caller's contract.
        visit(unsafe { &*fields.cast() })
    }
}

/// Takes the place of a type within its own fields, while its fingerprint is computed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Itself<const SHAPE: u64>;

// SAFETY: it has no bytes.
unsafe impl<const SHAPE: u64> Freeze<Unlinked> for Itself<SHAPE> {
    const SHAPE: u64 = SHAPE;

    fn encode(&self, _: &mut impl Encoder<Unlinked>, _: usize) {}

    fn validate(_: &mut Validator<'_>, _: &[u8], _: usize) -> Result<(), Error> {
        Ok(())
    }
}
