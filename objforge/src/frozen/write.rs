//! The writer. It keeps objects as values, and encodes them all once every place is known.

use super::drafts::Drafts;
use super::encode::Encoder;
use super::format::{ROOT_AT, table_end};
use super::output::Output;
use super::{Boxed, Bytes, Class, Error, Freeze, Is, Key, Link, List, Map, Schema, Str};
use super::{Target, Tuple2, key};
use alloc::{boxed::Box, vec::Vec};
use core::any::Any;
use core::fmt;
use core::hash::{Hash, Hasher};
use core::marker::PhantomData;
use core::ops::Range;

/// Names an object of class `C` in one [`Writer`].
pub struct Id<C>(u32, PhantomData<fn() -> C>);

impl<C> Id<C> {
    /// A link to the object, to store in another.
    pub fn link<T: Target + ?Sized>(self) -> Link<T>
    where
        C: Is<T>,
    {
        Link::draft(C::NUMBER, self.0)
    }
}

impl<C> Clone for Id<C> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<C> Copy for Id<C> {}

impl<C> PartialEq for Id<C> {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl<C> Eq for Id<C> {}

impl<C> Hash for Id<C> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.hash(state);
    }
}

impl<C> fmt::Debug for Id<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Id({:#x})", self.0)
    }
}

/// Builds a segment of schema `S`. The same calls always give the same bytes.
///
/// Ids, lists and strings belong to the writer that made them. Mistakes are reported once, by
/// [`finish`](Self::finish); another writer's draft can escape that only by a rare coincidence.
pub struct Writer<S> {
    /// For each class that has any, its objects.
    classes: Vec<Option<Box<dyn Objects<S>>>>,
    drafts: Drafts,
    error: Option<Error>,
}

/// A `Vec<Option<C>>`, in which `None` is reserved and not yet filled.
trait Objects<S>: Any {
    fn count(&self) -> usize;
    fn encode(&self, finisher: &mut Finisher<'_>);
}

impl<C: Class> Objects<C::Schema> for Vec<Option<C>> {
    fn count(&self) -> usize {
        self.len()
    }

    fn encode(&self, finisher: &mut Finisher<'_>) {
        let index = C::NUMBER as usize - 1;
        let (start, stride) = (finisher.classes[index].start, C::Schema::CLASSES[index].stride);
        for (index, object) in self.iter().enumerate() {
            match object {
                Some(object) => object.encode(finisher, start + index * stride),
                None => finisher.output.fail(Error::Reservation),
            }
        }
    }
}

impl<S: Schema> Writer<S> {
    /// A writer with no objects.
    pub fn new() -> Self {
        let classes = S::CLASSES.iter().map(|_| None).collect();
        Writer { classes, drafts: Drafts::new(), error: None }
    }

    /// Adds an object.
    pub fn add<C: Class<Schema = S>>(&mut self, object: C) -> Id<C> {
        self.push(Some(object))
    }

    /// Names an object that will be [filled](Self::fill) later, so that links can form a cycle.
    #[must_use = "the object must be filled"]
    pub fn reserve<C: Class<Schema = S>>(&mut self) -> Id<C> {
        self.push(None)
    }

    /// Adds the object that `id` was reserved for.
    pub fn fill<C: Class<Schema = S>>(&mut self, id: Id<C>, object: C) {
        let index = self.drafts.index(id.0);
        match self.objects::<C>().get_mut(index) {
            Some(place @ None) => *place = Some(object),
            Some(Some(_)) => self.fail(Error::Reservation),
            None => self.fail(Error::ForeignDraft),
        }
    }

    /// A string, to store in an object.
    #[inline]
    pub fn str(&mut self, string: &str) -> Str {
        self.drafts.add_string(string)
    }

    /// A list, to store in an object.
    pub fn list<T: Freeze<S>>(&mut self, elements: impl IntoIterator<Item = T>) -> List<T> {
        self.drafts.add_list(elements)
    }

    /// A box, to store in an object.
    pub fn boxed<T: Freeze<S>>(&mut self, value: T) -> Boxed<T> {
        Boxed(self.list([value]))
    }

    /// A map, to store in an object. The entries may come in any order.
    pub fn map<K: Freeze<S> + Key, V: Freeze<S>>(
        &mut self,
        entries: impl IntoIterator<Item = (K, V)>,
    ) -> Map<K, V> {
        let mut entries = Vec::from_iter(entries);
        if let Err(error) = key::sort(&mut entries, |entry| &entry.0, &self.drafts) {
            self.fail(error);
        }
        Map(self.list(entries.into_iter().map(|(key, value)| Tuple2(key, value))))
    }

    /// Completes the segment. It can be opened as `root`'s class, or as any of its interfaces.
    ///
    /// It fails if a reservation was not filled exactly once, if a draft came from another writer,
    /// if a map was given a key twice, or if the segment would reach 2 GiB.
    pub fn finish<C: Class<Schema = S>>(self, root: Id<C>) -> Result<Bytes, Error> {
        self.error.map_or(Ok(()), Err)?;
        let (mut end, mut classes) = (table_end::<S>(), Vec::new());
        for (objects, class) in self.classes.iter().zip(S::CLASSES) {
            let start = end.next_multiple_of(class.align);
            end = start + objects.as_ref().map_or(0, |objects| objects.count()) * class.stride;
            classes.push(start..end);
        }
        let mut output = Output::new(end, self.drafts.room())?;
        let text_start = output.text(self.drafts.text());
        let mut finisher = Finisher { output, drafts: &self.drafts, classes, text_start };
        self.classes.iter().flatten().for_each(|objects| objects.encode(&mut finisher));
        Encoder::<S>::link(&mut finisher, ROOT_AT, C::NUMBER, root.0);
        finisher.output.finish::<S>(&finisher.classes)
    }

    fn fail(&mut self, error: Error) {
        self.error.get_or_insert(error);
    }

    fn push<C: Class<Schema = S>>(&mut self, object: Option<C>) -> Id<C> {
        let objects = self.objects::<C>();
        let index = objects.len();
        objects.push(object);
        Id(self.drafts.number(index), PhantomData)
    }

    fn objects<C: Class<Schema = S>>(&mut self) -> &mut Vec<Option<C>> {
        let objects = &mut self.classes[C::NUMBER as usize - 1];
        let objects = objects.get_or_insert_with(|| Box::new(Vec::<Option<C>>::new()));
        (&mut **objects as &mut dyn Any).downcast_mut().expect("each class has its own number")
    }
}

impl<S: Schema> Default for Writer<S> {
    fn default() -> Self {
        Self::new()
    }
}

impl<S> fmt::Debug for Writer<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Writer").finish_non_exhaustive()
    }
}

/// What values encode themselves into, once every object has its place.
struct Finisher<'a> {
    output: Output,
    drafts: &'a Drafts,
    /// Where each class's objects go.
    classes: Vec<Range<usize>>,
    text_start: usize,
}

impl<S: Schema> Encoder<S> for Finisher<'_> {
    #[inline(always)]
    fn bytes(&mut self, at: usize, bytes: &[u8]) {
        self.output.bytes(at, bytes);
    }

    #[inline]
    fn link(&mut self, at: usize, class: u32, draft: u32) {
        let (objects, info) = (&self.classes[class as usize - 1], &S::CLASSES[class as usize - 1]);
        let offset = self.drafts.index(draft).saturating_mul(info.stride);
        match offset < objects.len() {
            true => self.output.reference(at, objects.start + offset, class as usize),
            false => self.output.fail(Error::ForeignDraft),
        }
    }

    #[inline]
    fn string(&mut self, at: usize, draft: &Str) {
        match self.drafts.find_string(draft) {
            Some(place) => self.output.reference(at, self.text_start + place.start, place.len()),
            None => self.output.fail(Error::ForeignDraft),
        }
    }

    #[inline]
    fn elements<T: Freeze<S>>(&mut self, at: usize, draft: &List<T>) {
        let Some(elements) = self.drafts.find_list(draft) else {
            return self.output.fail(Error::ForeignDraft);
        };
        if let Some(start) = self.output.list::<S, T>(at, elements.len()) {
            T::encode_all(elements, self, start);
        }
    }
}
