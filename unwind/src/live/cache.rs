//! A fixed table of small records, shared by every thread.
//!
//! Each slot is a sequence lock that nobody waits for. A reader that sees a write in progress has
//! a miss, and a writer that sees one gives up. So a signal handler may interrupt either, and a
//! `fork` in mid-write costs the child one slot.
//!
//! Whether a record is still true is for its reader to check, by the stamp that it holds.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize, fence};

use super::arch::RECIPE_WORDS;

pub(super) const SLOT_SIZE: usize = size_of::<Slot>();
/// A record is this many words and half a word.
pub(super) const WORDS: usize = 5 + RECIPE_WORDS;
/// A key may be in any of this many neighbouring slots.
const WAYS: usize = 4;
/// The table starts by using this many slots, so that a first throw touches one page of it.
const FIRST_SLOTS: usize = 32;

#[repr(C)]
pub(super) struct Cache<const SLOTS: usize> {
    /// One less than the number of slots in use, or zero at first.
    mask: AtomicUsize,
    /// Since the table last grew. Not counted once it has its full size.
    evictions: AtomicUsize,
    slots: [Slot; SLOTS],
}

/// An empty slot is all zeros, which no record may take for true.
#[repr(C, align(64))]
struct Slot {
    /// Odd while the slot is being written.
    version: AtomicU32,
    half: AtomicU32,
    key: AtomicU64,
    words: [AtomicU64; WORDS],
}

/// What a record is about, if it is not a frame. A frame's key is its return address, whose top bits
/// are all alike; these have their own.
///
/// A wild return address could still lead to one of these. So the first word of each is a multiple
/// of eight, which is a stamp that is never current.
#[derive(Clone, Copy)]
pub(super) enum Subject {
    Fde = 1,
    Runtime,
    Answer,
    WatchedTypes,
}

impl Subject {
    /// The top three bits of `number` are lost.
    #[inline(always)]
    pub(super) fn key(self, number: u64) -> u64 {
        number & u64::MAX >> 3 | (self as u64) << 61
    }
}

/// Selects the offsets of the slots that are in use.
#[derive(Clone, Copy)]
pub(super) struct Mask(usize);

/// A record that a writer may tear at any moment. Nothing that is read from it may be acted on
/// until it has then been found intact.
#[derive(Clone, Copy)]
pub(crate) struct Reading<'a> {
    slot: &'a Slot,
    version: u32,
}

impl<const SLOTS: usize> Cache<SLOTS> {
    pub(super) const fn new() -> Self {
        const {
            let fits = SLOTS == 0 || SLOTS >= FIRST_SLOTS && SLOTS.is_power_of_two();
            assert!(fits, "the number of cache slots must be zero, or a power of two from 32 up");
        }
        // SAFETY: every field is an atomic integer.
        unsafe { core::mem::zeroed() }
    }

    /// The mask to look keys up with. An old one only causes misses.
    #[inline(always)]
    pub(super) fn mask(&self) -> Mask {
        let slots = (self.mask.load(Relaxed) | (FIRST_SLOTS - 1)) & SLOTS.saturating_sub(1);
        Mask(slots * SLOT_SIZE)
    }

    /// The offset in bytes of the first slot to try. The key is in both factors: a product with a
    /// constant would send addresses that are evenly spaced, at some unlucky distance, to a few sets.
    #[inline(always)]
    fn home(key: u64, mask: Mask) -> usize {
        let product = u128::from(key) * u128::from(key ^ 0x9e37_79b9_7f4a_7c15);
        (product as usize ^ (product >> 64) as usize) & mask.0
    }

    #[inline(always)]
    fn slot(&self, home: usize, way: usize) -> &Slot {
        let offset = home ^ (way * SLOT_SIZE);
        assert!(offset < size_of_val(&self.slots) && offset.is_multiple_of(SLOT_SIZE));
        // SAFETY: just checked. Indexing would shift the offset down and up again, and the time from
        // one return address to the next is what a walk costs.
        unsafe { &*self.slots.as_ptr().byte_add(offset) }
    }

    /// Starts to read the record under `key`.
    #[inline(always)]
    pub(super) fn find(&self, key: u64, mask: Mask) -> Option<Reading<'_>> {
        let home = Self::home(key, mask);
        (0..WAYS.min(SLOTS)).find_map(|way| {
            let slot = self.slot(home, way);
            let version = slot.version.load(Acquire);
            (slot.key.load(Relaxed) == key).then_some(Reading { slot, version })
        })
    }

    /// A whole record.
    #[inline(always)]
    pub(super) fn read(&self, key: u64) -> Option<(u32, [u64; WORDS])> {
        let reading = self.find(key, self.mask())?;
        let record = (reading.half(), core::array::from_fn(|index| reading.word(index)));
        reading.is_intact().then_some(record)
    }

    /// Stores a record, unless another writer is in the way.
    #[inline(never)]
    pub(super) fn write(&self, key: u64, half: u32, words: &[u64; WORDS]) {
        if SLOTS == 0 {
            return;
        }
        let slot = self.victim(key);
        let version = slot.version.load(Relaxed) & !1;
        if slot.version.compare_exchange(version, version + 1, Acquire, Relaxed).is_ok() {
            fence(Release);
            slot.key.store(key, Relaxed);
            slot.half.store(half, Relaxed);
            slot.words.iter().zip(words).for_each(|(word, &value)| word.store(value, Relaxed));
            slot.version.store(version.wrapping_add(2), Release);
        }
    }

    fn victim(&self, key: u64) -> &Slot {
        let mask = self.mask();
        let home = Self::home(key, mask);
        let set = |home| home & !(WAYS * SLOT_SIZE - 1);
        let (mut free, mut writes) = (None, 0);
        for way in (0..WAYS).rev() {
            let slot = self.slot(home, way);
            match slot.key.load(Relaxed) {
                held if held == key => return slot,
                // Growing moves nothing, so it leaves records behind that no look-up will reach.
                held if held == 0 || set(Self::home(held, mask)) != set(home) => free = Some(slot),
                _ => writes += slot.version.load(Relaxed) as usize / 2,
            }
        }
        free.unwrap_or_else(|| {
            let in_use = mask.0 / SLOT_SIZE + 1;
            if in_use < SLOTS && self.evictions.fetch_add(1, Relaxed) >= in_use / 16 {
                self.evictions.store(0, Relaxed);
                self.mask.fetch_max(in_use * 4 - 1, Relaxed);
            }
            // Each write adds two to one version, so the ways take turns.
            self.slot(set(home), writes % WAYS)
        })
    }
}

impl Reading<'_> {
    #[inline(always)]
    pub(super) fn half(self) -> u32 {
        self.slot.half.load(Relaxed)
    }

    #[inline(always)]
    pub(super) fn word(self, index: usize) -> u64 {
        self.slot.words[index].load(Relaxed)
    }

    /// Whether all that has been read so far belongs to one record.
    #[inline(always)]
    pub(super) fn is_intact(self) -> bool {
        fence(Acquire);
        // Versions only rise, so this also fails if the first was odd.
        self.slot.version.load(Relaxed) == self.version & !1
    }
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;

    fn store<const SLOTS: usize>(cache: &Cache<SLOTS>, key: u64, value: u64) {
        cache.write(key, value as u32, &[value; WORDS]);
    }

    /// The value under `key`, whose copies must all be the same.
    fn fetch<const SLOTS: usize>(cache: &Cache<SLOTS>, key: u64) -> Option<u64> {
        let (half, words) = cache.read(key)?;
        assert_eq!((half, words), (words[0] as u32, [words[0]; WORDS]));
        Some(words[0])
    }

    #[test]
    fn cache_with_no_slots_keeps_nothing() {
        let cache = Cache::<0>::new();
        store(&cache, 1, 1);
        assert_eq!(fetch(&cache, 1), None);
    }

    #[test]
    fn table_grows_with_use_and_then_evicts() {
        let cache = Cache::<1024>::new();
        let in_use = || cache.mask().0 / SLOT_SIZE + 1;
        let visit = |count: u64| {
            let missed = (1..=count).filter(|&key| fetch(&cache, key * 16) != Some(key));
            missed.inspect(|&key| store(&cache, key * 16, key)).count()
        };
        assert_eq!((visit(4), visit(4), in_use()), (4, 0, FIRST_SLOTS));
        assert!((0..10).any(|_| visit(100) == 0));
        visit(10_000);
        assert_eq!((in_use(), fetch(&cache, 160_000)), (1024, Some(10_000)));
    }

    #[test]
    fn evenly_spaced_keys_spread_over_the_sets_at_any_distance() {
        const SLOTS: usize = 1 << 15;
        let mask = Mask((SLOTS - 1) * SLOT_SIZE);
        let powers = (4..28).map(|shift| 1 << shift);
        for distance in (1..=64).map(|n| n * 16).chain(powers).chain([37_136, 46_368, 75_025]) {
            let mut sets = [0; SLOTS / WAYS];
            for key in (0..3000).map(|index| 0x5555_5555_4006 + index * distance) {
                sets[Cache::<SLOTS>::home(key, mask) / SLOT_SIZE / WAYS] += 1;
            }
            let left_out: usize = sets.map(|keys: usize| keys.saturating_sub(WAYS)).iter().sum();
            assert!(left_out < 30, "{left_out} keys that are {distance} apart have no room");
        }
    }

    #[test]
    fn write_that_never_ends_costs_only_its_slot() {
        let cache = Cache::<32>::new();
        store(&cache, 1, 1);
        cache.find(1, cache.mask()).unwrap().slot.version.fetch_add(1, Relaxed);
        store(&cache, 1, 2);
        store(&cache, 2, 2);
        assert_eq!((fetch(&cache, 1), fetch(&cache, 2)), (None, Some(2)));
    }

    #[test]
    fn readers_never_accept_a_torn_record_or_that_of_another_key() {
        let cache = Cache::<32>::new();
        let hammer = |thread: u64| {
            for round in 0..100_000 {
                let key = 1 + round % 40;
                store(&cache, key, (round * 4 + thread) << 8 | key);
                assert!(fetch(&cache, key).is_none_or(|value| value & 0xff == key));
            }
        };
        thread::scope(|scope| (0..3).for_each(|thread| _ = scope.spawn(move || hammer(thread))));
    }
}
