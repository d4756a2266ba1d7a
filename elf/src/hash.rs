//! The two hash tables that lead from a name to candidate symbols: GNU's and the gABI's.

use object::elf;

use crate::error::Result;
use crate::name::PartialHash;
use crate::span::Span;
use crate::{Class, Dynamic, Error, Name, Part};

const SHORT: Error = Error::Malformed(Part::HashTable, "it runs past its segment");

/// A quick test of whether an object may define a name, small enough to keep one for each object
/// of a search. It is the GNU table's Bloom filter; an object without one always passes.
#[derive(Clone, Copy, Debug)]
pub struct Filter<'a> {
    words: Span<'a>,
    mask: u32,
    shift: u32,
}

impl Filter<'_> {
    const PASS_ALL: Self = Self { words: Span::new(&[0xff; 8]), mask: 0, shift: 1 };

    /// False if the object certainly does not define this name.
    #[inline(always)]
    pub fn may_have(&self, name: &Name<'_>) -> bool {
        self.probe(name.hash(), 0b01)
    }

    /// False if the object certainly defines no name with this hash.
    #[inline(always)]
    pub fn may_have_similar(&self, hash: PartialHash) -> bool {
        self.probe(hash.get(), 0b11)
    }

    #[inline(always)]
    fn probe(&self, hash: u32, first_bits: u64) -> bool {
        let word = self.words.word(Class::Elf64, ((hash / 64) & self.mask) as usize).unwrap_or(0);
        let has_second = word >> ((hash >> self.shift) % 64) & 1;
        (word >> (hash % 64) & first_bits) * has_second != 0
    }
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

    /// The first symbol that may have this name.
    #[inline(always)]
    pub(crate) fn first_candidate(&self, name: &Name<'_>) -> Option<Candidate> {
        match self {
            Self::Gnu(table) => table.first_candidate(name.hash()),
            Self::SysV(table) => table.first_candidate(name),
            Self::Absent => None,
        }
    }

    /// The same, for a name that has passed the Bloom filter.
    #[inline(always)]
    pub(crate) fn first_in_bucket(&self, name: &Name<'_>) -> Option<u32> {
        match self {
            Self::Gnu(table) => table.scan(bucket(table.buckets, name.hash())?, name.hash()),
            _ => Some(self.first_candidate(name)?.index),
        }
    }

    /// The next one.
    #[inline(never)]
    pub(crate) fn next_candidate(&self, name: &Name<'_>, last: Candidate) -> Option<Candidate> {
        let index = match self {
            Self::Gnu(table) if table.hash_of(last.index)? & 1 == 0 => {
                table.scan(last.index.checked_add(1)?, name.hash())?
            }
            // A chain with more links than there are symbols is a loop.
            Self::SysV(table) if (last.passed as usize) < table.chains.len() / 4 => {
                table.chains.u32(last.index as usize).filter(|&next| next != 0)?
            }
            _ => return None,
        };
        Some(Candidate { index, passed: last.passed.checked_add(1)? })
    }

    /// False if no symbol has such a hash.
    #[inline(never)]
    pub(crate) fn may_have(&self, hash: PartialHash) -> bool {
        match self {
            Self::Gnu(table) => (0..2).any(|bit| table.first_candidate(hash.get() | bit).is_some()),
            Self::SysV(_) => true,
            Self::Absent => false,
        }
    }

    pub(crate) fn filter(&self) -> Filter<'a> {
        match *self {
            // With no shift, the second bit would also depend on the one that a partial hash lacks.
            Self::Gnu(table) if table.class == Class::Elf64 && table.bloom_shift != 0 => {
                Filter { words: table.bloom, mask: table.bloom_mask, shift: table.bloom_shift }
            }
            _ => Filter::PASS_ALL,
        }
    }

    /// The whole hash of each of the first `count` symbols that a GNU table covers. The table keeps
    /// all but the lowest bit, and which bucket leads to the symbol gives that away, unless there is
    /// only one.
    #[inline]
    pub(crate) fn whole_hashes(&self, count: u32) -> Option<impl Iterator<Item = u32> + use<'a>> {
        let Self::Gnu(table) = *self else { return None };
        let mut run = table.first_symbol;
        let whole = move |index| {
            let stored = table.hash_of(index).unwrap_or(1);
            let hash = stored & !1 | u32::from(bucket(table.buckets, stored & !1) != Some(run));
            run = if stored & 1 == 0 { run } else { index + 1 };
            hash
        };
        (table.buckets.len() > 4).then(|| (table.first_symbol..count).map(whole))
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

    #[inline(always)]
    fn first_candidate(&self, hash: u32) -> Option<Candidate> {
        if !self.may_have(hash) {
            return None;
        }
        Some(Candidate { index: self.scan(bucket(self.buckets, hash)?, hash)?, passed: 0 })
    }

    /// The first symbol with this hash, from `index` to the end of its run.
    #[inline(always)]
    fn scan(&self, index: u32, hash: u32) -> Option<u32> {
        let mut at = index.checked_sub(self.first_symbol)? as usize;
        loop {
            let stored = self.hashes.u32(at)?;
            if stored | 1 == hash | 1 {
                return u32::try_from(at).ok()?.checked_add(self.first_symbol);
            }
            if stored & 1 != 0 {
                return None;
            }
            at += 1;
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

    #[inline(never)]
    fn first_candidate(&self, name: &Name<'_>) -> Option<Candidate> {
        Some(Candidate { index: bucket(self.buckets, elf::hash(name.as_bytes()))?, passed: 0 })
    }
}

/// A place in the search for a name.
#[derive(Clone, Copy)]
pub(crate) struct Candidate {
    /// The symbol that may have the name.
    pub index: u32,
    /// How many came before it.
    passed: u32,
}

/// The first symbol in a hash's bucket, unless the bucket is empty.
#[inline]
fn bucket(buckets: Span<'_>, hash: u32) -> Option<u32> {
    let bucket = hash.checked_rem((buckets.len() / 4) as u32)?;
    buckets.u32(bucket as usize).filter(|&index| index != 0)
}
