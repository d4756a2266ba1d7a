//! One hash table over every symbol of a scope, for loads so large that asking each object in turn
//! would cost more than building it.
//!
//! It is only ever a hint. It names the first symbol with a similar hash, so no earlier object can
//! define the name; if that symbol does not fit, the ordinary search goes on from there.

use alloc::vec::Vec;
use core::ops::Range;

use underpin_elf::__private::PartialHash;
use underpin_elf::Name;

use crate::arch;
use crate::state::Object;
use crate::support::{Shared, try_filled};

/// Adding a symbol costs about as much as asking this many objects for one.
const PROBES_PER_INSERTION: usize = 8;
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

impl Hint {
    /// Whether hints are compiled in.
    pub const ARE_USED: bool = ENABLED.is_some();

    /// A hint that was found without an index.
    #[inline(always)]
    pub fn new(position: usize, symbol: u32) -> Option<Self> {
        Some(Self { position, symbol, _enabled: ENABLED? })
    }
}

pub(crate) struct Index {
    /// Open addressing. A slot is 0, or from the top a tag, a position and a symbol's index.
    slots: Vec<u64>,
    _enabled: Enabled,
}

/// Without the feature no index or hint can exist, so the compiler drops all that would use one.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Enabled {
    #[cfg(feature = "fast-lookup")]
    Yes,
}

#[cfg(feature = "fast-lookup")]
const ENABLED: Option<Enabled> = Some(Enabled::Yes);
#[cfg(not(feature = "fast-lookup"))]
const ENABLED: Option<Enabled> = None;

impl Index {
    /// An index, if it would pay for `look_ups` searches of `scope` and there is room for it.
    #[inline(never)]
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
            index.add(object, position, range);
        }
        Some(index)
    }

    fn add(&mut self, object: &Object, position: usize, symbols: Range<u32>) {
        if let Some(hashes) = object.symbols.stored_hashes(symbols.end) {
            for (symbol, hash) in symbols.zip(hashes) {
                if let Some(ahead) = object.symbols.stored_hash(symbol + LOOKAHEAD) {
                    self.prefetch(ahead);
                }
                self.insert(hash, position, symbol);
            }
        } else {
            for symbol in symbols {
                if let Some(name) = definition_name(object, symbol) {
                    self.insert(name.hash(), position, symbol);
                }
            }
        }
    }

    /// Where the search for a hash starts, whatever its lowest bit.
    #[inline(always)]
    fn home(&self, hash: u32) -> usize {
        let mixed = (hash >> 1).wrapping_mul(0x9e37_79b1);
        ((u64::from(mixed) * self.slots.len() as u64) >> 32) as usize
    }

    /// The first slot whose tag agrees with the hash in the bits of `known`, or else the empty one
    /// that ends the search. There is always one. Whatever it passes was inserted earlier.
    #[inline(always)]
    fn probe(&self, hash: u32, known: u64) -> usize {
        let (mut slot, tag) = (self.home(hash), u64::from(hash) << TAG_SHIFT);
        while self.slots[slot] != 0 && (self.slots[slot] ^ tag) & known << TAG_SHIFT != 0 {
            slot = if slot + 1 == self.slots.len() { 0 } else { slot + 1 };
        }
        slot
    }

    #[inline(always)]
    fn insert(&mut self, hash: u32, position: usize, symbol: u32) {
        let slot = self.probe(hash, !0);
        if self.slots[slot] == 0 {
            let place = (position as u64) << SYMBOL_BITS | u64::from(symbol);
            self.slots[slot] = u64::from(hash) << TAG_SHIFT | place;
        }
    }

    #[inline(always)]
    pub fn prefetch(&self, hash: PartialHash) {
        arch::prefetch(self.slots.as_ptr().wrapping_add(self.home(hash.get())).cast());
    }

    /// `None` if nothing in the scope defines a name with this hash. Knowing the `name` tells apart
    /// two that differ by one in their last letter.
    #[inline(always)]
    pub fn get(&self, hash: PartialHash, name: Option<&Name<'_>>) -> Option<Hint> {
        let (hash, known) = name.map_or((hash.get(), !1), |name| (name.hash(), !0));
        let found = Some(self.slots[self.probe(hash, known)]).filter(|&found| found != 0)?;
        let position = (found >> SYMBOL_BITS) as usize & ((1 << POSITION_BITS) - 1);
        Some(Hint {
            position,
            symbol: found as u32 & ((1 << SYMBOL_BITS) - 1),
            _enabled: self._enabled,
        })
    }
}

#[inline(never)]
fn definition_name(object: &Object, index: u32) -> Option<Name<'_>> {
    let symbol = object.symbols.get(index).ok();
    let symbol = symbol.filter(|symbol| symbol.is_defined() || symbol.value() != 0)?;
    object.symbols.hashed_name(&symbol).ok()
}
