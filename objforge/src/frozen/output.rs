//! The bytes of a segment that is being written. They are allocated once, after the text and the
//! lists have been measured, and start as zero.

use super::format::{Header, MAX_DEPTH, MAX_LENGTH, extra_depth};
use super::{Bytes, Error, Freeze, Schema};
use core::ops::Range;

/// How much room a segment's text and lists need.
#[derive(Default)]
pub struct Room {
    text: u64,
    lists: u64,
    /// The most that aligning the lists can add.
    padding: u64,
    depth: usize,
    too_deep: bool,
}

impl Room {
    #[inline]
    pub(super) fn text(&mut self, length: usize) {
        self.text += length as u64;
    }

    /// Adds a list, and has what its elements hold measured.
    #[inline]
    pub(super) fn list<S, T: Freeze<S>>(&mut self, count: usize, measure: impl FnOnce(&mut Self)) {
        const { assert!(size_of::<T>() != 0, "a `List` cannot hold a type of size zero") };
        self.lists += count as u64 * size_of::<T>() as u64;
        self.padding += T::ALIGN as u64 - 1;
        let extra = extra_depth::<T>(self.depth);
        self.depth += extra;
        measure(self);
        self.depth -= extra;
    }

    /// Measures a value of a type that can hold itself, unless that is too deep to be read back.
    #[inline]
    pub fn nested(&mut self, measure: impl FnOnce(&mut Self)) {
        if self.depth >= MAX_DEPTH {
            self.too_deep = true;
            return;
        }
        self.depth += 1;
        measure(self);
        self.depth -= 1;
    }
}

/// A segment in which everything has its place but the single strings and lists.
pub struct Output {
    bytes: Bytes,
    /// The text so far.
    text: Range<usize>,
    /// The end of the last list.
    lists_end: usize,
    error: Option<Error>,
}

impl Output {
    /// A segment whose objects end at `objects_end`.
    pub(super) fn new(objects_end: usize, room: &Room) -> Result<Self, Error> {
        let least = objects_end as u64 + room.text + room.lists;
        if room.too_deep {
            return Err(Error::TooDeep);
        }
        if least > MAX_LENGTH as u64 {
            return Err(Error::TooLarge);
        }
        Ok(Output {
            bytes: Bytes::zeroed((least + room.padding).min(MAX_LENGTH as u64) as usize),
            text: objects_end..objects_end,
            lists_end: objects_end + room.text as usize,
            error: None,
        })
    }

    /// Makes [`finish`](Self::finish) fail, with the first such error.
    #[cold]
    pub(super) fn fail(&mut self, error: Error) {
        self.error.get_or_insert(error);
    }

    /// Stores plain bytes.
    #[inline(always)]
    pub fn bytes(&mut self, at: usize, bytes: &[u8]) {
        self.bytes[at..][..bytes.len()].copy_from_slice(bytes);
    }

    /// Stores the distance from `at` to `target`, and a class number or a length.
    #[inline(always)]
    pub(super) fn reference(&mut self, at: usize, target: usize, second: usize) {
        let distance = target.wrapping_sub(at) as u32;
        self.bytes(at, &(u64::from(distance) | (second as u64) << 32).to_le_bytes());
    }

    /// Appends to the text, and returns where.
    #[inline(always)]
    pub(super) fn text(&mut self, text: &str) -> usize {
        let start = self.text.end;
        self.bytes(start, text.as_bytes());
        self.text.end += text.len();
        start
    }

    /// Stores a list of `count` elements at `at`, and returns where they go if they fit.
    #[inline(always)]
    pub(super) fn list<S, T: Freeze<S>>(&mut self, at: usize, count: usize) -> Option<usize> {
        let start = self.lists_end.next_multiple_of(T::ALIGN);
        let end = start + count * size_of::<T>();
        if end > self.bytes.len() {
            self.fail(Error::TooLarge);
            return None;
        }
        self.lists_end = end;
        self.reference(at, start, count);
        Some(start)
    }

    /// Completes the header, but for the root link. `classes` says where their objects are.
    pub(super) fn finish<S: Schema>(mut self, classes: &[Range<usize>]) -> Result<Bytes, Error> {
        self.error.map_or(Ok(()), Err)?;
        self.bytes.truncate(self.lists_end);
        Header { text: self.text, length: self.lists_end }.write::<S>(&mut self.bytes, classes);
        Ok(self.bytes)
    }
}
