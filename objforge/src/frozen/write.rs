//! The writer. It keeps objects as values, and encodes them all once every place is known.

use super::encode::Encoder;
use super::format::{Header, MAX_LENGTH, ROOT_AT, table_end};
use super::link::Span;
use super::{Bytes, Class, Error, Freeze, Is, Link, List, Schema, Str, Target};
use alloc::{boxed::Box, string::String, vec, vec::Vec};
use core::any::Any;
use core::fmt;
use core::hash::{Hash, Hasher};
use core::marker::PhantomData;
use core::ops::Range;
use core::sync::atomic::{AtomicU32, Ordering};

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
    output: Output,
}

/// A `Vec<Option<C>>`, in which `None` is reserved and not yet filled.
trait Objects<S>: Any {
    fn count(&self) -> usize;
    fn encode(&self, output: &mut Output, places: &mut dyn Iterator<Item = usize>);
}

impl<C: Class> Objects<C::Schema> for Vec<Option<C>> {
    fn count(&self) -> usize {
        self.len()
    }

    fn encode(&self, output: &mut Output, places: &mut dyn Iterator<Item = usize>) {
        for (object, at) in self.iter().zip(places) {
            match object {
                Some(object) => object.encode(output, at),
                None => output.fail(Error::Reservation),
            }
        }
    }
}

/// The part of a writer that values encode themselves into.
#[derive(Default)]
struct Output {
    bytes: Vec<u8>,
    text: String,
    /// The `Vec` of elements of each list that no object has taken yet.
    lists: Vec<Option<Box<dyn Any>>>,
    /// Where each class's objects and the text go, once the writer is finishing.
    classes: Vec<Range<usize>>,
    text_start: usize,
    error: Option<Error>,
    /// Added to the number in each draft, so that another writer's is far out of range.
    salt: u32,
}

impl<S: Schema> Writer<S> {
    /// A writer with no objects.
    pub fn new() -> Self {
        static NEXT_SALT: AtomicU32 = AtomicU32::new(0);
        // Steps of the golden ratio keep successive salts far apart.
        let salt = NEXT_SALT.fetch_add(0x9e37_79b9, Ordering::Relaxed);
        let classes = S::CLASSES.iter().map(|_| None).collect();
        Writer { classes, output: Output { salt, ..Output::default() } }
    }

    /// Adds an object.
    pub fn add<C: Class<Schema = S>>(&mut self, object: C) -> Id<C> {
        let id = self.reserve();
        self.fill(id, object);
        id
    }

    /// Names an object that will be [filled](Self::fill) later, so that links can form a cycle.
    #[must_use = "the object must be filled"]
    pub fn reserve<C: Class<Schema = S>>(&mut self) -> Id<C> {
        let index = self.objects::<C>().len();
        self.objects::<C>().push(None);
        Id(self.output.draft(index), PhantomData)
    }

    /// Adds the object that `id` was reserved for.
    pub fn fill<C: Class<Schema = S>>(&mut self, id: Id<C>, object: C) {
        let index = self.output.index(id.0);
        match self.objects::<C>().get_mut(index) {
            Some(place @ None) => *place = Some(object),
            Some(Some(_)) => self.output.fail(Error::Reservation),
            None => self.output.fail(Error::ForeignDraft),
        }
    }

    /// A string, to store in an object.
    pub fn str(&mut self, string: &str) -> Str {
        let span = self.output.span(self.output.text.len(), string.len());
        self.output.text.push_str(string);
        Str(span)
    }

    /// A list, to store in an object.
    pub fn list<T: Freeze<S>>(&mut self, elements: impl IntoIterator<Item = T>) -> List<T> {
        let elements = Vec::from_iter(elements);
        let span = self.output.span(self.output.lists.len(), elements.len());
        self.output.lists.push(Some(Box::new(elements)));
        List(span, PhantomData)
    }

    /// Completes the segment. It can be opened as `root`'s class, or as any of its interfaces.
    ///
    /// It fails if a reservation was not filled exactly once, if a draft came from another writer,
    /// or if the segment would reach 2 GiB.
    pub fn finish<C: Class<Schema = S>>(self, root: Id<C>) -> Result<Bytes, Error> {
        let Writer { classes, mut output } = self;
        let mut end = table_end::<S>();
        for (objects, class) in classes.iter().zip(S::CLASSES) {
            let start = end.next_multiple_of(class.align);
            end = start + objects.as_ref().map_or(0, |objects| objects.count()) * class.stride;
            output.classes.push(start..end);
        }
        let text = end..end + output.text.len();
        (output.text_start, output.bytes) = (end, vec![0; end]);
        output.bytes.extend_from_slice(output.text.as_bytes());

        for (index, objects) in classes.iter().enumerate() {
            let places = &mut output.classes[index].clone().step_by(S::CLASSES[index].stride);
            objects.iter().for_each(|objects| objects.encode(&mut output, places));
        }
        Encoder::<S>::link(&mut output, ROOT_AT, C::NUMBER, root.0);

        let length = output.narrow(output.bytes.len()) as usize;
        output.error.map_or(Ok(()), Err)?;
        Header { text, length }.write::<S>(&mut output.bytes, &output.classes);
        Ok(Bytes::from(&*output.bytes))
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

impl Output {
    fn fail(&mut self, error: Error) {
        self.error.get_or_insert(error);
    }

    fn narrow(&mut self, number: usize) -> u32 {
        if number > MAX_LENGTH {
            self.fail(Error::TooLarge);
        }
        number.min(MAX_LENGTH) as u32
    }

    /// The number that stands for `index` in a draft.
    fn draft(&mut self, index: usize) -> u32 {
        self.narrow(index).wrapping_add(self.salt)
    }

    fn index(&self, draft: u32) -> usize {
        draft.wrapping_sub(self.salt) as usize
    }

    fn span(&mut self, index: usize, length: usize) -> Span {
        Span { distance: self.draft(index), length: !self.narrow(length).cast_signed() }
    }

    /// Stores the distance from `at` to `target`, and a class number or a length. The distance
    /// fits, or else `finish` refuses the segment.
    fn put_reference(&mut self, at: usize, target: usize, second: u32) {
        let words = [target.wrapping_sub(at) as u32, second].map(u32::to_le_bytes);
        self.bytes[at..at + size_of_val(&words)].copy_from_slice(words.as_flattened());
    }
}

impl<S: Schema> Encoder<S> for Output {
    fn bytes(&mut self, at: usize, bytes: &[u8]) {
        self.bytes[at..at + bytes.len()].copy_from_slice(bytes);
    }

    fn link(&mut self, at: usize, class: u32, draft: u32) {
        let (objects, info) = (&self.classes[class as usize - 1], &S::CLASSES[class as usize - 1]);
        let target = objects.start.saturating_add(self.index(draft).saturating_mul(info.stride));
        match objects.contains(&target).then_some(target) {
            Some(target) => self.put_reference(at, target, class),
            None => self.fail(Error::ForeignDraft),
        }
    }

    fn string(&mut self, at: usize, Str(draft): &Str) {
        let (start, length) = (self.index(draft.distance), (!draft.length).cast_unsigned());
        match self.text.get(start..start.wrapping_add(length as usize)) {
            Some(_) => self.put_reference(at, self.text_start + start, length),
            None => self.fail(Error::ForeignDraft),
        }
    }

    fn elements<T: Freeze<S>>(&mut self, at: usize, List(draft, _): &List<T>) {
        let index = self.index(draft.distance);
        let elements = self.lists.get_mut(index).and_then(Option::take);
        let Some(Ok(elements)) = elements.map(<Box<dyn Any>>::downcast::<Vec<T>>) else {
            return self.fail(Error::ForeignDraft);
        };
        let start = self.bytes.len().next_multiple_of(T::ALIGN);
        self.bytes.resize(start + size_of_val(elements.as_slice()), 0);
        self.put_reference(at, start, elements.len() as u32);
        for (index, element) in elements.iter().enumerate() {
            element.encode(self, start + index * size_of::<T>());
        }
    }
}
