//! Symbol names, and their GNU hash.

use crate::span::{Span, first_zero_byte};

/// A symbol name with its hash, computed once for a search through many objects.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Name<'a> {
    bytes: &'a [u8],
    hash: u32,
}

impl<'a> Name<'a> {
    /// Hashes a name, given without its terminator.
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, hash: gnu_hash(bytes) }
    }

    /// The string at the start of `table`, measured and hashed in one pass.
    #[inline(always)]
    pub(crate) fn at_start_of(table: Span<'a>) -> Option<Self> {
        let (mut hash, mut length) = (HASH_OF_NOTHING, 0);
        while let Some(word) = table.read(length).map(u64::from_le) {
            if let Some(count) = first_zero_byte(word) {
                let hash = absorb(hash, word << (63 - 8 * count) << 1, count as usize);
                return Some(Self { bytes: table.take(length + u64::from(count))?.bytes(), hash });
            }
            (hash, length) = (absorb(hash, word, 8), length + 8);
        }
        Self::at_end_of(table)
    }

    #[cold]
    fn at_end_of(table: Span<'a>) -> Option<Self> {
        Some(Self::new(table.string(0)?.to_bytes()))
    }

    /// The name itself.
    #[inline]
    pub fn as_bytes(&self) -> &'a [u8] {
        self.bytes
    }

    /// Its GNU hash.
    #[inline]
    pub fn hash(&self) -> u32 {
        self.hash
    }

    /// The part of its hash that a GNU hash table stores.
    #[doc(hidden)]
    #[inline]
    pub fn partial_hash(&self) -> PartialHash {
        PartialHash::of(self.hash)
    }
}

/// A GNU hash less its lowest bit. A table stores that much beside each symbol, so objects can be
/// asked about each other's symbols without reading a name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PartialHash(u32);

impl PartialHash {
    #[inline]
    pub(crate) fn of(hash: u32) -> Self {
        Self(hash & !1)
    }

    /// The hash, with its lowest bit clear.
    #[inline]
    pub fn get(self) -> u32 {
        self.0
    }
}

const HASH_OF_NOTHING: u32 = 5381;

/// `hash * 33 + byte` for each byte.
#[inline]
fn gnu_hash(bytes: &[u8]) -> u32 {
    let (words, rest) = bytes.as_chunks();
    let hash =
        words.iter().fold(HASH_OF_NOTHING, |hash, word| absorb(hash, u64::from_le_bytes(*word), 8));
    let count = rest.len();
    let top = if let Some(last) = bytes.last_chunk() {
        u64::from_le_bytes(*last) & !(u64::MAX >> (8 * count))
    } else if let (Some(first), Some(last)) = (bytes.first_chunk(), bytes.last_chunk()) {
        // The two halves overlap, and agree where they do.
        let [first, last] = [first, last].map(|half| u64::from(u32::from_le_bytes(*half)));
        first << (64 - 8 * count) | last << 32
    } else {
        rest.iter().fold(0, |top, &byte| top >> 8 | u64::from(byte) << 56)
    };
    absorb(hash, top, count)
}

/// Adds the top `count` bytes of `word`, whose others are zero, to a hash. C++ names are long, so
/// it combines neighbours in lanes that are too wide to overflow.
#[inline(always)]
fn absorb(hash: u32, word: u64, count: usize) -> u32 {
    const BYTES: u64 = 0x00ff_00ff_00ff_00ff;
    const PAIRS: u64 = 0x0000_ffff_0000_ffff;
    const POWERS: [u32; 9] = {
        let (mut powers, mut exponent) = ([1; 9], 1);
        while exponent < 9 {
            powers[exponent] = 33_u32.wrapping_pow(exponent as u32);
            exponent += 1;
        }
        powers
    };
    let pairs = (word & BYTES) * 33 + (word >> 8 & BYTES);
    let quads = (pairs & PAIRS) * (33 * 33) + (pairs >> 16 & PAIRS);
    let all = (quads as u32).wrapping_mul(POWERS[4]).wrapping_add((quads >> 32) as u32);
    hash.wrapping_mul(POWERS[count]).wrapping_add(all)
}

#[cfg(test)]
mod tests {
    #[test]
    fn wide_hash_agrees_with_the_definition_at_every_length() {
        let bytes: [u8; 40] = core::array::from_fn(|index| 255 - (index * index % 7) as u8);
        for length in 0..=bytes.len() {
            assert_eq!(super::gnu_hash(&bytes[..length]), object::elf::gnu_hash(&bytes[..length]));
            let mut table = bytes;
            table.iter_mut().skip(length).step_by(2).for_each(|byte| *byte = 0);
            let expected = (length < table.len()).then(|| super::Name::new(&bytes[..length]));
            assert_eq!(super::Name::at_start_of(super::Span::new(&table)), expected);
        }
    }
}
