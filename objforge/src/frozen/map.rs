//! Maps: lists of entries in the order of their keys, which are searched by halving.

use super::key::InPlace;
use super::{Key, List, Tuple2};
use core::ops::Index;
use core::{fmt, iter, slice};

/// A map in a segment. Its keys are in ascending order, and a look-up takes logarithmic time.
#[derive(PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct Map<K, V>(pub(super) List<Tuple2<K, V>>);

/// A set in a segment.
pub type Set<K> = Map<K, ()>;

impl<K, V> Map<K, V> {
    /// The value of `key`. [`Key`] says which types can stand for a key.
    pub fn get<Q: ?Sized>(&self, key: &Q) -> Option<&V>
    where
        K: Key<Q>,
    {
        let index = self.0.binary_search_by(|entry| entry.0.order(key, &InPlace)).ok()?;
        Some(&self.0[index].1)
    }

    /// Whether the map has `key`.
    pub fn contains_key<Q: ?Sized>(&self, key: &Q) -> bool
    where
        K: Key<Q>,
    {
        self.get(key).is_some()
    }

    /// The number of entries.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether there are no entries.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The entries in order, as a slice: `partition_point` finds a range of keys in it.
    pub fn entries(&self) -> &[Tuple2<K, V>] {
        &self.0
    }

    /// The keys and their values, in order.
    pub fn iter(&self) -> <&Self as IntoIterator>::IntoIter {
        self.into_iter()
    }

    /// The keys, in order.
    pub fn keys(&self) -> impl DoubleEndedIterator<Item = &K> + ExactSizeIterator {
        self.0.iter().map(|entry| &entry.0)
    }

    /// The values, in the order of their keys.
    pub fn values(&self) -> impl DoubleEndedIterator<Item = &V> + ExactSizeIterator {
        self.0.iter().map(|entry| &entry.1)
    }
}

impl<'a, K, V> IntoIterator for &'a Map<K, V> {
    type Item = (&'a K, &'a V);
    type IntoIter = iter::Map<slice::Iter<'a, Tuple2<K, V>>, fn(&Tuple2<K, V>) -> (&K, &V)>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.iter().map(|Tuple2(key, value)| (key, value))
    }
}

/// Panics if the map lacks the key.
impl<K: Key<Q>, V, Q: ?Sized> Index<&Q> for Map<K, V> {
    type Output = V;

    fn index(&self, key: &Q) -> &V {
        self.get(key).expect("the frozen map has no such key")
    }
}

impl<K: fmt::Debug, V: fmt::Debug> fmt::Debug for Map<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0.is_draft() { self.0.fmt(f) } else { f.debug_map().entries(self).finish() }
    }
}
