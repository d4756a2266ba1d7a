//! The order of a map's keys.
//!
//! It is the format's own and not `Ord`, for two reasons. A program's `Ord` may change between
//! writing and reading. And validation compares keys, so the comparison must be quick and must not
//! reach anything that is not validated yet.

use super::{Isize, List, Optional, Str, Usize};
#[cfg(feature = "alloc")]
use alloc::{boxed::Box, string::String, vec::Vec};
use core::cmp::Ordering;
use core::marker::PhantomData;

/// A type that can be the key of a [`Map`](super::Map), in which a `Q` can be looked up.
///
/// Keys are integers, `bool`, `char` and strings; lists, arrays, options and tuples of keys; and
/// the structs and enums that have `#[frozen(key)]`. A frozen key can be looked up by its owned
/// form, a [`Str`] also by a `str`, and a [`List`] by a slice.
///
/// # Safety
/// Only this crate and its derive macros implement this. `order` reads nothing but the two keys,
/// their strings and their lists.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not the key of a frozen map, or cannot be compared with `{Q}`",
    note = "a struct or an enum needs `#[frozen(key)]`; floats, links, boxes and maps are not keys"
)]
pub unsafe trait Key<Q: ?Sized = Self> {
    #[doc(hidden)]
    fn order(&self, other: &Q, source: &impl Source) -> Ordering;
}

/// Finds what strings and lists hold: in a segment, or in the writer whose drafts they are.
pub trait Source {
    /// The text of `string`.
    fn str<'a>(&'a self, string: &'a Str) -> &'a str;

    /// The elements of `list`.
    fn list<'a, T: 'static>(&'a self, list: &'a List<T>) -> &'a [T];
}

/// The source for keys that are not drafts.
pub(super) struct InPlace;

impl Source for InPlace {
    #[inline]
    fn str<'a>(&'a self, string: &'a Str) -> &'a str {
        string
    }

    fn list<'a, T: 'static>(&'a self, list: &'a List<T>) -> &'a [T] {
        list
    }
}

/// Puts a map's entries in order. It fails if two have the same key.
#[cfg(feature = "alloc")]
pub(super) fn sort<Entry, K: Key>(
    entries: &mut [Entry],
    key: impl Fn(&Entry) -> &K,
    source: &impl Source,
) -> Result<(), super::Error> {
    let order = |left: &Entry, right: &Entry| key(left).order(key(right), source);
    let ascend = |entries: &[Entry]| entries.is_sorted_by(|left, right| order(left, right).is_lt());
    if ascend(entries) {
        return Ok(());
    }
    entries.sort_unstable_by(order);
    ascend(entries).then_some(()).ok_or(super::Error::DuplicateKey)
}

fn slices<T: Key<U>, U>(left: &[T], right: &[U], source: &impl Source) -> Ordering {
    let mut orders = left.iter().zip(right).map(|(left, right)| left.order(right, source));
    orders.find(|order| order.is_ne()).unwrap_or(left.len().cmp(&right.len()))
}

fn options<T: Key<U>, U>(left: Option<&T>, right: Option<&U>, source: &impl Source) -> Ordering {
    slices(
        left.map_or(&[], core::slice::from_ref),
        right.map_or(&[], core::slice::from_ref),
        source,
    )
}

/// Each line gives an implementation's generics, the key, what it is compared with, and how.
macro_rules! keys {
    (|$a:ident, $b:ident, $source:ident| $([$($generics:tt)*] $left:ty, $right:ty => $order:expr;)*) => {$(
        // SAFETY: it reads only the two keys, their strings and their lists.
        unsafe impl<$($generics)*> Key<$right> for $left {
            #[inline]
            #[allow(unused_variables, reason = "a key with no parts needs no source")]
            fn order(&self, $b: &$right, $source: &impl Source) -> Ordering {
                let $a = self;
                $order
            }
        }
    )*};
    ($($scalar:ty),*) => {
        keys!(|a, b, source| $([] $scalar, $scalar => a.cmp(b);)*);
    };
}

keys!(u8, u16, u32, u64, u128, usize, Usize, i8, i16, i32, i64, i128, isize, Isize, bool, char, ());

keys! { |a, b, source|
    [] Usize, usize => a.get().cmp(b);
    [] Isize, isize => a.get().cmp(b);
    [T: ?Sized] PhantomData<T>, PhantomData<T> => Ordering::Equal;
    [] Str, Str => source.str(a).cmp(source.str(b));
    [] Str, str => source.str(a).cmp(b);
    [] Str, &str => source.str(a).cmp(b);
    [T: Key + 'static] List<T>, List<T> => slices(source.list(a), source.list(b), source);
    [T: Key<U> + 'static, U] List<T>, [U] => slices(source.list(a), b, source);
    [T: Key<U> + 'static, U, const N: usize] List<T>, [U; N] => slices(source.list(a), b, source);
    [T: Key<U>, U, const N: usize] [T; N], [U; N] => slices(a, b, source);
    [T: Key<U>, U] Optional<T>, Option<U> => options(a.as_ref(), b.as_ref(), source);
    [T: Key] Option<T>, Option<T> => options(a.as_ref(), b.as_ref(), source);
}

#[cfg(feature = "alloc")]
keys! { |a, b, source|
    [] Str, String => source.str(a).cmp(b);
    [] Str, Box<str> => source.str(a).cmp(b);
    [] String, String => a.cmp(b);
    [] Box<str>, Box<str> => a.cmp(b);
    [T: Key<U> + 'static, U] List<T>, Vec<U> => slices(source.list(a), b, source);
    [T: Key<U> + 'static, U] List<T>, Box<[U]> => slices(source.list(a), b, source);
    [T: Key] Vec<T>, Vec<T> => slices(a, b, source);
    [T: Key] Box<[T]>, Box<[T]> => slices(a, b, source);
}
