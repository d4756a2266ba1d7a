//! One hash table over every symbol of a scope, for loads so large that asking each object in turn
//! would cost more than building it.
//!
//! It is only ever a hint. It names the first symbol with a similar hash, so no earlier object can
//! define the name; if that symbol does not fit, the ordinary search goes on from there.

use alloc::vec::Vec;

use underpin_elf::{Name, PartialHash};

use crate::arch;
use crate::fallible::try_filled;
use crate::object::Object;
use crate::shared::Shared;

/// Adding a symbol costs about as much as asking this many objects for one.
const PROBES_PER_INSERTION: usize = 5;
/// How many insertions are prefetched ahead.
const LOOKAHEAD: u32 = 16;

const SYMBOL_BITS: u32 = 24;
const POSITION_BITS: u32 = 16;
const TAG_SHIFT: u32 = SYMBOL_BITS + POSITION_BITS;

/// A symbol of an object in the scope.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Hint {
    pub position: usize,
    pub symbol: u32,
    _enabled: Enabled,
}

pub(crate) struct Index {
    /// Open addressing. A slot is 0, or from the top a tag, a position and a symbol's index.
    slots: Vec<u64>,
    _enabled: Enabled,
}

/// Without the feature no index or hint can exist, so the compiler drops all that would use one.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Enabled {
    #[cfg(feature = "symbol-index")]
    Yes,
}

#[cfg(feature = "symbol-index")]
const ENABLED: Option<Enabled> = Some(Enabled::Yes);
#[cfg(not(feature = "symbol-index"))]
const ENABLED: Option<Enabled> = None;

impl Index {
    /// An index, if it would pay for `look_ups` searches of `scope` and there is room for it.
    pub fn if_worthwhile(scope: &[Shared<Object>], look_ups: usize) -> Option<Self> {
        let _enabled = ENABLED?;
        let estimate: usize = scope.iter().map(|object| object.symbols.estimated_count()).sum();
        if look_ups.saturating_mul(scope.len() / 2) <= estimate.saturating_mul(PROBES_PER_INSERTION)
            || scope.len() >> POSITION_BITS != 0
        {
            return None;
        }
        let mut ranges = try_filled(0..0, scope.len()).ok()?;
        for (range, object) in ranges.iter_mut().zip(scope) {
            *range =
                object.symbols.searchable().ok().filter(|range| range.end >> SYMBOL_BITS == 0)?;
        }
        let count: usize = ranges.iter().map(|range| range.len()).sum();
        let mut index = Self { slots: try_filled(0, count + count / 2 + 1).ok()?, _enabled };
        for (position, (object, range)) in scope.iter().zip(ranges).enumerate() {
            for symbol in range {
                if let Some(ahead) = object.symbols.stored_hash(symbol + LOOKAHEAD) {
                    index.prefetch(ahead);
                }
                if let Some(hash) =
                    object.symbols.stored_hash(symbol).or_else(|| hash_by_name(object, symbol))
                {
                    index.insert(hash, Hint { position, symbol, _enabled });
                }
            }
        }
        Some(index)
    }

    /// Where the search for a hash starts, and the tag that it looks for.
    #[inline]
    fn home(&self, hash: PartialHash) -> (usize, u64) {
        let mixed = hash.get().wrapping_mul(0x9e37_79b1);
        let slot = (u64::from(mixed) * self.slots.len() as u64) >> 32;
        (slot as usize, u64::from(hash.get() & 0x00ff_ffff | 1))
    }

    /// The slot with this hash's tag, or the empty one where it would go. There is always one.
    #[inline]
    fn probe(&self, hash: PartialHash) -> (usize, u64) {
        let (mut slot, tag) = self.home(hash);
        while self.slots[slot] != 0 && self.slots[slot] >> TAG_SHIFT != tag {
            slot = if slot + 1 == self.slots.len() { 0 } else { slot + 1 };
        }
        (slot, tag)
    }

    fn insert(&mut self, hash: PartialHash, hint: Hint) {
        let (slot, tag) = self.probe(hash);
        if self.slots[slot] == 0 {
            self.slots[slot] =
                tag << TAG_SHIFT | (hint.position as u64) << SYMBOL_BITS | u64::from(hint.symbol);
        }
    }

    #[inline]
    pub fn prefetch(&self, hash: PartialHash) {
        arch::prefetch(self.slots.as_ptr().wrapping_add(self.home(hash).0).cast());
    }

    /// `None` if nothing in the scope defines a name with this hash.
    #[inline]
    pub fn get(&self, hash: PartialHash) -> Option<Hint> {
        let found = Some(self.slots[self.probe(hash).0]).filter(|&found| found != 0)?;
        let position = (found >> SYMBOL_BITS) as usize & ((1 << POSITION_BITS) - 1);
        Some(Hint {
            position,
            symbol: found as u32 & ((1 << SYMBOL_BITS) - 1),
            _enabled: self._enabled,
        })
    }
}

/// For an object with only the System V table, which stores no hashes.
fn hash_by_name(object: &Object, index: u32) -> Option<PartialHash> {
    let symbol = object
        .symbols
        .get(index)
        .ok()
        .filter(|symbol| symbol.is_defined() || symbol.value() != 0)?;
    Some(Name::new(object.symbols.name(&symbol).ok()?.to_bytes()).partial_hash())
}
