//! The constants and the header of format version 1. Nothing here may ever change.

use super::{Error, Schema};
use core::ops::Range;

pub(super) const MAGIC: [u8; 8] = *b"UPFROZEN";
pub(super) const VERSION: u32 = 1;
/// The alignment of a segment, and the most that anything in it may need.
pub(super) const ALIGNMENT: usize = 16;
/// The longest segment in which every distance fits 32 bits.
pub(super) const MAX_LENGTH: usize = i32::MAX as usize;
/// How deeply values of types that can hold themselves may be nested.
pub(super) const MAX_DEPTH: usize = 128;

/// How much deeper a list of `T` makes what it holds, if it is itself at `depth`. Thawing has a
/// `T` on the stack for each such list, so a large one counts as several levels.
#[inline(always)]
pub(super) const fn extra_depth<T>(depth: usize) -> usize {
    if depth == 0 { 0 } else { size_of::<T>() / 256 }
}

const VERSION_AT: usize = 8;
const LENGTH_AT: usize = 12;
const FINGERPRINT_AT: usize = 16;
pub(super) const ROOT_AT: usize = 24;
const TEXT_AT: usize = 32;
const CLASS_COUNT_AT: usize = 40;
/// Where the class table starts. It has an [`Extent`] for each class.
pub(super) const HEADER_SIZE: usize = 44;

/// Where a part of a segment starts and ends.
pub(super) type Extent = [u8; 8];

/// The 32-bit word number `index` of `bytes`.
#[inline(always)]
pub(super) fn word(bytes: &[u8], index: usize) -> u32 {
    u32::from_le_bytes(bytes.as_chunks().0[index])
}

#[inline(always)]
pub(super) fn extent(bytes: &[u8]) -> Range<usize> {
    word(bytes, 0) as usize..word(bytes, 1) as usize
}

/// Where the class table of schema `S` ends.
pub(super) const fn table_end<S: Schema>() -> usize {
    HEADER_SIZE + S::CLASSES.len() * size_of::<Extent>()
}

/// A segment is the header, the class table, each class's objects, the text and the lists.
pub(super) struct Header {
    pub text: Range<usize>,
    pub length: usize,
}

impl Header {
    /// Checks all that can be checked without reading past the header.
    pub fn read<S: Schema>(bytes: &[u8]) -> Result<Header, Error> {
        let truncated = |needed| Error::Truncated { length: bytes.len(), needed };
        if bytes.iter().zip(MAGIC).any(|(&byte, magic)| byte != magic) {
            return Err(Error::NotASegment);
        }
        let Some(header) = bytes.first_chunk::<HEADER_SIZE>() else {
            return Err(truncated(HEADER_SIZE));
        };
        let [version, length, classes] =
            [VERSION_AT, LENGTH_AT, CLASS_COUNT_AT].map(|at| word(&header[at..], 0));
        if version != VERSION {
            return Err(Error::Version { found: version });
        }
        let found = u64::from_le_bytes(header[FINGERPRINT_AT..].as_chunks().0[0]);
        if found != S::FINGERPRINT {
            return Err(Error::Schema { found, expected: S::FINGERPRINT });
        }
        let (text, length) = (extent(&header[TEXT_AT..]), length as usize);
        if classes as usize != S::CLASSES.len()
            || ![table_end::<S>(), text.start, text.end, length, MAX_LENGTH].is_sorted()
        {
            return Err(Error::Header);
        }
        if bytes.len() < length {
            return Err(truncated(length));
        }
        if !bytes.as_ptr().addr().is_multiple_of(ALIGNMENT) {
            return Err(Error::Unaligned);
        }
        Ok(Header { text, length })
    }

    /// Fills in the class table and the header of `segment`, but for the root link.
    #[cfg(feature = "alloc")]
    pub fn write<S: Schema>(&self, segment: &mut [u8], classes: &[Range<usize>]) {
        segment[..VERSION_AT].copy_from_slice(&MAGIC);
        segment[FINGERPRINT_AT..ROOT_AT].copy_from_slice(&S::FINGERPRINT.to_le_bytes());
        let mut put = |at: usize, number: usize| {
            segment[at..at + 4].copy_from_slice(&(number as u32).to_le_bytes());
        };
        put(VERSION_AT, VERSION as usize);
        put(LENGTH_AT, self.length);
        put(CLASS_COUNT_AT, classes.len());
        let table = (HEADER_SIZE..).step_by(size_of::<Extent>()).zip(classes);
        for (at, extent) in table.chain([(TEXT_AT, &self.text)]) {
            put(at, extent.start);
            put(at + 4, extent.end);
        }
    }
}
