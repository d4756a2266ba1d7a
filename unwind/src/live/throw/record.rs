//! Writes the [path](super::path) of an exception, from what the cache knows of its frames.

use super::answer::Answer;
use super::itanium::Exception;
use super::path::{
    END, FRAME_POINTER, SAVED_FRAME_POINTER, STAMP, TYPE, VTABLE, pack_check, unpack_check,
};
use crate::live::Unwinder;
use crate::live::arch::ABI;
use crate::live::cxx::{Family, Thrown};
use crate::live::paths::Writer;
use crate::live::tables::{Stamp, Tables};
use crate::live::walk::{Flags, Frame, Saves, Scout, pack_save};

pub(super) struct Recorder<'a, 'p, T, const SLOTS: usize> {
    pub(super) unwinder: &'a Unwinder<T, SLOTS>,
    pub(super) scout: Scout<'a>,
    pub(super) path: &'a mut Writer<'p>,
}

/// Where a path leaves the context.
struct Arrival {
    ip: usize,
    stack_pointer: usize,
    saves: Saves,
    frames: usize,
}

impl<T: Tables, const SLOTS: usize> Recorder<'_, '_, T, SLOTS> {
    /// Both phases, if the cache has every frame's verdict and answer up to the handler.
    ///
    /// # Safety
    ///
    /// The exception is valid.
    #[inline(always)]
    pub(super) unsafe fn throw(&mut self, exception: *mut Exception) -> Option<()> {
        let mut cleanup = None;
        loop {
            let frame = &self.frame()?;
            let answer = if frame.step.flags.any(Flags::CATCHES) {
                // SAFETY: the caller's promise is the same.
                unsafe { self.answer(frame, exception) }?
            } else {
                Answer::Pass
            };
            match answer {
                Answer::Ask => return None,
                Answer::Catch(catch) => {
                    let selector = if cleanup.is_some() { 0 } else { catch.selector as u64 };
                    self.arrive(&cleanup.unwrap_or_else(|| self.landing(frame)), true)?;
                    let handler = self.scout.distance(self.scout.stack_pointer);
                    return self.path.push(&[
                        selector,
                        handler as u64,
                        frame.lsda as u64,
                        frame.landing_pad as u64,
                        catch.selector as u64,
                        catch.offsets(),
                    ]);
                }
                Answer::Pass if frame.step.flags.any(Flags::CLEANS_UP) => {
                    _ = cleanup.get_or_insert_with(|| self.landing(frame))
                }
                Answer::Pass => {}
            }
            self.leave(frame)?;
        }
    }

    /// To the next cleanup or, failing that, past as many frames as have nothing to do.
    #[inline(always)]
    pub(super) fn resume(&mut self) -> Option<()> {
        /// The most that one frame and the arrival can take: four checks, five words, and the saves.
        const WORDS: usize = 4 * 2 + 5 + ABI.callee_saved.len();
        while self.path.room() >= WORDS {
            let frame = &self.frame()?;
            if frame.only_cleans_up() {
                return self.arrive(&self.landing(frame), true);
            } else if frame.step.flags.any(Flags::UNSETTLED) {
                return None;
            } else if frame.step.flags.any(Flags::CATCHES) || self.leave(frame).is_none() {
                break;
            }
        }
        let Scout { ip, stack_pointer, saves, frames, .. } = self.scout;
        self.arrive(&Arrival { ip, stack_pointer, saves, frames }, false).filter(|()| frames != 0)
    }

    fn landing(&self, frame: &Frame) -> Arrival {
        let Scout { stack_pointer, saves, frames, .. } = self.scout;
        Arrival {
            ip: frame.landing_pad,
            stack_pointer: stack_pointer + frame.args_size,
            saves,
            frames,
        }
    }

    /// Adds a check, unless it has been made already.
    #[inline(never)]
    fn check(&mut self, kind: u64, operand: usize, expected: u64) -> Option<()> {
        let check = [pack_check(kind, operand)?, expected];
        let is_stamp = |made: u64| (made as i64) < 0 && unpack_check(made).0 == STAMP;
        let is_same = |made: [u64; 2]| {
            made == check || kind == STAMP && is_stamp(made[0]) && made[1] == expected
        };
        if self.path.has(is_same) { Some(()) } else { self.path.push(&check) }
    }

    fn check_stamp(&mut self, address: usize, stamp: Stamp) -> Option<()> {
        if stamp == Stamp::FOREVER { Some(()) } else { self.check(STAMP, address, stamp.0) }
    }

    /// The frame that the scout is at, with a check that its code is the same.
    #[inline(never)]
    fn frame(&mut self) -> Option<Frame> {
        let frame = self.scout.frame(self.unwinder)?;
        self.check_stamp(self.scout.ip - 1, frame.step.stamp).map(|()| frame)
    }

    /// What the frame does with the exception, with checks of all that the answer rests on.
    ///
    /// # Safety
    ///
    /// The exception is valid.
    #[inline(never)]
    unsafe fn answer(&mut self, frame: &Frame, exception: *mut Exception) -> Option<Answer> {
        let (family, unwinder) = (frame.family()?, self.unwinder);
        // SAFETY: the exception is valid, and the frame's routine would read its type too.
        let type_info = unsafe { Thrown::of(exception.cast(), family)?.type_info() };
        let (answer, premises) =
            unwinder.cached_answer(self.scout.ip - 1, frame.step.stamp, type_info)?;
        self.check(TYPE, (family == Family::Llvm).into(), type_info as u64)?;
        self.check_stamp(type_info, premises.type_stamp)?;
        unwinder
            .all_watched(&premises, |at, vtable| self.check(VTABLE, at, vtable as u64).is_some())
            .then_some(answer)
    }

    /// Moves the scout on, with checks that the frame has the same size and the same caller.
    #[inline(never)]
    fn leave(&mut self, frame: &Frame) -> Option<()> {
        let base = frame.step.recipe.cfa_register;
        if base != ABI.stack_pointer {
            let distance = self.scout.distance(self.scout.register(base)?) as u64;
            match self.scout.saves.of(base) {
                Some(place) => self.check(SAVED_FRAME_POINTER, place as usize, distance)?,
                None => self.check(FRAME_POINTER, base.into(), distance)?,
            }
        }
        // SAFETY: `frame` gave this one.
        let place = unsafe { self.scout.leave(frame) }?;
        self.path.push(&[place as u64, self.scout.ip as u64])
    }

    #[inline(never)]
    fn arrive(&mut self, arrival: &Arrival, is_landing: bool) -> Option<()> {
        let (distance, saves) =
            (self.scout.distance(arrival.stack_pointer), arrival.saves.iter().count());
        self.path.push(&[
            pack_check(END, is_landing.into())?,
            arrival.frames as u64,
            arrival.ip as u64,
            distance as u64,
            saves as u64,
        ])?;
        arrival
            .saves
            .iter()
            .try_for_each(|(register, at)| self.path.push(&[pack_save(register, at)]))
    }
}
