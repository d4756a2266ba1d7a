//! The loops in which a warm walk spends its time. They pass frames that are cached, have recipes
//! and need no check of their stamps, and leave anything else to [`Walk`](super::Walk).
//!
//! They work on the context directly, so that all they need stays in registers.

use core::ops::ControlFlow;

use super::context::{Context, FRAMES_LEFT, STACK_POINTER};
use super::frame::{Flags, Frame, Step};
use crate::live::arch::{self, ABI};
use crate::live::cache::Reading;
use crate::live::tables::{Stamp, Tables};
use crate::live::{Unwinder, load};

/// Each `unsafe` method here needs a context of this thread that has been begun, and a `trusted`
/// stamp that is current.
impl<T: Tables, const SLOTS: usize> Unwinder<T, SLOTS> {
    /// A stamp that is known to be current without asking.
    #[inline(always)]
    pub(crate) fn trusted_stamp(&self) -> Stamp {
        let likely = self.tables.likely_stamp();
        if likely == Stamp::UNKNOWN { Stamp::FOREVER } else { likely }
    }

    /// Passes frames that have none of `flags`. Gives the record of the next, if it has one, unless the
    /// walk has then left `limit` frames in all.
    #[inline(always)]
    pub(super) unsafe fn pass_frames(
        &self,
        context: &mut Context,
        flags: Flags,
        trusted: Stamp,
        limit: Option<usize>,
    ) -> Option<Reading<'_>> {
        if context.is_interrupted() {
            return None;
        }
        let (mask, first) = (self.cache.mask(), context.registers[FRAMES_LEFT]);
        let mut frames = first;
        let (mut ip, mut stack_pointer) = (context.ip, context.registers[STACK_POINTER]);
        let next = loop {
            let Some(reading) = self.cache.find(ip as u64, mask) else { break None };
            let step = Step::unpack(reading);
            if step.flags.any(flags | Flags::NO_RECIPE) || !is_sound(reading, &step, trusted) {
                break Some(reading);
            }
            let cfa = step.recipe.cfa(&ABI, stack_pointer, &context.registers);
            if cfa <= stack_pointer {
                break None;
            }
            // SAFETY: the step is current, and is this frame's.
            (ip, stack_pointer) = (unsafe { follow_recipe(&step, cfa, context) }, cfa);
            frames += 1;
            if Some(frames) == limit {
                break None;
            }
        };
        if frames != first {
            context.arrive(ip, stack_pointer);
            context.registers[FRAMES_LEFT] = frames;
        }
        next
    }

    /// Passes frames that have nothing to do for an exception, as [`Self::pass_frames`] does, but also
    /// checks stamps, and leaves the last in `trusted`. Gives the next frame, if it is cached.
    #[inline(always)]
    pub(crate) unsafe fn pass_idle_frames(
        &self,
        context: &mut Context,
        trusted: &mut Stamp,
        limit: Option<usize>,
    ) -> Option<Frame> {
        loop {
            // SAFETY: the caller vouches for the context.
            let reading = unsafe {
                self.pass_frames(context, Flags::CATCHES | Flags::CLEANS_UP, *trusted, limit)
            }?;
            let pc = context.ip.wrapping_sub(1);
            let frame = Frame::unpack(reading, pc);
            if is_sound(reading, &frame.step, *trusted) {
                return Some(frame);
            }
            // SAFETY: the frame keeps its code loaded.
            (reading.is_intact() && unsafe { self.ask_tables(pc, frame.step.stamp) })
                .then_some(())?;
            *trusted = frame.step.stamp;
        }
    }

    /// Passes frames as [`Self::pass_frames`] does, but shows each opaque one to `ask` first, with its
    /// personality routine. Gives what `ask` breaks with, or `None` at a frame that needs more care.
    #[inline(always)]
    pub(crate) unsafe fn ask_frames<B>(
        &self,
        context: &mut Context,
        flags: Flags,
        trusted: Stamp,
        mut ask: impl FnMut(usize, &mut Context) -> ControlFlow<Option<B>>,
    ) -> Option<B> {
        if context.is_interrupted() {
            return None;
        }
        (context.text_base, context.data_base) = (0, 0);
        let (mask, mut ip) = (self.cache.mask(), context.ip);
        loop {
            let reading = self.cache.find(ip as u64, mask)?;
            let frame = Frame::unpack(reading, ip.wrapping_sub(1));
            let (step, is_opaque) = (&frame.step, frame.step.flags.any(Flags::OPAQUE));
            let needs_care = Flags::NO_RECIPE | if is_opaque { Flags::UNSETTLED } else { flags };
            if step.flags.any(needs_care)
                || frame.args_size != 0
                || !is_sound(reading, step, trusted)
            {
                return None;
            }
            let stack_pointer = context.registers[STACK_POINTER];
            let cfa = Some(step.recipe.cfa(&ABI, stack_pointer, &context.registers))
                .filter(|&cfa| cfa > stack_pointer)?;
            // SAFETY: the record is current, and is this frame's.
            unsafe {
                if is_opaque {
                    (context.function, context.lsda) = (frame.bases.function as usize, frame.lsda);
                    if let ControlFlow::Break(outcome) = ask(frame.routine(), context) {
                        return outcome;
                    }
                }
                ip = follow_recipe(step, cfa, context);
            }
            context.arrive(ip, cfa);
            context.registers[FRAMES_LEFT] += 1;
        }
    }

    /// Shows `visit` each frame before it is passed.
    #[inline(always)]
    pub(super) unsafe fn visit_frames(
        &self,
        context: &mut Context,
        trusted: Stamp,
        visit: &mut impl FnMut(&mut Context) -> ControlFlow<()>,
    ) -> ControlFlow<()> {
        if context.is_interrupted() {
            return ControlFlow::Continue(());
        }
        (context.text_base, context.data_base) = (0, 0);
        let (mask, mut ip) = (self.cache.mask(), context.ip);
        while let Some(reading) = self.cache.find(ip as u64, mask) {
            let step = Step::unpack(reading);
            (context.function, context.lsda) =
                Frame::unpack_function_and_lsda(reading, ip.wrapping_sub(1));
            if step.flags.any(Flags::NO_RECIPE | Flags::HIDDEN)
                || !is_sound(reading, &step, trusted)
            {
                break;
            }
            let stack_pointer = context.registers[STACK_POINTER];
            let cfa = step.recipe.cfa(&ABI, stack_pointer, &context.registers);
            if cfa <= stack_pointer {
                break;
            }
            visit(context)?;
            // SAFETY: the step is current, and is this frame's.
            ip = unsafe { follow_recipe(&step, cfa, context) };
            context.arrive(ip, cfa);
            context.registers[FRAMES_LEFT] += 1;
        }
        ControlFlow::Continue(())
    }
}

/// Whether what has been read of a record is whole, and known to be current.
#[inline(always)]
fn is_sound(reading: Reading<'_>, step: &Step, trusted: Stamp) -> bool {
    (step.stamp == Stamp::FOREVER || step.stamp == trusted) && reading.is_intact()
}

/// Restores the caller's registers, and gives the return address.
///
/// # Safety
///
/// `step` describes the frame that `context` is at, and `cfa` is that frame's.
#[inline(always)]
pub(super) unsafe fn follow_recipe(step: &Step, cfa: usize, context: &mut Context) -> usize {
    // SAFETY: the recipe leads to where the frame saved its registers.
    let load = |address| unsafe { load(address) };
    let ip = step.recipe.restore(&ABI, cfa, &mut context.registers, load);
    step.signing_key.map_or(ip, |key| arch::authenticate(ip, cfa, key))
}
