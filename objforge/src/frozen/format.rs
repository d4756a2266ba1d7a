//! The constants and the header of format version 1. Nothing here may ever change.

use super::Error;

pub(super) const MAGIC: [u8; 8] = *b"UPFROZEN";
pub(super) const VERSION: u32 = 1;
/// The alignment of a segment, and the most that anything in it may need.
pub(super) const ALIGNMENT: usize = 16;
/// The size of a class number or a link, and the least alignment of a record.
pub(super) const WORD: usize = 4;
/// The longest segment in which every distance fits a link.
pub(super) const MAX_LENGTH: usize = i32::MAX as usize;

const VERSION_AT: usize = 8;
pub(super) const ROOT_AT: usize = 12;
/// Where the header's four 64-bit numbers are: the fingerprint and the three ends.
const NUMBERS_AT: usize = 16;
pub(super) const HEADER_SIZE: usize = 48;

/// Where each part of a segment ends. The parts are the header, the records, the text and the map
/// of object starts, in that order.
pub(super) struct Header {
    pub records_end: usize,
    pub text_end: usize,
    pub length: usize,
}

/// The size of the map, which has a bit for each word up to the end of the records.
pub(super) const fn map_size(records_end: usize) -> usize {
    (records_end / WORD).div_ceil(8)
}

impl Header {
    /// Checks all that can be checked without reading past the header.
    pub fn read(bytes: &[u8], expected: u64) -> Result<Header, Error> {
        let truncated = |needed| Error::Truncated { length: bytes.len(), needed };
        if bytes.iter().zip(MAGIC).any(|(&byte, magic)| byte != magic) {
            return Err(Error::NotASegment);
        }
        let Some(header) = bytes.first_chunk::<HEADER_SIZE>() else {
            return Err(truncated(HEADER_SIZE));
        };
        let version = u32::from_le_bytes(header[VERSION_AT..].as_chunks().0[0]);
        if version != VERSION {
            return Err(Error::Version { found: version });
        }
        let numbers = header[NUMBERS_AT..].as_chunks().0;
        let [found, ends @ ..] = [0, 1, 2, 3].map(|index| u64::from_le_bytes(numbers[index]));
        if found != expected {
            return Err(Error::Schema { found, expected });
        }
        if !ends.is_sorted() || ends[2] > MAX_LENGTH as u64 {
            return Err(Error::Header);
        }
        let [records_end, text_end, length] = ends.map(|end| end as usize);
        if records_end < HEADER_SIZE
            || !records_end.is_multiple_of(WORD)
            || length - text_end != map_size(records_end)
        {
            return Err(Error::Header);
        }
        if bytes.len() < length {
            return Err(truncated(length));
        }
        if !bytes.as_ptr().addr().is_multiple_of(ALIGNMENT) {
            return Err(Error::Unaligned);
        }
        Ok(Header { records_end, text_end, length })
    }

    /// Fills in the header of `segment`, but for the root link.
    #[cfg(feature = "alloc")]
    pub fn write(&self, segment: &mut [u8], fingerprint: u64) {
        let ends = [self.records_end, self.text_end, self.length].map(|end| end as u64);
        let numbers = [fingerprint, ends[0], ends[1], ends[2]].map(u64::to_le_bytes);
        segment[..VERSION_AT].copy_from_slice(&MAGIC);
        segment[VERSION_AT..ROOT_AT].copy_from_slice(&VERSION.to_le_bytes());
        segment[NUMBERS_AT..HEADER_SIZE].copy_from_slice(numbers.as_flattened());
    }
}
