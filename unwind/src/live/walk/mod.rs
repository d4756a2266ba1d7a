//! Moves a context up the stack, one frame at a time.

mod context;
mod describe;
mod find_fde;
mod frame;
mod general;
mod progress;
mod quick;
mod scout;
mod trace;
mod trace_path;

pub use context::Context;
pub(super) use context::{Checkpoint, FRAMES_LEFT, STACK_POINTER};
pub(super) use describe::{is_missing_table, parse};
pub(super) use frame::{Flags, Frame};
pub(super) use scout::{Saves, Scout, pack_save, restore};
pub use trace::StackFrame;

use core::ops::ControlFlow;

use super::Unwinder;
use super::arch::ABI;
use super::cache::Reading;
use super::tables::{Stamp, Tables};
use crate::error::Result;
use progress::Progress;
use quick::follow_recipe;

pub(crate) struct Walk<'a, T, const SLOTS: usize> {
    pub(crate) unwinder: &'a Unwinder<T, SLOTS>,
    pub(crate) context: &'a mut Context,
    /// The frame that the walk last stopped at.
    pub(crate) frame: Frame,
    /// The last stamp that was found current. A frame further down, or the exception, keeps it so.
    pub(crate) trusted: Stamp,
    /// The one before that, since a stack often goes back and forth between two libraries.
    trusted_before: Stamp,
    /// The address of a frame whose personality routine is to be identified after the walk, or zero.
    pub(crate) unidentified: usize,
    /// Whether an answer could not be learnt, because the cache has no record of the header's layout. Only
    /// a routine that catches shows the layout, so the handler's is then called even if its answer is known.
    pub(crate) doubts_layout: bool,
    /// Made by the first step that needs it.
    progress: Option<Progress>,
}

impl<'a, T: Tables, const SLOTS: usize> Walk<'a, T, SLOTS> {
    /// # Safety
    ///
    /// `context` was saved on this thread, by a frame that outlives the walk, and has been begun.
    #[inline(always)]
    pub(crate) unsafe fn new(unwinder: &'a Unwinder<T, SLOTS>, context: &'a mut Context) -> Self {
        // SAFETY: the caller's promise is the same.
        unsafe { Self::trusting(unwinder, context, unwinder.trusted_stamp()) }
    }

    /// # Safety
    ///
    /// As for [`Self::new`], and `trusted` is current.
    #[inline(always)]
    pub(crate) unsafe fn trusting(
        unwinder: &'a Unwinder<T, SLOTS>,
        context: &'a mut Context,
        trusted: Stamp,
    ) -> Self {
        let frame = Frame::bare(Flags::OUTERMOST);
        Self {
            unwinder,
            context,
            frame,
            trusted,
            trusted_before: trusted,
            unidentified: 0,
            doubts_layout: false,
            progress: None,
        }
    }

    /// Starts again from where the walk began.
    #[inline(always)]
    pub(crate) fn restart(&mut self, start: &Checkpoint) {
        self.context.go_back_to(start);
        self.context.arrive(start.ip, start.stack_pointer);
        self.context.set_interrupted(false);
        self.progress = None;
    }

    /// Turns the context into what the entry point needs to land in this frame.
    #[inline(always)]
    pub(crate) fn prepare_landing(&mut self) {
        // All that runs after the landing waits for the stack pointer. Behind a branch, that need
        // not wait for this frame's record.
        if self.frame.args_size != 0 {
            self.pop_arguments();
        }
    }

    #[cold]
    #[inline(never)]
    fn pop_arguments(&mut self) {
        let stack_pointer = &mut self.context.registers[STACK_POINTER];
        *stack_pointer = stack_pointer.wrapping_add(self.frame.args_size);
    }

    /// Saves what the context would be if it were about to land in this frame's landing pad.
    #[inline(always)]
    pub(crate) fn save_landing(&self, landing: &mut Checkpoint) {
        self.context.save(landing);
        landing.stack_pointer = landing.stack_pointer.wrapping_add(self.frame.args_size);
        landing.ip = self.frame.landing_pad;
    }

    /// Whether `stamp` is current for `address`, which is that of a frame's code or a thrown type.
    #[inline(always)]
    pub(crate) fn trusts(&mut self, address: usize, stamp: Stamp) -> bool {
        stamp == Stamp::FOREVER || stamp == self.trusted || self.check(address, stamp)
    }

    #[inline(always)]
    fn check(&mut self, address: usize, stamp: Stamp) -> bool {
        // SAFETY: the frame or the exception keeps what is there loaded.
        let current =
            stamp == self.trusted_before || unsafe { self.unwinder.ask_tables(address, stamp) };
        if current {
            (self.trusted_before, self.trusted) = (self.trusted, stamp);
        }
        current
    }

    /// Goes on to the next frame that may have some of `flags`, and says whether there is one.
    #[inline(always)]
    pub(crate) fn advance_to(&mut self, flags: Flags) -> Result<bool> {
        // SAFETY: `new` was promised the context, and the stamp has been checked.
        let next = unsafe { self.unwinder.pass_frames(self.context, flags, self.trusted, None) };
        if next.is_some_and(|reading| self.recall(reading, self.context.ip.wrapping_sub(1))) {
            return Ok(true);
        }
        self.describe()
    }

    /// Shows `visit` as many frames as can be passed quickly.
    #[inline(always)]
    pub(crate) fn visit_cached(
        &mut self,
        visit: &mut impl FnMut(&mut Context) -> ControlFlow<()>,
    ) -> ControlFlow<()> {
        // SAFETY: `new` was promised the context, and the stamp has been checked.
        unsafe { self.unwinder.visit_frames(self.context, self.trusted, visit) }
    }

    /// Takes the frame at `pc` from a record, and says whether that is whole and current.
    #[inline(always)]
    fn recall(&mut self, reading: Reading<'_>, pc: usize) -> bool {
        self.frame = Frame::unpack(reading, pc);
        reading.is_intact() && self.trusts(pc, self.frame.step.stamp)
    }

    /// Describes the frame that the walk is at, and says whether there is one.
    #[inline(never)]
    pub(crate) fn describe(&mut self) -> Result<bool> {
        let (pc, ip, cache) = (self.context.pc(), self.context.ip, &self.unwinder.cache);
        let cached = cache.find(Frame::key(pc), cache.mask());
        if !cached.is_some_and(|reading| self.recall(reading, pc)) {
            self.frame = Frame::bare(Flags::OUTERMOST);
            if ip == 0 {
                return Ok(false);
            }
            // SAFETY: the frame is on this thread's stack.
            unsafe { self.unwinder.describe(pc, ip, &mut self.frame) }?;
        }
        if self.context.is_interrupted() {
            // Runtimes differ on which call site such a frame is at, so its routine decides. A
            // profiler looks for the instruction that it interrupted, so the frame is always shown.
            let flags =
                self.frame.step.flags.without(Flags::CLEANS_UP | Flags::HIDDEN | Flags::UNSETTLED);
            let has_routine = self.frame.personality != 0;
            self.frame.step.flags = flags | (Flags::OPAQUE | Flags::CATCHES).only_if(has_routine);
        }
        Ok(true)
    }

    /// Lets the accessors see the frame, before the context is shown to anyone else.
    #[inline(always)]
    pub(crate) fn show(&mut self) -> &mut Context {
        let Self { context, frame, .. } = self;
        (context.lsda, context.function) = (frame.lsda, frame.bases.function as usize);
        (context.text_base, context.data_base) =
            (frame.bases.text as usize, frame.bases.data as usize);
        context
    }

    /// Moves from the frame that was described to its caller.
    #[inline(always)]
    pub(crate) fn step(&mut self) -> Result<()> {
        self.context.registers[FRAMES_LEFT] += 1;
        let mut step = self.frame.step;
        let stack_pointer = self.context.registers[STACK_POINTER];
        let cfa = step.recipe.cfa(&ABI, stack_pointer, &self.context.registers);
        if step.flags.any(Flags::NO_RECIPE) || cfa <= stack_pointer {
            return self.step_slowly(step.flags);
        } else if ABI.loses_popped_slots && self.context.is_interrupted() {
            step.recipe = step.recipe.within(&ABI, cfa - stack_pointer);
        }
        // SAFETY: the step is current, and is this frame's.
        let ip = unsafe { follow_recipe(&step, cfa, self.context) };
        self.context.arrive(ip, cfa);
        self.context.set_interrupted(false);
        Ok(())
    }
}
