//! Validation: one sweep over the records, which never follows a link.
//!
//! A link is checked against the segment's own map of object starts, and the sweep proves that map
//! exact. So sharing and cycles cost nothing, and there is no set of visited objects to allocate.

use super::format::{ALIGNMENT, HEADER_SIZE, Header, ROOT_AT, WORD};
use super::{Class, Error, Freeze, Link, Schema, Target};

/// The state of the sweep.
pub struct Validator<'a> {
    /// The header and the records.
    records: &'a [u8],
    /// The text, which starts where the records end.
    text: &'a str,
    map: &'a [u8],
    /// The first byte that no object or list has claimed.
    cursor: usize,
}

/// Fails with `$error` unless `$condition` holds.
macro_rules! require {
    ($condition:expr, $error:expr) => {
        if !$condition {
            return fail($error);
        }
    };
}

#[cold]
#[inline(always)]
fn fail<T>(error: Error) -> Result<T, Error> {
    Err(error)
}

/// Where `distance` leads from `at`. Before the segment's start is far beyond its end.
#[inline(always)]
fn offset(at: usize, distance: i32) -> usize {
    at.wrapping_add_signed(distance as isize)
}

impl<'a> Validator<'a> {
    pub(super) fn new(bytes: &'a [u8], header: &Header) -> Result<Self, Error> {
        let text = str::from_utf8(&bytes[header.records_end..header.text_end]);
        Ok(Validator {
            records: &bytes[..header.records_end],
            text: text
                .map_err(|error| Error::BadUtf8 { at: header.records_end + error.valid_up_to() })?,
            map: &bytes[header.text_end..header.length],
            cursor: HEADER_SIZE,
        })
    }

    /// Validates every record, the map, and the link to the root `T`.
    pub(super) fn segment<T: Target + ?Sized>(mut self) -> Result<(), Error> {
        let mut objects = 0;
        while let Some(class) = self.word(self.cursor) {
            let at = self.cursor;
            self.cursor += WORD;
            if class != 0 {
                require!(self.starts_object(at), Error::BadMap);
                objects += 1;
                T::Schema::validate(class, &mut self)?;
                self.cursor = self.cursor.next_multiple_of(WORD);
            }
        }
        // Every object has its bit, so if the counts agree no other bit is set.
        let bits: u32 = self.map.iter().map(|byte| byte.count_ones()).sum();
        require!(bits == objects, Error::BadMap);
        let root = &self.records[ROOT_AT..ROOT_AT + WORD];
        Link::<T>::validate(&mut self, root, ROOT_AT)
    }

    /// Validates the fields at the cursor as a `C`, and then its lists.
    #[inline(always)]
    pub fn object<C: Class>(&mut self) -> Result<(), Error> {
        let at = self.cursor;
        let error = Error::BadObject { at: at - WORD };
        require!(align_of::<C>() <= WORD || at.is_multiple_of(align_of::<C>()), error);
        match self.claim::<C>(at, 1) {
            Some(bytes) => C::validate(self, bytes, at),
            None => fail(error),
        }
    }

    /// Refuses the object at the cursor.
    #[inline(always)]
    pub fn unknown_class(&self, class: u32) -> Result<(), Error> {
        let at = self.cursor - WORD;
        fail(Error::UnknownClass { at, class })
    }

    /// Refuses a `bool`, `char` or enum unless it is `valid`.
    #[inline(always)]
    pub fn value(valid: bool, at: usize, expected: &'static str) -> Result<(), Error> {
        require!(valid, Error::BadValue { at, expected });
        Ok(())
    }

    #[inline(always)]
    pub(super) fn link<T: Target + ?Sized>(&self, at: usize, distance: i32) -> Result<(), Error> {
        let target = offset(at, distance);
        require!(distance != 0 && target < self.records.len(), Error::WildLink { at });
        require!(target.is_multiple_of(WORD), Error::MisalignedLink { at });
        require!(self.starts_object(target), Error::InteriorLink { at });
        // When any class will do, spare the cache miss: the sweep checks every class number.
        let names = T::Schema::CLASS_NAMES;
        if T::CLASSES.len() == names.len() {
            return Ok(());
        }
        let class = self.word(target).unwrap_or(0);
        if T::accepts(class) {
            return Ok(());
        }
        fail(match names.get((class as usize).wrapping_sub(1)) {
            Some(found) => Error::WrongClass { at, found, expected: T::NAME },
            None => Error::UnknownClass { at: target, class },
        })
    }

    /// The text was checked once as a whole, so a string need only start and end on a character.
    #[inline(always)]
    pub(super) fn string(&self, at: usize, distance: i32, length: i32) -> Result<(), Error> {
        let start = offset(at, distance).wrapping_sub(self.records.len());
        let string = self.text.get(start..offset(start, length));
        require!(length >= 0 && string.is_some(), Error::BadString { at });
        Ok(())
    }

    /// A list's elements must come next, so no byte is validated twice.
    #[inline(always)]
    pub(super) fn list<S, T: Freeze<S>>(
        &mut self,
        at: usize,
        distance: i32,
        length: i32,
    ) -> Result<(), Error> {
        const { assert!(size_of::<T>() != 0, "a `List` cannot hold a type of size zero") };
        let start = self.cursor.next_multiple_of(align_of::<T>());
        require!(length >= 0 && offset(at, distance) == start, Error::BadList { at });
        match self.claim::<T>(start, length as usize) {
            Some(bytes) => self.elements::<S, T>(bytes, start),
            None => fail(Error::BadList { at }),
        }
    }

    #[inline(always)]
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

    /// Takes the bytes of `count` values from `start`, and moves the cursor past them.
    #[inline(always)]
    fn claim<T>(&mut self, start: usize, count: usize) -> Option<&'a [u8]> {
        const { assert!(align_of::<T>() <= ALIGNMENT, "a segment aligns to 16 bytes at most") };
        let size = count.checked_mul(size_of::<T>())?;
        let bytes = self.records.get(start..)?.get(..size)?;
        self.cursor = start + size;
        Some(bytes)
    }

    #[inline(always)]
    fn word(&self, at: usize) -> Option<u32> {
        Some(u32::from_le_bytes(*self.records.get(at..)?.first_chunk()?))
    }

    #[inline(always)]
    fn starts_object(&self, at: usize) -> bool {
        let bit = at / WORD;
        let byte = self.map.get(bit / 8);
        byte.is_some_and(|&byte| u32::from(byte) & (1 << (bit % 8)) != 0)
    }
}
