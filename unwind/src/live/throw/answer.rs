//! Remembers what a C++ personality routine answers for a call site and a thrown type, so that the
//! next such exception needs no call to it. [`cxx`](crate::live::cxx) says when that is exact.

use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::live::cache::{Subject, WORDS};
use crate::live::cxx::{Catch, Thrown, Watched};
use crate::live::tables::{Stamp, Tables};
use crate::live::walk::Walk;
use crate::live::{Unwinder, WORD, load};

/// What the routine says in phase 1.
#[derive(Clone, Copy)]
pub(super) enum Answer {
    /// It cannot be known without asking.
    Ask,
    Pass,
    Catch(Catch),
}

/// What an answer rests on, besides the frame.
#[derive(Clone, Copy)]
pub(super) struct Premises {
    type_info: usize,
    pub(super) type_stamp: Stamp,
    /// The vtable that the thrown type had, or zero if the routine compares no types.
    vtable: usize,
    /// The other [`Watched`] types, each with its vtable, are in records of their own. This is the
    /// number of the first record, times [`MAX_WATCHED`], plus how many types there are.
    watched: u64,
}

/// How many watched types fit in a record.
const PAIRS: u64 = WORDS as u64 / 2;
const MAX_WATCHED: u64 = Watched::MAX.next_power_of_two() as u64;

/// Given the type, the key gives the address back, so only the type need be stored.
#[inline(always)]
fn key(pc: usize, type_info: usize) -> u64 {
    Subject::Answer.key(pc as u64 ^ (type_info as u64).rotate_left(29))
}

/// Each `unsafe` method here needs a valid exception, and a walk that is at a frame of a runtime that
/// takes the exception for its own.
impl<T: Tables, const SLOTS: usize> Walk<'_, T, SLOTS> {
    /// The answer for this type at this frame, if one is cached and all that it rests on still holds.
    #[inline(always)]
    pub(super) unsafe fn recall_answer(&mut self, thrown: Thrown) -> Option<Answer> {
        // SAFETY: the exception is valid.
        let type_info = unsafe { thrown.type_info() };
        let (answer, premises) =
            self.unwinder.cached_answer(self.context.pc(), self.frame.step.stamp, type_info)?;
        // SAFETY: once the stamps are known to be current, these are the types that were surveyed.
        let is_unchanged = |at, vtable| unsafe { load(at) } == vtable;
        (self.trusts(type_info, premises.type_stamp)
            && self.unwinder.all_watched(&premises, is_unchanged))
        .then_some(answer)
    }

    /// Before the routine is asked: what its answer will rest on, if it can be remembered. If it never
    /// can, that is remembered instead.
    #[cold]
    #[inline(never)]
    pub(super) unsafe fn premises(&mut self, thrown: Thrown) -> Option<Premises> {
        let (unwinder, frame) = (self.unwinder, &self.frame);
        // SAFETY: the frame keeps its tables and its routine loaded, and the exception its type.
        unsafe {
            let Some(runtime) = &unwinder.known_runtime(frame.routine()) else {
                // Its record has been evicted.
                self.unidentified = self.context.pc();
                return None;
            };
            if !runtime.is_layout_seen {
                self.doubts_layout = true;
                return None;
            }
            let type_info =
                Some(thrown.type_info()).filter(|address| address.is_multiple_of(WORD))?;
            let mut premises =
                Premises { type_info, type_stamp: Stamp::FOREVER, vtable: 0, watched: 0 };
            let mut watched = Watched::EMPTY;
            let listed = watched.add_caught(frame.lsda, &frame.bases, self.context.pc(), type_info);
            let Some(stamp) = listed.and_then(|()| unwinder.survey(runtime, &mut watched)) else {
                self.remember_answer(&premises, Answer::Ask);
                return None;
            };
            premises.type_stamp = stamp;
            if let [_, others @ ..] = watched.types() {
                (premises.vtable, premises.watched) = (load(type_info), unwinder.watch(others));
            }
            Some(premises)
        }
    }

    /// After the routine has been asked: learns from what it said, and from what it left in the header.
    #[cold]
    #[inline(never)]
    pub(super) unsafe fn learn(&self, thrown: Thrown, premises: Option<&Premises>, caught: bool) {
        let (unwinder, frame) = (self.unwinder, &self.frame);
        // SAFETY: the exception is valid, and the frame keeps its routine loaded.
        unsafe {
            if let Some(premises) = premises {
                let catch = || thrown.handler(frame.lsda, frame.landing_pad);
                let answer =
                    if caught { catch().map_or(Answer::Ask, Answer::Catch) } else { Answer::Pass };
                self.remember_answer(premises, answer);
            } else if caught
                && thrown.selector(frame.lsda, frame.landing_pad).is_some()
                && let Some(mut runtime) = unwinder.known_runtime(frame.routine())
                && !runtime.is_layout_seen
            {
                runtime.is_layout_seen = true;
                unwinder.remember_runtime(frame.routine(), &runtime);
            }
        }
    }

    #[inline(never)]
    fn remember_answer(&self, premises: &Premises, answer: Answer) {
        let (tag, offsets) = match answer {
            Answer::Ask => (-1, 0),
            Answer::Pass => (0, 0),
            Answer::Catch(catch) => (catch.selector, catch.offsets()),
        };
        let &Premises { type_info, type_stamp, vtable, watched } = premises;
        let (mut words, frame_stamp) = ([0; WORDS], self.frame.step.stamp);
        words[..6].copy_from_slice(&[
            type_info as u64,
            frame_stamp.0,
            type_stamp.0,
            offsets,
            vtable as u64,
            watched,
        ]);
        self.unwinder.cache.write(key(self.context.pc(), type_info), tag as u32, &words);
    }
}

impl<T: Tables, const SLOTS: usize> Unwinder<T, SLOTS> {
    /// The answer that is cached for a type at a frame. Its premises are yet to be checked.
    #[inline(always)]
    pub(super) fn cached_answer(
        &self,
        pc: usize,
        frame_stamp: Stamp,
        type_info: usize,
    ) -> Option<(Answer, Premises)> {
        let (tag, words) = self.cache.read(key(pc, type_info))?;
        let [known_type, known_stamp, type_stamp, offsets, vtable, watched, ..] = words;
        let answer = match tag as i32 {
            ..0 => Answer::Ask,
            0 => Answer::Pass,
            selector => Answer::Catch(Catch::unpack(selector, offsets)),
        };
        let premises =
            Premises { type_info, type_stamp: Stamp(type_stamp), vtable: vtable as usize, watched };
        (known_type as usize == type_info && known_stamp == frame_stamp.0)
            .then_some((answer, premises))
    }

    /// Records the vtables of `types`, and gives the `watched` of their [`Premises`].
    ///
    /// # Safety
    ///
    /// The types are loaded.
    #[inline(never)]
    unsafe fn watch(&self, types: &[usize]) -> u64 {
        /// No number is used twice, so a record is never taken for part of another answer.
        static RECORDS: AtomicU64 = AtomicU64::new(0);
        let groups = types.chunks(PAIRS as usize);
        let first = RECORDS.fetch_add(groups.len() as u64, Relaxed);
        for (number, group) in (first..).zip(groups) {
            let mut words = [0; WORDS];
            for (pair, &type_info) in words.as_chunks_mut().0.iter_mut().zip(group) {
                // SAFETY: a `type_info` starts with its vtable pointer.
                *pair = [type_info as u64, unsafe { load(type_info) } as u64];
            }
            self.cache.write(Subject::WatchedTypes.key(number), 0, &words);
        }
        first * MAX_WATCHED + types.len() as u64
    }

    /// Whether all the watched types are still on record, and `test` accepts each with the vtable it had.
    #[inline(always)]
    pub(super) fn all_watched(
        &self,
        premises: &Premises,
        mut test: impl FnMut(usize, usize) -> bool,
    ) -> bool {
        if premises.vtable != 0 && !test(premises.type_info, premises.vtable) {
            return false;
        }
        let (mut number, mut left) =
            (premises.watched / MAX_WATCHED, premises.watched % MAX_WATCHED);
        while left != 0 {
            let Some((_, words)) = self.cache.read(Subject::WatchedTypes.key(number)) else {
                return false;
            };
            if words
                .as_chunks()
                .0
                .iter()
                .any(|&[at, vtable]| at != 0 && !test(at as usize, vtable as usize))
            {
                return false;
            }
            (number, left) = (number + 1, left.saturating_sub(PAIRS));
        }
        true
    }
}
