//! Keeps **paths**: routes up the stack that have been taken often, in a form that is quick to take again.
//!
//! This file decides which routes get a path and where it is kept. What the words of a path mean is up
//! to a [`Route`]. Every path checks all that it relies on, so nothing here can cause more than a miss.
//!
//! A path is found by the **site** at which it starts. If the stack turns out to differ from it, the first
//! difference is the key of another path to try. Each site is on trial for its first uses, and learns
//! paths only then. If most of those uses miss, the site is never tried again. After its trial a site
//! writes nothing, so threads do not slow each other.
//!
//! A path is written once and never changed. When the room is used up, no more are learnt.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU64, AtomicUsize};

use super::Unwinder;
use super::tables::mix;

/// The first walks of a process leave paths alone, so that a few throws touch none of their pages.
const WARM_UP: usize = 16;
/// How many uses a site's trial has.
const TRIAL: u64 = 1023;
/// A route is recorded on this visit. If that fails, it is tried again after twice as many.
const HOT: u64 = 4;
/// How many paths one walk may try.
const TRIES: usize = 4;
/// One word in this many is an entry of the index, and the rest hold paths.
const INDEX_SHARE: usize = 8;
const MAX_WORDS: usize = 2048;

/// A way of going up the stack that can be remembered.
pub(super) trait Route {
    /// Tells the paths of this kind from others, and is less than 256.
    const KIND: u64;

    /// The return address that the walk is at.
    fn start(&self) -> u64;

    /// # Safety
    ///
    /// `path` is all that a route of this kind wrote when it was at the same start, and perhaps more.
    unsafe fn follow(&mut self, path: Path<'_>) -> Outcome;

    /// Writes down the route from here, without taking it. `None` if it cannot be remembered.
    fn record(&self, path: &mut Writer<'_>) -> Option<()>;
}

pub(super) enum Outcome {
    Followed,
    /// The stack is not the one that was recorded. The number sums up the first difference.
    Differs(u64),
    /// Something that the path rests on has been unloaded or changed.
    Stale,
}

/// The words of a path that are yet to be read.
pub(super) struct Path<'a>(&'a [AtomicU64]);

impl Path<'_> {
    /// # Safety
    ///
    /// The path has this many more words.
    #[inline(always)]
    pub(super) unsafe fn take<const N: usize>(&mut self) -> [u64; N] {
        let first: &[AtomicU64; N];
        // SAFETY: the caller's promise is the same.
        (first, self.0) = unsafe { self.0.split_first_chunk().unwrap_unchecked() };
        first.each_ref().map(|word| word.load(Relaxed))
    }
}

pub(super) struct Writer<'a> {
    room: &'a [AtomicU64],
    len: usize,
}

impl Writer<'_> {
    #[inline(never)]
    pub(super) fn push(&mut self, words: &[u64]) -> Option<()> {
        let places = self.room.get(self.len..)?.get(..words.len())?;
        places.iter().zip(words).for_each(|(place, &word)| place.store(word, Relaxed));
        self.len += words.len();
        Some(())
    }

    /// Whether the route has written a pair of words that `matches`. So far it has written only pairs.
    pub(super) fn has(&self, matches: impl Fn([u64; 2]) -> bool) -> bool {
        let (pairs, _) = self.room[..self.len].as_chunks();
        pairs.iter().skip(1).any(|[first, second]| matches([first.load(Relaxed), second.load(Relaxed)]))
    }

    /// How many more words there is room for.
    pub(super) fn room(&self) -> usize {
        self.room.len() - self.len
    }
}

/// How much of the paths' memory is in use. It is kept apart from that memory, beside the cache.
pub(super) struct Usage {
    /// Up to [`WARM_UP`].
    walks: AtomicUsize,
    /// The words that hold paths; or all of them, while a path is being written.
    words: AtomicUsize,
}

impl Usage {
    pub(super) const fn new() -> Self {
        Self { walks: AtomicUsize::new(0), words: AtomicUsize::new(0) }
    }
}

/// A word of the index. It belongs to the first key that claims it. Threads may overwrite each other's
/// changes, which loses a count or a path.
#[derive(Clone, Copy)]
struct Entry<'a> {
    place: &'a AtomicU64,
    /// From the lowest bits up: the uses, the misses, where the path is or zero, and part of the key.
    bits: u64,
}

impl Entry<'_> {
    const USE: u64 = 1;
    const MISS: u64 = TRIAL + 1;
    const PATH: u64 = Self::MISS * (TRIAL + 1);
    const OWNER: u64 = Self::PATH << 24;
    /// Has an owner that no key has.
    const FAILED: u64 = Self::USE;

    fn uses(self) -> u64 {
        self.bits % Self::MISS
    }

    fn path(self) -> usize {
        (self.bits % Self::OWNER / Self::PATH) as usize
    }

    fn set(&mut self, bits: u64) {
        self.bits = bits;
        self.place.store(bits, Release);
    }

    /// Counts one use of a site that is on trial.
    fn count(&mut self, missed: bool) {
        let bits = self.bits + Self::USE + u64::from(missed) * Self::MISS;
        let has_failed = bits % Self::MISS == TRIAL && bits % Self::PATH / Self::MISS > TRIAL / 2;
        self.set(if has_failed { Self::FAILED } else { bits });
    }
}

impl<T, const SLOTS: usize> Unwinder<T, SLOTS> {
    const INDEX: usize = SLOTS / INDEX_SHARE;

    /// Takes `route` by a path, and says whether it had one that it could follow to the end.
    #[inline(always)]
    pub(super) fn take_path<R: Route>(&self, route: &mut R) -> bool {
        const { assert!(SLOTS as u64 <= Entry::OWNER / Entry::PATH, "the cache has too many slots") };
        let walks = self.path_usage.walks.load(Relaxed);
        if SLOTS == 0 {
            return false;
        } else if walks < WARM_UP {
            self.path_usage.walks.store(walks + 1, Relaxed);
            return false;
        }
        let mut key = mix(R::KIND, route.start());
        let Some(site) = self.entry(key) else { return false };
        let (mut entry, mut tries) = (Some(site), 0);
        let outcome = loop {
            let Some(path) = entry.and_then(|entry| self.path(entry, route)) else { break None };
            // SAFETY: `path` has checked the kind and the start.
            match unsafe { route.follow(path) } {
                Outcome::Differs(difference) => {
                    (key, tries) = (mix(key, difference), tries + 1);
                    entry = if tries < TRIES { self.entry(key) } else { None };
                }
                outcome => break Some(outcome),
            }
        };
        let followed = matches!(outcome, Some(Outcome::Followed));
        if let (Some(Outcome::Stale), Some(entry)) = (outcome, entry) {
            // The site starts a new trial.
            [site, entry].iter().for_each(|entry| entry.place.store(0, Relaxed));
        } else if site.uses() < TRIAL {
            self.learn(site, entry.filter(|_| !followed), followed, route);
        }
        followed
    }

    /// `None` if the entry is another key's.
    #[inline(always)]
    fn entry(&self, key: u64) -> Option<Entry<'_>> {
        let place = self.path_words.get(key as usize & Self::INDEX.wrapping_sub(1))?;
        let (bits, owner) = (place.load(Acquire), (key / Entry::OWNER | 1) * Entry::OWNER);
        let bits = if bits == 0 { owner } else { bits };
        (bits ^ owner < Entry::OWNER).then_some(Entry { place, bits })
    }

    #[inline(always)]
    fn path<R: Route>(&self, entry: Entry<'_>, route: &R) -> Option<Path<'_>> {
        let ([kind, start], rest) = self.path_words.get(Some(entry.path()).filter(|&at| at != 0)?..)?.split_first_chunk()?;
        (kind.load(Relaxed) == R::KIND && start.load(Relaxed) == route.start()).then_some(Path(rest))
    }

    /// Counts a use of `site`. `vacant` is the entry under which a path was looked for in vain.
    #[cold]
    #[inline(never)]
    fn learn<R: Route>(&self, mut site: Entry<'_>, vacant: Option<Entry<'_>>, followed: bool, route: &R) {
        site.count(!followed);
        let Some(mut entry) = vacant.filter(|entry| entry.path() == 0 && site.bits != Entry::FAILED) else { return };
        if core::ptr::eq(entry.place, site.place) {
            entry = site;
        } else if entry.uses() < TRIAL - 1 {
            entry.set(entry.bits + Entry::USE);
        }
        if entry.uses() < HOT || !entry.uses().is_power_of_two() {
            return;
        }
        // Nobody waits: to another thread or a signal handler, the memory seems to be full.
        let used = self.path_usage.words.swap(SLOTS, Acquire);
        let start = Self::INDEX + used;
        let room = self.path_words.get(start..).unwrap_or_default();
        let mut path = Writer { room: &room[..room.len().min(MAX_WORDS)], len: 0 };
        let is_written = path.push(&[R::KIND, route.start()]).and_then(|()| route.record(&mut path)).is_some();
        if is_written {
            entry.set(entry.bits + start as u64 * Entry::PATH);
        }
        if used != SLOTS {
            self.path_usage.words.store(used + if is_written { path.len } else { 0 }, Release);
        }
    }
}
