//! [`Data`] for the types of the language and of its standard library.

use super::{Data, Itself, Unlinked};
use crate::frozen::forms::for_tuples;
use crate::frozen::freeze::bytes_of;
use crate::frozen::key::{InPlace, sort};
use crate::frozen::output::{Output, Room};
use crate::frozen::{Boxed, Isize, Key, List, Map, Optional, Set, Str, Usize};
use crate::frozen::{Tuple2, Tuple3, Tuple4, variant::offset_of_last};
use alloc::collections::{BTreeMap, BTreeSet, VecDeque};
use alloc::{boxed::Box, string::String, vec::Vec};
use core::alloc::Layout;
use core::marker::PhantomData;
use core::mem::offset_of;
use core::slice;
#[cfg(feature = "std")]
use {
    core::hash::{BuildHasher, Hash},
    std::collections::{HashMap, HashSet},
};

/// Types that are their own frozen form.
macro_rules! plain {
    ($([$($generics:tt)*] $plain:ty),*) => {$(
        impl<$($generics)*> Data for $plain {
            type Frozen = Self;
            const ORD_IS_KEY_ORDER: bool = true;

            #[inline]
            fn thaw(frozen: &Self) -> Self {
                *frozen
            }

            #[inline]
            fn measure(&self, _: &mut Room) {}

            #[inline(always)]
            fn freeze(&self, output: &mut Output, at: usize) {
                Self::freeze_all(slice::from_ref(self), output, at);
            }

            #[inline(always)]
            fn freeze_all(values: &[Self], output: &mut Output, at: usize) {
                // SAFETY: each of these types is a scalar, or has no bytes.
                output.bytes(at, unsafe { bytes_of(values) });
            }
        }
    )*};
}

plain!([] u8, [] u16, [] u32, [] u64, [] u128, [] i8, [] i16, [] i32, [] i64, [] i128);
plain!([] f32, [] f64, [] bool, [] char, [] ());
plain!([T: ?Sized + 'static] PhantomData<T>, [const SHAPE: u64] Itself<SHAPE>);

macro_rules! sizes {
    ($($size:ident $frozen:ident),*) => {$(
        impl Data for $size {
            type Frozen = $frozen;
            const ORD_IS_KEY_ORDER: bool = true;

            #[inline]
            fn thaw(frozen: &$frozen) -> Self {
                frozen.get()
            }

            #[inline]
            fn measure(&self, _: &mut Room) {}

            #[inline]
            fn freeze(&self, output: &mut Output, at: usize) {
                $frozen::from(*self).0.freeze(output, at);
            }
        }
    )*};
}

sizes!(usize Usize, isize Isize);

macro_rules! strings {
    ($($string:ty),*) => {$(
        impl Data for $string {
            type Frozen = Str;
            const ORD_IS_KEY_ORDER: bool = true;

            #[inline]
            fn thaw(frozen: &Str) -> Self {
                Self::from(&**frozen)
            }

            #[inline]
            fn measure(&self, room: &mut Room) {
                room.text(self.len());
            }

            #[inline(always)]
            fn freeze(&self, output: &mut Output, at: usize) {
                let start = output.text(self);
                output.reference(at, start, self.len());
            }
        }
    )*};
}

strings!(String, Box<str>);

#[inline]
fn measure_list<'a, T: Data>(elements: impl ExactSizeIterator<Item = &'a T>, room: &mut Room) {
    room.list::<Unlinked, T::Frozen>(elements.len(), |room| {
        elements.for_each(|element| element.measure(room));
    });
}

/// Freezes a list whose elements lie in several `parts`.
#[inline]
fn freeze_list<T: Data, const N: usize>(parts: [&[T]; N], output: &mut Output, at: usize) {
    let count = parts.iter().map(|part| part.len()).sum();
    let Some(mut at) = output.list::<Unlinked, T::Frozen>(at, count) else { return };
    for part in parts {
        T::freeze_all(part, output, at);
        at += part.len() * size_of::<T::Frozen>();
    }
}

macro_rules! lists {
    ($($list:ty, |$this:ident| $parts:expr;)*) => {$(
        impl<T: Data> Data for $list {
            type Frozen = List<T::Frozen>;

            fn thaw(frozen: &Self::Frozen) -> Self {
                frozen.iter().map(T::thaw).collect()
            }

            #[inline]
            fn measure(&self, room: &mut Room) {
                measure_list(self.iter(), room);
            }

            #[inline]
            fn freeze(&self, output: &mut Output, at: usize) {
                let $this = self;
                freeze_list($parts, output, at);
            }
        }
    )*};
}

lists! {
    Vec<T>, |list| [&list[..]];
    Box<[T]>, |list| [&list[..]];
    VecDeque<T>, |list| list.as_slices().into();
}

impl<T: Data> Data for Box<T> {
    type Frozen = Boxed<T::Frozen>;

    fn thaw(frozen: &Self::Frozen) -> Self {
        Box::new(T::thaw(frozen))
    }

    fn measure(&self, room: &mut Room) {
        measure_list([&**self].into_iter(), room);
    }

    fn freeze(&self, output: &mut Output, at: usize) {
        freeze_list([slice::from_ref(&**self)], output, at);
    }
}

impl<T: Data, const N: usize> Data for [T; N] {
    type Frozen = [T::Frozen; N];

    fn thaw(frozen: &Self::Frozen) -> Self {
        core::array::from_fn(|index| T::thaw(&frozen[index]))
    }

    #[inline]
    fn measure(&self, room: &mut Room) {
        self.iter().for_each(|element| element.measure(room));
    }

    #[inline]
    fn freeze(&self, output: &mut Output, at: usize) {
        T::freeze_all(self, output, at);
    }
}

impl<T: Data> Data for Option<T> {
    type Frozen = Optional<T::Frozen>;

    fn thaw(frozen: &Self::Frozen) -> Self {
        frozen.as_ref().map(T::thaw)
    }

    #[inline]
    fn measure(&self, room: &mut Room) {
        self.iter().for_each(|value| value.measure(room));
    }

    #[inline]
    fn freeze(&self, output: &mut Output, at: usize) {
        // The tag of `None` is zero, as the bytes already are.
        if let Some(value) = self {
            let offset =
                const { offset_of_last(&[Layout::new::<u8>(), Layout::new::<T::Frozen>()]) };
            output.bytes(at, &[1]);
            value.freeze(output, at + offset);
        }
    }
}

macro_rules! tuple {
    ($name:ident $($part:ident $_other:ident $field:tt),*) => {
        impl<$($part: Data),*> Data for ($($part),*) {
            type Frozen = $name<$($part::Frozen),*>;

            fn thaw(frozen: &Self::Frozen) -> Self {
                ($($part::thaw(&frozen.$field)),*)
            }

            #[inline]
            fn measure(&self, room: &mut Room) {
                $(self.$field.measure(room);)*
            }

            #[inline]
            fn freeze(&self, output: &mut Output, at: usize) {
                $(self.$field.freeze(output, at + offset_of!(Self::Frozen, $field));)*
            }
        }
    };
}

for_tuples!(tuple);

type Entry<K, V> = Tuple2<<K as Data>::Frozen, <V as Data>::Frozen>;

fn measure_map<'a, K: Data, V: Data>(
    entries: impl ExactSizeIterator<Item = (&'a K, &'a V)>,
    room: &mut Room,
) {
    room.list::<Unlinked, Entry<K, V>>(entries.len(), |room| {
        for (key, value) in entries {
            key.measure(room);
            value.measure(room);
        }
    });
}

/// Sorts the entries, unless the caller knows that they are `in_order`.
fn freeze_map<'a, K: Data + Key, V: Data>(
    entries: impl ExactSizeIterator<Item = (&'a K, &'a V)>,
    in_order: bool,
    output: &mut Output,
    at: usize,
) {
    let Some(start) = output.list::<Unlinked, Entry<K, V>>(at, entries.len()) else { return };
    let freeze = |index: usize, (key, value): (&K, &V), output: &mut Output| {
        let at = start + index * size_of::<Entry<K, V>>();
        key.freeze(output, at);
        value.freeze(output, at + offset_of!(Entry<K, V>, 1));
    };
    if in_order {
        return entries.enumerate().for_each(|(index, entry)| freeze(index, entry, output));
    }
    let mut entries = Vec::from_iter(entries);
    if let Err(error) = sort(&mut entries, |entry| entry.0, &InPlace) {
        output.fail(error);
    }
    entries.into_iter().enumerate().for_each(|(index, entry)| freeze(index, entry, output));
}

/// Each entry gives generics and a type; its frozen form; its entries, and whether they are in the
/// format's order; and how one of them is thawed.
macro_rules! maps {
    (|$map:ident, $entry:ident| $(
        [$($generics:tt)*] $owned:ty => $frozen:ty, $entries:expr, $in_order:expr, $thawed:expr;
    )*) => {$(
        impl<$($generics)*> Data for $owned
        where
            K: Data<Frozen: Key> + Key,
        {
            type Frozen = $frozen;

            fn thaw(frozen: &Self::Frozen) -> Self {
                frozen.entries().iter().map(|$entry| $thawed).collect()
            }

            fn measure(&self, room: &mut Room) {
                let $map = self;
                measure_map($entries, room);
            }

            fn freeze(&self, output: &mut Output, at: usize) {
                let $map = self;
                freeze_map($entries, $in_order, output, at);
            }
        }
    )*};
}

maps! { |map, entry|
    [K: Ord, V: Data] BTreeMap<K, V> => Map<K::Frozen, V::Frozen>,
        map.iter(), K::ORD_IS_KEY_ORDER, Data::thaw(entry);
    [K: Ord] BTreeSet<K> => Set<K::Frozen>,
        map.iter().map(|key| (key, &())), K::ORD_IS_KEY_ORDER, K::thaw(&entry.0);
}

#[cfg(feature = "std")]
maps! { |map, entry|
    [K: Eq + Hash, V: Data, H: BuildHasher + Default + 'static] HashMap<K, V, H>
        => Map<K::Frozen, V::Frozen>, map.iter(), false, Data::thaw(entry);
    [K: Eq + Hash, H: BuildHasher + Default + 'static] HashSet<K, H>
        => Set<K::Frozen>, map.iter().map(|key| (key, &())), false, K::thaw(&entry.0);
}
