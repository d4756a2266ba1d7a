//! A [`Str`] and a [`List`] compare and hash as the `str` and the slice that they hold.

use super::{List, Str};
#[cfg(feature = "alloc")]
use alloc::{borrow::Cow, string::String, vec::Vec};
use core::cmp::Ordering;
use core::hash::{Hash, Hasher};

impl Str {
    /// As [`Ord::cmp`], but with any string: `list.binary_search_by(|name| name.cmp("Zoë"))`.
    #[allow(clippy::should_implement_trait, reason = "it does, for less")]
    #[inline]
    pub fn cmp(&self, other: &str) -> Ordering {
        (**self).cmp(other)
    }
}

impl<T: Ord> List<T> {
    /// As [`Ord::cmp`], but with any slice.
    #[allow(clippy::should_implement_trait, reason = "it does, for less")]
    pub fn cmp(&self, other: &[T]) -> Ordering {
        (**self).cmp(other)
    }
}

macro_rules! equal {
    ($([$($generics:tt)*] $left:ty, $right:ty;)*) => {$(
        impl<$($generics)*> PartialEq<$right> for $left {
            #[inline]
            fn eq(&self, other: &$right) -> bool {
                self[..] == other[..]
            }
        }
    )*};
}

equal! {
    [] Str, Str;
    [] Str, str;
    [] Str, &str;
    [] str, Str;
    [] &str, Str;
    [T: PartialEq<U>, U] List<T>, List<U>;
    [T: PartialEq<U>, U] List<T>, [U];
    [T: PartialEq<U>, U] List<T>, &[U];
    [T: PartialEq<U>, U, const N: usize] List<T>, [U; N];
    [T: PartialEq<U>, U, const N: usize] List<T>, &[U; N];
    [T: PartialEq<U>, U] [T], List<U>;
    [T: PartialEq<U>, U] &[T], List<U>;
    [T: PartialEq<U>, U, const N: usize] [T; N], List<U>;
}

#[cfg(feature = "alloc")]
equal! {
    [] Str, String;
    [] String, Str;
    [] Str, Cow<'_, str>;
    [T: PartialEq<U>, U] List<T>, Vec<U>;
    [T: PartialEq<U>, U] Vec<T>, List<U>;
}

macro_rules! ordered {
    ($([$($generics:tt)*] $left:ty, $right:ty;)*) => {$(
        #[allow(clippy::non_canonical_partial_ord_impl, reason = "`Ord` defers in the same way")]
        impl<$($generics)*> PartialOrd<$right> for $left {
            #[inline]
            fn partial_cmp(&self, other: &$right) -> Option<Ordering> {
                self[..].partial_cmp(&other[..])
            }
        }
    )*};
}

ordered! {
    [] Str, Str;
    [] Str, str;
    [] Str, &str;
    [T: PartialOrd] List<T>, List<T>;
    [T: PartialOrd] List<T>, [T];
    [T: PartialOrd, const N: usize] List<T>, [T; N];
}

#[cfg(feature = "alloc")]
ordered! {
    [] Str, String;
    [T: PartialOrd] List<T>, Vec<T>;
}

impl Eq for Str {}

impl<T: Eq> Eq for List<T> {}

impl Ord for Str {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        Str::cmp(self, other)
    }
}

impl<T: Ord> Ord for List<T> {
    fn cmp(&self, other: &Self) -> Ordering {
        List::cmp(self, other)
    }
}

impl Hash for Str {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (**self).hash(state);
    }
}

impl<T: Hash> Hash for List<T> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (**self).hash(state);
    }
}
