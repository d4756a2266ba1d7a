//! What a writer's drafts stand for until it finishes: its text, and the elements of its lists.

use super::key::Source;
use super::link::Span;
use super::output::Room;
use super::{Freeze, List, Str};
use alloc::{boxed::Box, string::String, vec::Vec};
use core::any::{Any, TypeId};
use core::marker::PhantomData;
use core::ops::Range;
use core::sync::atomic::{AtomicU32, Ordering};

/// A draft holds 32 bits of an index and of a length. If either needs more, so does the segment,
/// and the writer refuses it before it looks at a draft.
pub(super) struct Drafts {
    text: String,
    /// For each type of element, a `Vec` that holds all of its lists end to end.
    pools: Vec<(TypeId, Box<dyn Any>)>,
    room: Room,
    /// Added to the number in each draft, so that another writer's is far out of range.
    salt: u32,
}

impl Drafts {
    pub fn new() -> Self {
        static NEXT_SALT: AtomicU32 = AtomicU32::new(0);
        // Steps of the golden ratio keep successive salts far apart.
        let salt = NEXT_SALT.fetch_add(0x9e37_79b9, Ordering::Relaxed);
        Drafts { text: String::new(), pools: Vec::new(), room: Room::default(), salt }
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn room(&self) -> &Room {
        &self.room
    }

    /// The number that stands for `index` in a draft.
    #[inline]
    pub fn number(&self, index: usize) -> u32 {
        (index as u32).wrapping_add(self.salt)
    }

    #[inline]
    pub fn index(&self, number: u32) -> usize {
        number.wrapping_sub(self.salt) as usize
    }

    #[inline]
    pub fn add_string(&mut self, string: &str) -> Str {
        let span = self.span(self.text.len(), string.len());
        self.text.push_str(string);
        self.room.text(string.len());
        Str(span)
    }

    #[inline]
    pub fn add_list<S, T: Freeze<S>>(&mut self, elements: impl IntoIterator<Item = T>) -> List<T> {
        let index = self.pool::<T>().unwrap_or_else(|| {
            self.pools.push((TypeId::of::<T>(), Box::new(Vec::<T>::new())));
            self.pools.len() - 1
        });
        let pool: &mut Vec<T> = self.pools[index].1.downcast_mut().expect("its type was compared");
        let start = pool.len();
        pool.extend(elements);
        let count = pool.len() - start;
        // The strings and lists of the elements were added before them.
        self.room.list::<S, T>(count, |_| {});
        List(self.span(start, count), PhantomData)
    }

    /// Where the string is in the text, unless it is another writer's.
    #[inline]
    pub fn find_string(&self, Str(draft): &Str) -> Option<Range<usize>> {
        Some(self.range(draft)).filter(|range| self.text.get(range.clone()).is_some())
    }

    /// The list's elements, unless it is another writer's.
    #[inline]
    pub fn find_list<T: 'static>(&self, List(draft, _): &List<T>) -> Option<&[T]> {
        self.pools[self.pool::<T>()?].1.downcast_ref::<Vec<T>>()?.get(self.range(draft))
    }

    #[inline]
    fn pool<T: 'static>(&self) -> Option<usize> {
        self.pools.iter().position(|(element, _)| *element == TypeId::of::<T>())
    }

    /// The length is always negative, which is what keeps a draft from being followed.
    #[inline]
    fn span(&self, index: usize, length: usize) -> Span {
        Span { distance: self.number(index), length: !i32::try_from(length).unwrap_or(i32::MAX) }
    }

    #[inline]
    fn range(&self, draft: &Span) -> Range<usize> {
        let start = self.index(draft.distance);
        start..start.wrapping_add((!draft.length).cast_unsigned() as usize)
    }
}

/// Another writer's draft counts as empty here, and is refused when the writer finishes.
impl Source for Drafts {
    fn str<'a>(&'a self, string: &'a Str) -> &'a str {
        self.text.get(self.range(&string.0)).unwrap_or_default()
    }

    fn list<'a, T: 'static>(&'a self, list: &'a List<T>) -> &'a [T] {
        self.find_list(list).unwrap_or_default()
    }
}
