//! One Bloom filter over every symbol of the start-up objects, which come first in nearly every scope.
//!
//! Each reference of a library to its own symbol must be checked against all of them. The
//! objects' own filters take a step each, and between them pass about half of all names.

use alloc::vec::Vec;

use underpin_elf::__private::PartialHash;

use crate::state::{Loader, Object};
use crate::support::{Shared, try_filled};

/// At this load, about one name in twenty passes wrongly.
const SYMBOLS_PER_WORD: usize = 8;

pub(crate) struct StartupFilter {
    /// Their number is a power of two.
    words: Vec<u64>,
}

impl StartupFilter {
    /// `None` without the memory, or if an object has no GNU hash table to take hashes from.
    fn new(objects: &[Shared<Object>]) -> Option<Self> {
        let mut ends = try_filled(0, objects.len()).ok()?;
        for (end, object) in ends.iter_mut().zip(objects) {
            *end = object.symbols.searchable().ok()?.end;
        }
        let count: usize = ends.iter().map(|&end| end as usize).sum();
        let words = try_filled(0, (count / SYMBOLS_PER_WORD).next_power_of_two()).ok()?;
        let mut startup_filter = Self { words };
        for (end, object) in ends.into_iter().zip(objects) {
            for symbol in object.symbols.first_searchable()..end {
                let (word, bits) = startup_filter.place(object.symbols.stored_hash(symbol)?);
                startup_filter.words[word] |= bits;
            }
        }
        Some(startup_filter)
    }

    #[inline(always)]
    fn place(&self, hash: PartialHash) -> (usize, u64) {
        let mixed = u64::from(hash.get()).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let word = (mixed >> 28) as usize & (self.words.len() - 1);
        (word, 1 << (mixed >> 58) | 1 << (mixed >> 52 & 63))
    }

    /// False if no start-up object defines a name with this hash.
    #[inline(always)]
    pub fn may_have(&self, hash: PartialHash) -> bool {
        let (word, bits) = self.place(hash);
        self.words[word] & bits == bits
    }
}

impl Loader {
    #[inline(always)]
    pub(crate) fn startup_filter(&self) -> Option<&StartupFilter> {
        self.startup_filter.get().filter(|_| cfg!(feature = "fast-lookup"))?.as_ref()
    }

    /// Builds the filter, if that costs less than it saves `look_ups` searches.
    pub(crate) fn consider_startup_filter(&'static self, look_ups: usize) {
        let startup = self.startup();
        let symbols = || startup.iter().map(|object| object.symbols.estimated_count()).sum();
        if cfg!(feature = "fast-lookup")
            && self.startup_filter.get().is_none()
            && look_ups.saturating_mul(startup.len()) > symbols()
        {
            let _ = self.once(&self.startup_filter, || Ok::<_, ()>(StartupFilter::new(startup)));
        }
    }
}
