//! Reads `ld.so.cache`, the index from library names to paths that `ldconfig` writes.
//!
//! A damaged cache is treated as one that lacks the name, and the search goes on.

use core::cmp::Ordering;
use core::ffi::CStr;

use super::Settings;

const MAGIC: &[u8] = b"glibc-ld.so.cache1.1";
const COUNT_AT: usize = 20;
const EXTENSIONS_AT: usize = 32;
const ENTRIES_AT: usize = 48;
const ENTRY_SIZE: usize = 24;

/// Before glibc 2.32 the file began with a table in an older format.
const OLD_MAGIC: &[u8] = b"ld.so-1.7.0";

/// In the high word of an entry's capabilities: the low word numbers a `glibc-hwcaps` subdirectory.
const IN_HWCAPS_DIRECTORY: u32 = 1 << 30;
const HWCAPS_EXTENSION: u32 = 1;

/// The best path for `name` on this architecture and processor.
pub(super) fn look_up<'a>(
    file: &'a [u8],
    name: &[u8],
    settings: &Settings<'_>,
) -> Option<&'a [u8]> {
    let cache = Cache::new(file)?;
    let count = cache.offset(COUNT_AT)?;
    let entries = cache.0.get(ENTRIES_AT..)?.as_chunks::<ENTRY_SIZE>().0.get(..count)?;
    let order = |entry: &[u8; ENTRY_SIZE]| {
        compare(cache.string(Entry::new(entry).name).unwrap_or_default(), name)
    };
    let first = entries.partition_point(|entry| order(entry).is_gt());
    entries[first..]
        .iter()
        .take_while(|entry| order(entry).is_eq())
        .map(Entry::new)
        .filter(|entry| entry.flags == settings.cache_flags)
        .filter_map(|entry| Some((cache.rank(&entry, settings)?, cache.string(entry.path)?)))
        .min_by_key(|(rank, _)| *rank)
        .map(|(_, path)| path)
}

struct Entry {
    flags: u32,
    name: u32,
    path: u32,
    capabilities: [u32; 2],
}

impl Entry {
    fn new(bytes: &[u8; ENTRY_SIZE]) -> Self {
        let word = |index: usize| u32::from_le_bytes(bytes.as_chunks().0[index]);
        Self { flags: word(0), name: word(1), path: word(2), capabilities: [word(4), word(5)] }
    }
}

/// The bytes from the header on, which is where offsets count from.
struct Cache<'a>(&'a [u8]);

impl<'a> Cache<'a> {
    fn new(mut file: &'a [u8]) -> Option<Self> {
        if file.starts_with(OLD_MAGIC) {
            let old_size = Self(file).offset(12)?.checked_mul(12)?.checked_add(16)?;
            file = file.get(old_size.checked_next_multiple_of(8)?..)?;
        }
        file.starts_with(MAGIC).then_some(Self(file))
    }

    fn word(&self, at: usize) -> Option<u32> {
        self.0.get(at..)?.first_chunk().copied().map(u32::from_le_bytes)
    }

    fn offset(&self, at: usize) -> Option<usize> {
        self.word(at)?.try_into().ok()
    }

    fn string(&self, at: u32) -> Option<&'a [u8]> {
        Some(CStr::from_bytes_until_nul(self.0.get(at as usize..)?).ok()?.to_bytes())
    }

    /// Lower is better; `None` if the processor cannot run the entry.
    fn rank(&self, entry: &Entry, settings: &Settings<'_>) -> Option<usize> {
        match entry.capabilities {
            [0, 0] => Some(usize::MAX),
            [index, high] if high & IN_HWCAPS_DIRECTORY != 0 => {
                let directory = self.hwcaps_directory(index as usize)?;
                settings.hwcaps?().iter().position(|level| level.as_bytes() == directory)
            }
            _ => None,
        }
    }

    fn hwcaps_directory(&self, index: usize) -> Option<&'a [u8]> {
        // A magic number, a count, then four words a section: tag, flags, offset, size.
        let extensions = Self(self.0.get(self.offset(EXTENSIONS_AT)?..)?);
        let sections = extensions.0.get(8..)?.chunks_exact(16).take(extensions.offset(4)?);
        let section =
            sections.map(Self).find(|section| section.word(0) == Some(HWCAPS_EXTENSION))?;
        let names = Self(self.0.get(section.offset(8)?..)?.get(..section.offset(12)?)?);
        self.string(names.word(index.checked_mul(4)?)?)
    }
}

/// The order of the entries, reversed: runs of digits compare as numbers and above other bytes, and
/// other bytes compare as the `char` of the machine that wrote the cache.
fn compare(mut left: &[u8], mut right: &[u8]) -> Ordering {
    #[derive(PartialEq, Eq, PartialOrd, Ord)]
    enum Piece {
        Byte(core::ffi::c_char),
        Number(u64),
    }
    fn next(text: &mut &[u8]) -> Piece {
        let digits = text.iter().take_while(|byte| byte.is_ascii_digit()).count();
        if digits == 0 {
            return Piece::Byte(text.split_off_first().map_or(0, |&byte| byte as _));
        }
        let (number, rest) = text.split_at(digits);
        *text = rest;
        Piece::Number(
            number.iter().fold(0, |sum, digit| {
                sum.saturating_mul(10).saturating_add(u64::from(digit - b'0'))
            }),
        )
    }
    let shared = left
        .iter()
        .zip(right)
        .take_while(|(one, other)| one == other && !one.is_ascii_digit())
        .count();
    (left, right) = (&left[shared..], &right[shared..]);
    while !(left.is_empty() && right.is_empty()) {
        match next(&mut left).cmp(&next(&mut right)) {
            Ordering::Equal => {}
            unequal => return unequal,
        }
    }
    Ordering::Equal
}
