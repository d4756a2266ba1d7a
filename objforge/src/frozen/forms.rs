//! The frozen forms of Rust types whose own layout is not fixed: options, boxes, tuples and sizes.

use super::key::Source;
use super::{Freeze, Key, List};
use core::cmp::Ordering;
use core::fmt;
use core::ops::Deref;

/// An `Option` in a segment. Only `Option<Link<T>>` can be stored as it is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Freeze)]
#[frozen(key)]
#[repr(u8)]
pub enum Optional<T> {
    /// No value.
    #[default]
    None,
    /// A value.
    Some(T),
}

impl<T> Optional<T> {
    /// The value, if there is one.
    pub fn as_ref(&self) -> Option<&T> {
        match self {
            Self::None => None,
            Self::Some(value) => Some(value),
        }
    }

    /// The `str` or the slice that the value holds, if there is one.
    pub fn as_deref(&self) -> Option<&T::Target>
    where
        T: Deref,
    {
        self.as_ref().map(T::deref)
    }

    /// Whether there is a value.
    pub fn is_some(&self) -> bool {
        self.as_ref().is_some()
    }

    /// Whether there is no value.
    pub fn is_none(&self) -> bool {
        self.as_ref().is_none()
    }
}

impl<T> From<Option<T>> for Optional<T> {
    fn from(option: Option<T>) -> Self {
        option.map_or(Self::None, Self::Some)
    }
}

impl<T: PartialEq<U>, U> PartialEq<Option<U>> for Optional<T> {
    fn eq(&self, other: &Option<U>) -> bool {
        match (self.as_ref(), other) {
            (Some(left), Some(right)) => left == right,
            (left, right) => left.is_none() && right.is_none(),
        }
    }
}

/// A `Box` in a segment: a list of exactly one element.
#[derive(PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(transparent)]
pub struct Boxed<T>(pub(super) List<T>);

impl<T> Deref for Boxed<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0[0]
    }
}

impl<T: fmt::Debug> fmt::Debug for Boxed<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0.is_draft() { self.0.fmt(f) } else { (**self).fmt(f) }
    }
}

macro_rules! sizes {
    ($($name:ident $size:ident $stored:ident;)*) => {$(
        #[doc = concat!("A `", stringify!($size), "` in a segment. It has 64 bits on every target,")]
        /// and validation refuses a value that the reader's target cannot hold.
        #[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[repr(transparent)]
        pub struct $name(pub(super) $stored);

        impl $name {
            /// The value.
            pub fn get(self) -> $size {
                self.0 as $size
            }
        }

        impl From<$size> for $name {
            fn from(size: $size) -> Self {
                Self(size as $stored)
            }
        }

        impl PartialEq<$size> for $name {
            fn eq(&self, other: &$size) -> bool {
                self.get() == *other
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    )*};
}

sizes! {
    Usize usize u64;
    Isize isize i64;
}

/// Calls `$macro` with the name, the type parameters and the fields of each frozen tuple.
macro_rules! for_tuples {
    ($macro:ident) => {
        $macro!(Tuple2 A X 0, B Y 1);
        $macro!(Tuple3 A X 0, B Y 1, C Z 2);
        $macro!(Tuple4 A X 0, B Y 1, C Z 2, D W 3);
    };
}
#[cfg(feature = "alloc")]
pub(super) use for_tuples;

macro_rules! tuple {
    ($name:ident $($ours:ident $theirs:ident $field:tt),*) => {
        /// A tuple in a segment.
        #[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Freeze)]
        #[frozen(key)]
        #[repr(C)]
        pub struct $name<$($ours),*>($(pub $ours),*);

        impl<$($ours: fmt::Debug),*> fmt::Debug for $name<$($ours),*> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                ($(&self.$field),*).fmt(f)
            }
        }

        tuple!(@key $name<$($ours),*>, $($ours $theirs $field),*);
        tuple!(@key ($($ours),*), $($ours $theirs $field),*);
    };
    (@key $left:ty, $($ours:ident $theirs:ident $field:tt),*) => {
        // SAFETY: it only compares the fields, which are keys.
        unsafe impl<$($ours: Key<$theirs>, $theirs),*> Key<($($theirs),*)> for $left {
            fn order(&self, other: &($($theirs),*), source: &impl Source) -> Ordering {
                Ordering::Equal$(.then_with(|| self.$field.order(&other.$field, source)))*
            }
        }
    };
}

for_tuples!(tuple);
