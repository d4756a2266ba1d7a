//! The writer: objects are encoded as they are added, and links resolved at the end.

use super::encode::Encoder;
use super::format::{HEADER_SIZE, Header, MAX_LENGTH, ROOT_AT, WORD, map_size};
use super::link::Span;
use super::{Bytes, Class, Error, Freeze, Is, Link, List, Schema, Str, Target};
use alloc::{boxed::Box, string::String, vec, vec::Vec};
use core::any::Any;
use core::fmt;
use core::marker::PhantomData;
use core::sync::atomic::{AtomicI32, Ordering};

/// Names an object of class `C` in one [`Writer`].
pub struct Id<C>(u32, PhantomData<fn() -> C>);

impl<C> Id<C> {
    /// A link to the object, to store in another.
    pub fn link<T: Target + ?Sized>(self) -> Link<T>
    where
        C: Is<T>,
    {
        Link::draft(self.0)
    }
}

impl<C> Clone for Id<C> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<C> Copy for Id<C> {}

impl<C> fmt::Debug for Id<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Id({})", self.0)
    }
}

/// Builds a segment of schema `S`. The same calls always give the same bytes.
///
/// Ids, lists and strings belong to the writer that made them. Mistakes are reported once, by
/// [`finish`](Self::finish); another writer's draft can escape that only by a rare coincidence.
pub struct Writer<S> {
    records: Records,
    schema: PhantomData<fn() -> S>,
}

/// The part of a writer that values encode themselves into.
#[derive(Default)]
struct Records {
    bytes: Vec<u8>,
    text: String,
    /// Where each object's class number is, once it has been filled.
    objects: Vec<Option<usize>>,
    /// The `Vec` of elements of each list that no object has taken yet.
    lists: Vec<Option<Box<dyn Any>>>,
    /// Where each link is, and the index of its object.
    links: Vec<(usize, u32)>,
    /// Where each string is, and its offset in the text.
    strings: Vec<(usize, usize)>,
    error: Option<Error>,
    /// Added to the number in each draft, so that another writer's is far out of range.
    salt: i32,
}

impl<S: Schema> Writer<S> {
    /// A writer with no objects.
    pub fn new() -> Self {
        static NEXT_SALT: AtomicI32 = AtomicI32::new(0);
        // Steps of the golden ratio keep successive salts far apart.
        let salt = NEXT_SALT.fetch_add(0x4f1b_bcdd, Ordering::Relaxed);
        Writer {
            records: Records { bytes: vec![0; HEADER_SIZE], salt, ..Records::default() },
            schema: PhantomData,
        }
    }

    /// Adds an object.
    pub fn add<C: Class<Schema = S>>(&mut self, object: C) -> Id<C> {
        let id = self.reserve();
        self.fill(id, object);
        id
    }

    /// Names an object that will be [filled](Self::fill) later, so that links can form a cycle.
    pub fn reserve<C: Class<Schema = S>>(&mut self) -> Id<C> {
        let index = self.records.draft(self.records.objects.len());
        self.records.objects.push(None);
        Id(index.cast_unsigned(), PhantomData)
    }

    /// Adds the object that `id` was reserved for.
    pub fn fill<C: Class<Schema = S>>(&mut self, id: Id<C>, object: C) {
        let records = &mut self.records;
        let fields = (records.bytes.len() + WORD).next_multiple_of(align_of::<C>().max(WORD));
        let index = records.index(id.0.cast_signed());
        match records.objects.get_mut(index) {
            Some(place @ None) => *place = Some(fields - WORD),
            Some(Some(_)) => return records.fail(Error::Reservation),
            None => return records.fail(Error::ForeignDraft),
        }
        records.bytes.resize(fields + size_of::<C>(), 0);
        records.put(fields - WORD, &C::NUMBER.to_le_bytes());
        object.encode(records, fields);
    }

    /// A string, to store in an object.
    pub fn str(&mut self, string: &str) -> Str {
        let records = &mut self.records;
        let distance = records.draft(records.text.len());
        let length = !records.narrow(string.len());
        records.text.push_str(string);
        Str(Span { distance, length })
    }

    /// A list, to store in an object.
    pub fn list<T: Freeze<S>>(&mut self, elements: impl IntoIterator<Item = T>) -> List<T> {
        let records = &mut self.records;
        let elements = Vec::from_iter(elements);
        let distance = records.draft(records.lists.len());
        let length = !records.narrow(elements.len());
        records.lists.push(Some(Box::new(elements)));
        List(Span { distance, length }, PhantomData)
    }

    /// Completes the segment. It can be opened as `root`'s class, or as any of its interfaces.
    pub fn finish<C: Class<Schema = S>>(mut self, root: Id<C>) -> Result<Bytes, Error> {
        self.records.links.push((ROOT_AT, root.0));
        let bytes = self.records.finish(S::FINGERPRINT)?;
        // Only another writer's drafts can make this fail.
        super::open::<C>(&bytes).map_err(|_| Error::ForeignDraft)?;
        Ok(bytes)
    }
}

impl<S: Schema> Default for Writer<S> {
    fn default() -> Self {
        Self::new()
    }
}

impl Records {
    fn fail(&mut self, error: Error) {
        self.error.get_or_insert(error);
    }

    fn narrow(&mut self, number: usize) -> i32 {
        i32::try_from(number).unwrap_or_else(|_| {
            self.fail(Error::TooLarge);
            0
        })
    }

    /// The 31 bits that stand for `index` in a draft.
    fn draft(&mut self, index: usize) -> i32 {
        self.narrow(index).wrapping_add(self.salt) & i32::MAX
    }

    fn index(&self, draft: i32) -> usize {
        (draft.wrapping_sub(self.salt) & i32::MAX) as usize
    }

    fn put(&mut self, at: usize, bytes: &[u8]) {
        self.bytes[at..at + bytes.len()].copy_from_slice(bytes);
    }

    /// Stores the distance from `at` to `target`. It fits, or else `finish` refuses the segment.
    fn put_distance(&mut self, at: usize, target: usize) {
        self.put(at, &(target.wrapping_sub(at) as i32).to_le_bytes());
    }

    fn finish(mut self, fingerprint: u64) -> Result<Bytes, Error> {
        if let Some(error) = self.error {
            return Err(error);
        }
        let records_end = self.bytes.len().next_multiple_of(WORD);
        let text_end = records_end + self.text.len();
        let length = text_end + map_size(records_end);
        if length > MAX_LENGTH {
            return Err(Error::TooLarge);
        }
        self.bytes.resize(length, 0);
        self.bytes[records_end..text_end].copy_from_slice(self.text.as_bytes());

        let objects: Option<Vec<usize>> = self.objects.drain(..).collect();
        let objects = objects.ok_or(Error::Reservation)?;
        for bit in objects.iter().map(|at| at / WORD) {
            self.bytes[text_end + bit / 8] |= 1 << (bit % 8);
        }
        for (at, index) in core::mem::take(&mut self.links) {
            self.put_distance(
                at,
                *objects.get(self.index(index.cast_signed())).ok_or(Error::ForeignDraft)?,
            );
        }
        for (at, offset) in core::mem::take(&mut self.strings) {
            self.put_distance(at, records_end + offset);
        }
        let header = Header { records_end, text_end, length };
        header.write(&mut self.bytes, fingerprint);
        Ok(Bytes::from(&*self.bytes))
    }
}

impl<S> Encoder<S> for Records {
    fn bytes(&mut self, at: usize, bytes: &[u8]) {
        self.put(at, bytes);
    }

    fn link(&mut self, at: usize, index: u32) {
        self.links.push((at, index));
    }

    fn string(&mut self, at: usize, Str(draft): &Str) {
        self.strings.push((at, self.index(draft.distance)));
        self.put(at + WORD, &(!draft.length).to_le_bytes());
    }

    fn elements<T: Freeze<S>>(&mut self, at: usize, List(draft, _): &List<T>) {
        let index = self.index(draft.distance);
        let elements = self.lists.get_mut(index).and_then(Option::take);
        let Some(Ok(elements)) = elements.map(<Box<dyn Any>>::downcast::<Vec<T>>) else {
            return self.fail(Error::ForeignDraft);
        };
        let start = self.bytes.len().next_multiple_of(align_of::<T>());
        self.bytes.resize(start + size_of_val(elements.as_slice()), 0);
        self.put_distance(at, start);
        self.put(at + WORD, &(!draft.length).to_le_bytes());
        for (index, element) in elements.iter().enumerate() {
            element.encode(self, start + index * size_of::<T>());
        }
    }
}
