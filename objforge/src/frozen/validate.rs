//! Validation: one sweep over each class's objects, which never follows a link.
//!
//! The objects of a class form an array, so arithmetic alone says whether a link leads to the start
//! of one. Sharing and cycles cost nothing, and there is no set of visited objects to allocate.
//!
//! A debug build does not inline the larger steps. Inlined calls would not share stack there, and
//! a type that holds itself would need all of theirs at every level.

use super::format::{ALIGNMENT, Extent, HEADER_SIZE, Header, MAX_DEPTH, ROOT_AT};
use super::format::{extent, extra_depth, table_end};
use super::key::InPlace;
use super::schema::ClassInfo;
use super::{Class, Error, Freeze, Key, Link, Schema, Target, Tuple2};
use core::mem::offset_of;

/// The state of the sweep.
pub struct Validator<'a> {
    segment: &'a [u8],
    /// Where each class's objects are.
    table: &'a [Extent],
    text: &'a str,
    text_start: usize,
    /// The end of the last class that was validated.
    objects_end: usize,
    /// The end of the last list that was validated.
    lists_end: usize,
    /// The total length of the strings so far, and of those among them that are in keys.
    strings: u64,
    key_strings: u64,
    /// How deep this value is in values of types that can hold themselves.
    depth: usize,
}

/// Fails with `$error` unless `$condition` holds.
macro_rules! require {
    ($condition:expr, $error:expr) => {
        if !$condition {
            return Err($error);
        }
    };
}

/// Where `distance` leads from `at`. Before the segment's start is far beyond its end.
#[inline(always)]
fn offset(at: usize, distance: u32) -> usize {
    at.wrapping_add_signed(distance.cast_signed() as isize)
}

/// Validates the segment that starts `bytes`, and the link to its root `T`.
pub(super) fn segment<T: Target + ?Sized>(bytes: &[u8]) -> Result<(), Error> {
    let Header { text, length } = Header::read::<T::Schema>(bytes)?;
    let bad_text =
        |error: core::str::Utf8Error| Error::BadUtf8 { at: text.start + error.valid_up_to() };
    let validator = &mut Validator {
        segment: &bytes[..length],
        table: bytes[HEADER_SIZE..table_end::<T::Schema>()].as_chunks().0,
        text: str::from_utf8(&bytes[text.clone()]).map_err(bad_text)?,
        text_start: text.start,
        objects_end: table_end::<T::Schema>(),
        lists_end: text.end,
        strings: 0,
        key_strings: 0,
        depth: 0,
    };
    // Comparing keys follows their strings and lists.
    bytes.as_ptr().expose_provenance();
    T::Schema::validate(validator)?;
    Link::<T>::validate(validator, &bytes[ROOT_AT..][..size_of::<Link<T>>()], ROOT_AT)
}

impl<'a> Validator<'a> {
    /// Validates every `C`, and their lists. Classes must come in the order of their numbers.
    pub fn objects<C: Class>(&mut self) -> Result<(), Error> {
        self.array::<C::Schema, C>(C::NUMBER, &const { ClassInfo::of::<C>() })
    }

    #[inline(always)]
    pub(super) fn array<S, C: Freeze<S>>(
        &mut self,
        number: u32,
        &ClassInfo { name, stride, align, .. }: &ClassInfo,
    ) -> Result<(), Error> {
        let objects = extent(&self.table[number as usize - 1]);
        require!(
            [self.objects_end, objects.start, objects.end, self.text_start].is_sorted()
                && objects.start.is_multiple_of(align)
                && objects.len().is_multiple_of(stride),
            Error::BadClassTable { class: name }
        );
        self.objects_end = objects.end;
        let start = objects.start;
        for (index, object) in self.segment[objects].chunks_exact(stride).enumerate() {
            C::validate(self, &object[..size_of::<C>()], start + index * stride)?;
        }
        Ok(())
    }

    /// Refuses the segment if copying each of its strings would take more than copying its text.
    #[cfg(feature = "alloc")]
    pub(super) fn strings_fit_text(&self) -> Result<(), Error> {
        require!(self.strings <= self.text.len() as u64, Error::OverlappingStrings);
        Ok(())
    }

    /// Validates a value of a type that can hold itself. The limit bounds the stack that this
    /// needs, and that thawing, comparing or printing the value will need.
    #[inline(always)]
    pub fn nested(
        &mut self,
        validate: impl FnOnce(&mut Self) -> Result<(), Error>,
    ) -> Result<(), Error> {
        require!(self.depth < MAX_DEPTH, Error::TooDeep);
        self.depth += 1;
        validate(self)?;
        self.depth -= 1;
        Ok(())
    }

    /// Refuses a `bool`, `char` or enum unless it is `valid`.
    #[inline(always)]
    pub fn value(valid: bool, at: usize, expected: &'static str) -> Result<(), Error> {
        require!(valid, Error::BadValue { at, expected });
        Ok(())
    }

    /// The class table may not have been checked yet, but is before the segment is accepted.
    #[inline(always)]
    pub(super) fn link<T: Target + ?Sized>(
        &self,
        at: usize,
        distance: u32,
        class: u32,
    ) -> Result<(), Error> {
        let (target, index) = (offset(at, distance), (class as usize).wrapping_sub(1));
        if T::accepts(class)
            && let Some(objects) = self.table.get(index).map(|entry| extent(entry))
            && objects.contains(&target)
            && T::Schema::CLASSES[index].divides((target - objects.start) as u32)
        {
            return Ok(());
        }
        Err(diagnose::<T>(self.table, at, target, class))
    }

    /// The text was checked once as a whole, so a string need only start and end on a character.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn string(&mut self, at: usize, distance: u32, length: u32) -> Result<(), Error> {
        let start = offset(at, distance).wrapping_sub(self.text_start);
        let string = self.text.get(start..start.wrapping_add(length as usize));
        require!(string.is_some(), Error::BadString { at });
        self.strings += u64::from(length);
        Ok(())
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn list<S, T: Freeze<S>>(
        &mut self,
        at: usize,
        distance: u32,
        length: u32,
    ) -> Result<(), Error> {
        let (bytes, start) = self.claim::<S, T>(at, distance, length)?;
        let extra = extra_depth::<T>(self.depth);
        self.depth += extra;
        self.elements::<S, T>(bytes, start)?;
        self.depth -= extra;
        Ok(())
    }

    /// Validates a list of entries, and that each key is greater than the one before.
    ///
    /// A comparison may read the whole key. Strings can overlap, so without a limit on their total
    /// a small segment could make that take quadratic time.
    #[inline]
    pub(super) fn map<S, K: Freeze<S> + Key, V: Freeze<S>>(
        &mut self,
        at: usize,
        distance: u32,
        length: u32,
    ) -> Result<(), Error> {
        let (bytes, start) = self.claim::<S, Tuple2<K, V>>(at, distance, length)?;
        let (size, value_at) = (size_of::<Tuple2<K, V>>(), offset_of!(Tuple2<K, V>, 1));
        let extra = extra_depth::<Tuple2<K, V>>(self.depth);
        self.depth += extra;
        let mut previous: Option<&K> = None;
        for (index, entry) in bytes.chunks_exact(size).enumerate() {
            let (at, strings_before) = (start + index * size, self.strings);
            K::validate(self, &entry[..size_of::<K>()], at)?;
            self.key_strings += self.strings - strings_before;
            require!(self.key_strings <= self.text.len() as u64, Error::OverlappingStrings);
            // SAFETY: an entry is aligned and starts with its key, which was just validated with
            // its strings and lists. `Key` promises that comparing it reads nothing else.
            let key = unsafe { &*entry.as_ptr().cast::<K>() };
            let ascends = previous.is_none_or(|previous| previous.order(key, &InPlace).is_lt());
            require!(ascends, Error::UnorderedKey { at });
            previous = Some(key);
            V::validate(self, &entry[value_at..][..size_of::<V>()], at + value_at)?;
        }
        self.depth -= extra;
        Ok(())
    }

    /// The bytes of a list's elements, and their offset. They must come next, so no byte is
    /// validated twice.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn claim<S, T: Freeze<S>>(
        &mut self,
        at: usize,
        distance: u32,
        length: u32,
    ) -> Result<(&'a [u8], usize), Error> {
        const { assert!(size_of::<T>() != 0, "a `List` cannot hold a type of size zero") };
        const { assert!(T::ALIGN <= ALIGNMENT, "a segment aligns to 16 bytes at most") };
        let start = self.lists_end.next_multiple_of(T::ALIGN);
        let size = (length as usize).saturating_mul(size_of::<T>());
        let bytes = self.segment.get(start..).and_then(|rest| rest.get(..size));
        let bytes = bytes.filter(|_| offset(at, distance) == start).ok_or(Error::BadList { at })?;
        self.lists_end = start + size;
        Ok((bytes, start))
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn elements<S, T: Freeze<S>>(
        &mut self,
        bytes: &[u8],
        at: usize,
    ) -> Result<(), Error> {
        for (index, element) in bytes.chunks_exact(size_of::<T>().max(1)).enumerate() {
            T::validate(self, element, at + index * size_of::<T>())?;
        }
        Ok(())
    }
}

/// Says what is wrong with the link at `at`, which claims a `class` at `target`.
#[cold]
#[inline(never)]
fn diagnose<T: Target + ?Sized>(table: &[Extent], at: usize, target: usize, class: u32) -> Error {
    let classes = T::Schema::CLASSES;
    let Some(index) = table.iter().position(|entry| extent(entry).contains(&target)) else {
        return Error::WildLink { at };
    };
    let (found, number) = (&classes[index], index as u32 + 1);
    let claimed = classes.get((class as usize).wrapping_sub(1));
    match claimed {
        None => Error::UnknownClass { at, class },
        _ if !T::accepts(number) => Error::WrongClass { at, found: found.name, expected: T::NAME },
        Some(claimed) if class != number => {
            Error::WrongClass { at, found: found.name, expected: claimed.name }
        }
        _ if !target.is_multiple_of(found.align) => Error::MisalignedLink { at },
        _ => Error::InteriorLink { at },
    }
}
