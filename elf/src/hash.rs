//! The two hash tables that lead from a name to candidate symbols: GNU's and the gABI's.

use object::elf;

use crate::error::Result;
use crate::span::Span;
use crate::{Class, Dynamic, Error, Part};

const SHORT: Error = Error::Malformed(Part::HashTable, "it runs past its segment");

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

/// `hash * 33 + byte` for each byte, from 5381. C++ names are long, so it takes eight at a time,
/// combining neighbours in lanes that are too wide to overflow.
#[inline]
fn gnu_hash(bytes: &[u8]) -> u32 {
    const BYTES: u64 = 0x00ff_00ff_00ff_00ff;
    const PAIRS: u64 = 0x0000_ffff_0000_ffff;
    let step =
        |hash: u32, width, next| hash.wrapping_mul(33_u32.wrapping_pow(width)).wrapping_add(next);
    let (words, rest) = bytes.as_chunks();
    let hash = words.iter().map(|word| u64::from_le_bytes(*word)).fold(5381, |hash, word| {
        let pairs = (word & BYTES) * 33 + (word >> 8 & BYTES);
        let quads = (pairs & PAIRS) * (33 * 33) + (pairs >> 16 & PAIRS);
        step(hash, 8, step(quads as u32, 4, (quads >> 32) as u32))
    });
    rest.iter().fold(hash, |hash, &byte| step(hash, 1, byte.into()))
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum HashTable<'a> {
    Gnu(GnuTable<'a>),
    SysV(SysVTable<'a>),
    /// The object exports nothing.
    Absent,
}

impl<'a> HashTable<'a> {
    pub(crate) fn read(dynamic: &Dynamic<'a>) -> Result<Self> {
        if let Some(table) = dynamic.open_table(Part::HashTable, elf::DT_GNU_HASH)? {
            GnuTable::read(dynamic.elf.class(), table).map(Self::Gnu)
        } else if let Some(table) = dynamic.open_table(Part::HashTable, elf::DT_HASH)? {
            SysVTable::read(table).map(Self::SysV).ok_or(SHORT)
        } else {
            Ok(Self::Absent)
        }
    }

    /// Offers `accept` the index of each symbol that may have this name, until it takes one.
    #[inline]
    pub(crate) fn find<T>(
        &self,
        name: &Name<'_>,
        accept: impl FnMut(u32) -> Option<T>,
    ) -> Option<T> {
        match self {
            Self::Gnu(table) => table.find(name.hash, accept),
            Self::SysV(table) => table.find(elf::hash(name.bytes), accept),
            Self::Absent => None,
        }
    }

    /// False if no symbol has such a hash.
    #[inline]
    pub(crate) fn may_have(&self, hash: PartialHash) -> bool {
        match self {
            Self::Gnu(table) => {
                [hash.0, hash.0 | 1].into_iter().any(|hash| table.find(hash, Some).is_some())
            }
            Self::SysV(_) => true,
            Self::Absent => false,
        }
    }

    #[inline]
    pub(crate) fn stored_hash(&self, index: u32) -> Option<PartialHash> {
        match self {
            Self::Gnu(table) => table.hash_of(index).map(PartialHash::of),
            _ => None,
        }
    }

    /// The index of the first symbol that a search can find.
    pub(crate) fn first_symbol(&self) -> u32 {
        match self {
            Self::Gnu(table) => table.first_symbol,
            _ => 1,
        }
    }

    pub(crate) fn bucket_count(&self) -> usize {
        match self {
            Self::Gnu(GnuTable { buckets, .. }) | Self::SysV(SysVTable { buckets, .. }) => {
                buckets.len() / 4
            }
            Self::Absent => 0,
        }
    }

    /// How many symbols the table accounts for. Nothing else in a loaded object gives a count.
    pub(crate) fn symbol_count(&self) -> Result<u32> {
        match self {
            Self::Gnu(table) => table.symbol_count().ok_or(SHORT),
            Self::SysV(table) => Ok((table.chains.len() / 4) as u32),
            Self::Absent => Ok(0),
        }
    }
}

/// `DT_GNU_HASH`: a Bloom filter, then buckets that each name the first of a run of symbols, then
/// each symbol's hash with the lowest bit marking the end of its run.
#[derive(Clone, Copy, Debug)]
pub(crate) struct GnuTable<'a> {
    class: Class,
    bloom: Span<'a>,
    bloom_mask: u32,
    bloom_shift: u32,
    buckets: Span<'a>,
    hashes: Span<'a>,
    first_symbol: u32,
}

impl<'a> GnuTable<'a> {
    fn read(class: Class, table: Span<'a>) -> Result<Self> {
        let header: [u32; 4] = table.read(0).ok_or(SHORT)?;
        let [bucket_count, first_symbol, bloom_count, bloom_shift] = header.map(u32::from_le);
        if !bloom_count.is_power_of_two() || bloom_shift >= 32 {
            return Err(Error::Malformed(Part::HashTable, "its Bloom filter has a wrong shape"));
        }
        let bloom_size = u64::from(bloom_count) * class.word_size() as u64;
        let buckets_size = u64::from(bucket_count) * 4;
        Ok(Self {
            class,
            bloom: table.range(16, bloom_size).ok_or(SHORT)?,
            bloom_mask: bloom_count - 1,
            bloom_shift,
            buckets: table.range(16 + bloom_size, buckets_size).ok_or(SHORT)?,
            hashes: table.skip(16 + bloom_size + buckets_size).ok_or(SHORT)?,
            first_symbol,
        })
    }

    #[inline]
    fn may_have(&self, hash: u32) -> bool {
        let probe = |class: Class| {
            let bits = 8 * class.word_size() as u32;
            let word = self.bloom.word(class, ((hash / bits) & self.bloom_mask) as usize);
            let mask = 1 << (hash % bits) | 1 << ((hash >> self.bloom_shift) % bits);
            word.is_some_and(|word| word & mask == mask)
        };
        // Two calls, so that each divides by a constant.
        match self.class {
            Class::Elf32 => probe(Class::Elf32),
            Class::Elf64 => probe(Class::Elf64),
        }
    }

    #[inline]
    fn hash_of(&self, index: u32) -> Option<u32> {
        self.hashes.u32(index.checked_sub(self.first_symbol)? as usize)
    }

    #[inline]
    fn find<T>(&self, hash: u32, mut accept: impl FnMut(u32) -> Option<T>) -> Option<T> {
        if !self.may_have(hash) {
            return None;
        }
        let mut index = bucket(self.buckets, hash)?;
        loop {
            let stored = self.hash_of(index)?;
            if stored | 1 == hash | 1
                && let Some(found) = accept(index)
            {
                return Some(found);
            }
            if stored & 1 != 0 {
                return None;
            }
            index = index.checked_add(1)?;
        }
    }

    fn symbol_count(&self) -> Option<u32> {
        let starts = (0..).map_while(|bucket| self.buckets.u32(bucket));
        let Some(mut last) = starts.max().filter(|&start| start != 0) else {
            return Some(self.first_symbol);
        };
        while self.hash_of(last)? & 1 == 0 {
            last = last.checked_add(1)?;
        }
        last.checked_add(1)
    }
}

/// `DT_HASH` (gABI, "Hash Table"): buckets, then for each symbol the next one in its bucket.
#[derive(Clone, Copy, Debug)]
pub(crate) struct SysVTable<'a> {
    buckets: Span<'a>,
    chains: Span<'a>,
}

impl<'a> SysVTable<'a> {
    fn read(table: Span<'a>) -> Option<Self> {
        let (buckets, chains) = (u64::from(table.u32(0)?) * 4, u64::from(table.u32(1)?) * 4);
        Some(Self { buckets: table.range(8, buckets)?, chains: table.range(8 + buckets, chains)? })
    }

    fn find<T>(&self, hash: u32, accept: impl FnMut(u32) -> Option<T>) -> Option<T> {
        let next = |&index: &u32| self.chains.u32(index as usize).filter(|&next| next != 0);
        // A chain with more links than there are symbols is a loop.
        core::iter::successors(bucket(self.buckets, hash), next)
            .take(self.chains.len() / 4)
            .find_map(accept)
    }
}

/// The first symbol in a hash's bucket, unless the bucket is empty.
#[inline]
fn bucket(buckets: Span<'_>, hash: u32) -> Option<u32> {
    let bucket = hash.checked_rem((buckets.len() / 4) as u32)?;
    buckets.u32(bucket as usize).filter(|&index| index != 0)
}

#[cfg(test)]
mod tests {
    #[test]
    fn wide_hash_agrees_with_the_definition_at_every_length() {
        let bytes: [u8; 40] = core::array::from_fn(|index| 255 - (index * index % 7) as u8);
        for length in 0..=bytes.len() {
            assert_eq!(super::gnu_hash(&bytes[..length]), object::elf::gnu_hash(&bytes[..length]));
        }
    }
}
