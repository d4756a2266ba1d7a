//! Keeps **paths**: routes up the stack that have been taken often, in a form that is quick to take again.
//!
//! This file decides which routes get a path and where it is kept. What the words of a path mean is up
//! to a [`Route`]. Every path checks all that it relies on, so nothing here can cause more than a miss.
//!
//! A path is found by its **site**, a return address at or near its start. If the stack turns out to differ
//! from it, the first difference is the key of another path to try. Each miss adds to the site's **debt**,
//! and each hit pays some back. A site whose debt grows too large is never tried again. One that has no
//! debt writes nothing, and nor does one that has been counted often, so threads do not slow each other.
//!
//! A path is written once and never changed. When the room is used up, no more are learnt.

use core::marker::PhantomData;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU64, AtomicUsize};

use super::Unwinder;
use super::tables::mix;

/// The first walks of a process leave paths alone, so that a few throws touch none of their pages.
const WARM_UP: usize = 16;
/// How many times an entry of the index is counted. After that, a site learns no more paths.
const MAX_COUNT: u64 = 4095;
const MAX_DEBT: u64 = 511;
/// A route is recorded on this visit. If that fails, it is tried again after twice as many.
const HOT: u64 = 4;
/// How many paths one walk may try.
const TRIES: usize = 4;
/// One word in this many is an entry of the index, and the rest hold paths.
const INDEX_SHARE: usize = 8;
const MAX_WORDS: usize = 2048;
/// A path starts with its kind and its first return address.
const HEADER: usize = 2;

/// A way of going up the stack that can be remembered.
pub(super) trait Route {
    /// Tells the paths of this kind from others, and is less than 256.
    const KIND: u64;

    /// The return address that the walk is at.
    fn start(&self) -> usize;

    /// # Safety
    ///
    /// `path` is all that a route of this kind wrote when it was at the same start.
    unsafe fn follow(&mut self, path: Path<'_>) -> Outcome;

    /// Writes down the route from here, without taking it. `None` if it cannot be remembered.
    fn record(&self, path: &mut Writer<'_>) -> Option<()>;
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Outcome {
    Followed,
    /// The stack is not the one that was recorded. The number sums up the first difference.
    Differs(u64),
    /// Something that the path rests on has been unloaded or changed.
    Stale,
}

/// The words of a path that are yet to be read.
pub(super) struct Path<'a> {
    next: *const AtomicU64,
    words: PhantomData<&'a [AtomicU64]>,
}

impl Path<'_> {
    /// # Safety
    ///
    /// The path has this many more words.
    #[inline(always)]
    pub(super) unsafe fn take<const N: usize>(&mut self) -> [u64; N] {
        // SAFETY: the caller's promise is the same.
        unsafe {
            let words = &*self.next.cast::<[AtomicU64; N]>();
            self.next = self.next.add(N);
            words.each_ref().map(|word| word.load(Relaxed))
        }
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
        let (pairs, _) = self.room[HEADER..self.len].as_chunks();
        pairs.iter().any(|[first, second]| matches([first.load(Relaxed), second.load(Relaxed)]))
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
    /// See `Unwinder::throw_site`.
    pub(super) throwers: [AtomicU64; 4],
}

impl Usage {
    pub(super) const fn new() -> Self {
        Self {
            walks: AtomicUsize::new(0),
            words: AtomicUsize::new(0),
            throwers: [const { AtomicU64::new(0) }; _],
        }
    }
}

/// A word of the index. It belongs to the first key that claims it. Threads may overwrite each other's
/// changes, which loses a count or a path.
#[derive(Clone, Copy)]
struct Entry<'a> {
    place: &'a AtomicU64,
    /// From the lowest bits up: the count, the debt, where the path is or zero, and part of the key.
    bits: u64,
}

impl Entry<'_> {
    const COUNT: u64 = 1;
    const DEBT: u64 = MAX_COUNT + 1;
    const PATH: u64 = Self::DEBT * (MAX_DEBT + 1);
    const OWNER: u64 = Self::PATH << 24;
    /// The count and the debt of a site that is never tried again.
    const FAILED: u64 = Self::PATH - 1;

    fn count(self) -> u64 {
        self.bits % Self::DEBT
    }

    fn debt(self) -> u64 {
        self.bits % Self::PATH / Self::DEBT
    }

    fn path(self) -> usize {
        (self.bits % Self::OWNER / Self::PATH) as usize
    }

    fn set(&mut self, bits: u64) {
        self.bits = bits;
        self.place.store(bits, Release);
    }
}

impl<T, const SLOTS: usize> Unwinder<T, SLOTS> {
    const INDEX: usize = SLOTS / INDEX_SHARE;

    /// Counts a throw or a backtrace, and says whether it is to try for a path.
    #[inline(always)]
    pub(super) fn uses_paths(&self) -> bool {
        self.is_warm() || {
            if SLOTS != 0 {
                self.path_usage.walks.fetch_add(1, Relaxed);
            }
            false
        }
    }

    #[inline(always)]
    pub(super) fn is_warm(&self) -> bool {
        SLOTS != 0 && self.path_usage.walks.load(Relaxed) >= WARM_UP
    }

    /// Takes `route` by a path of `site`, and says whether it had one that it could follow to the end.
    #[inline(always)]
    pub(super) fn take_path<R: Route>(&self, site: usize, route: &mut R) -> bool {
        const { assert!(SLOTS as u64 <= Entry::OWNER / Entry::PATH, "the cache has too many slots") };
        let site = mix(R::KIND, site as u64);
        let is_tried = |entry: &Entry<'_>| entry.bits % Entry::PATH != Entry::FAILED;
        let Some(mut entry) = self.entry(site).filter(is_tried) else { return false };
        let (mut key, mut tries, is_counted) =
            (site, 0, entry.debt() != 0 && entry.count() < MAX_COUNT);
        let outcome = loop {
            let Some(path) = self.path(entry, route) else { break Outcome::Differs(0) };
            // SAFETY: `path` has checked the kind and the start.
            match unsafe { route.follow(path) } {
                Outcome::Followed if !is_counted => return true,
                Outcome::Differs(difference) if tries + 1 < TRIES => {
                    (key, tries) = (mix(key, difference), tries + 1);
                    let Some(next) = self.entry(key) else { break Outcome::Differs(0) };
                    entry = next;
                }
                outcome => break outcome,
            }
        };
        self.learn(site, key, outcome, route);
        outcome == Outcome::Followed
    }

    /// `None` if both of the words that the key may have are other keys'.
    #[inline(always)]
    fn entry(&self, key: u64) -> Option<Entry<'_>> {
        let owner = ((key / Entry::OWNER) | 1) * Entry::OWNER;
        let place = self.path_words.get(key as usize & Self::INDEX.wrapping_sub(1))?;
        match place.load(Acquire) {
            bits if bits ^ owner < Entry::OWNER => Some(Entry { place, bits }),
            _ => self.unusual_entry(key, owner),
        }
    }

    /// Kept apart, so that a hit is a predicted branch and not a choice that must wait for the word.
    #[inline(never)]
    fn unusual_entry(&self, key: u64, owner: u64) -> Option<Entry<'_>> {
        (0..2).find_map(|way| {
            let place = self.path_words.get((key as usize ^ way) & Self::INDEX.wrapping_sub(1))?;
            match place.load(Acquire) {
                bits if bits ^ owner < Entry::OWNER => Some(Entry { place, bits }),
                0 => Some(Entry { place, bits: owner }),
                _ => None,
            }
        })
    }

    #[inline(always)]
    fn path<R: Route>(&self, entry: Entry<'_>, route: &R) -> Option<Path<'_>> {
        let at = Some(entry.path()).filter(|&at| at != 0)?;
        let mut path = Path { next: self.path_words.as_ptr().wrapping_add(at), words: PhantomData };
        // SAFETY: `learn` put that number there, after it had written a path that starts with these two.
        let [kind, start] = unsafe { path.take::<HEADER>() };
        (kind == R::KIND && start as usize == route.start()).then_some(path)
    }

    /// Counts a use of the site with the key `site`, whose last try had the key `last`.
    #[cold]
    #[inline(never)]
    fn learn<R: Route>(&self, site: u64, last: u64, outcome: Outcome, route: &R) {
        // The counts stay, so code that is reloaded again and again gets a new path ever more seldom.
        if outcome == Outcome::Stale
            && let Some(mut stale) = self.entry(last)
        {
            stale.set(stale.bits - stale.path() as u64 * Entry::PATH);
        }
        let Some(mut site) = self.entry(site).filter(|site| site.count() < MAX_COUNT) else {
            return;
        };
        if outcome == Outcome::Followed {
            return site.set(site.bits + Entry::COUNT - site.debt().min(1) * Entry::DEBT);
        } else if site.debt() == MAX_DEBT {
            return site.set(site.bits | Entry::FAILED);
        }
        site.set(site.bits + Entry::COUNT + Entry::DEBT);
        let Some(mut entry) = self.entry(last).filter(|entry| entry.path() == 0) else { return };
        if !core::ptr::eq(entry.place, site.place) && entry.count() < MAX_COUNT {
            entry.set(entry.bits + Entry::COUNT);
        }
        if entry.count() < HOT || !entry.count().is_power_of_two() {
            return;
        }
        // Nobody waits: to another thread or a signal handler, the memory seems to be full.
        let used = self.path_usage.words.swap(SLOTS, Acquire);
        let start = Self::INDEX + used;
        let room = self.path_words.get(start..).unwrap_or_default();
        let mut path = Writer { room: &room[..room.len().min(MAX_WORDS)], len: 0 };
        let is_written = path
            .push(&[R::KIND, route.start() as u64])
            .and_then(|()| route.record(&mut path))
            .is_some();
        if is_written {
            entry.set(entry.bits + start as u64 * Entry::PATH);
        }
        if used != SLOTS {
            self.path_usage.words.store(used + if is_written { path.len } else { 0 }, Release);
        }
    }
}
