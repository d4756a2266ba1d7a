//! Moves a context up the stack, one frame at a time.

use core::cell::Cell;
use core::ops::ControlFlow;

use super::arch::{self, ABI};
use super::cache::Reading;
use super::context::{Checkpoint, Context, FRAMES_LEFT, STACK_POINTER};
use super::frame::{Flags, Frame};
use super::progress::Progress;
use super::quick::follow_recipe;
use super::tables::{Stamp, Tables};
use super::{Unwinder, memory};
use crate::cfi::{Register, Row};
use crate::error::{ErrorKind, Result};
use crate::plan::{Thread, evaluate};

pub(super) struct Walk<'a, T, const SLOTS: usize> {
    pub(super) unwinder: &'a Unwinder<T, SLOTS>,
    pub(super) context: &'a mut Context,
    /// The frame that the walk last stopped at.
    pub(super) frame: Frame,
    /// The last stamp that was found current. A frame further down, or the exception, keeps it so.
    trusted: Stamp,
    /// Made by the first step that needs it.
    progress: Option<Progress>,
}

impl<'a, T: Tables, const SLOTS: usize> Walk<'a, T, SLOTS> {
    /// # Safety
    ///
    /// `context` was saved on this thread, by a frame that outlives the walk, and has been begun.
    #[inline(always)]
    pub(super) unsafe fn new(unwinder: &'a Unwinder<T, SLOTS>, context: &'a mut Context) -> Self {
        let trusted = unwinder.trusted_stamp();
        let frame = Frame::bare(Flags::OUTERMOST);
        Self { unwinder, context, frame, trusted, progress: None }
    }

    /// Turns the context into what the entry point needs to land in this frame.
    #[inline(always)]
    pub(super) fn prepare_landing(&mut self) {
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
    pub(super) fn save_landing(&self, landing: &mut Checkpoint) {
        self.context.save(landing);
        landing.stack_pointer = landing.stack_pointer.wrapping_add(self.frame.args_size);
        landing.ip = self.frame.landing_pad;
    }

    /// Whether `stamp` is current for `address`, which is that of a frame's code or a thrown type.
    #[inline(always)]
    pub(super) fn trusts(&mut self, address: u64, stamp: Stamp) -> bool {
        stamp == Stamp::FOREVER || stamp == self.trusted || self.check(address, stamp)
    }

    #[inline(never)]
    fn check(&mut self, address: u64, stamp: Stamp) -> bool {
        // SAFETY: the frame or the exception keeps what is there loaded.
        let current = unsafe { self.unwinder.is_current(address, stamp) };
        if current {
            self.trusted = stamp;
        }
        current
    }

    /// Goes on to the next frame that may have some of `flags`, and says whether there is one.
    #[inline(always)]
    pub(super) fn advance_to(&mut self, flags: Flags) -> Result<bool> {
        // SAFETY: `new` was promised the context, and the stamp has been checked.
        let next = unsafe { self.unwinder.pass_frames(self.context, flags, self.trusted) };
        if next.is_some_and(|reading| self.recall(reading, self.context.ip.wrapping_sub(1))) {
            return Ok(true);
        }
        self.describe()
    }

    /// Shows `visit` as many frames as can be passed quickly.
    #[inline(always)]
    pub(super) fn visit_cached(
        &mut self,
        visit: &mut impl FnMut(&mut Context) -> ControlFlow<()>,
    ) -> ControlFlow<()> {
        // SAFETY: `new` was promised the context, and the stamp has been checked.
        unsafe { self.unwinder.visit_frames(self.context, self.trusted, visit) }
    }

    /// Takes the frame at `pc` from a record, and says whether that is whole and current.
    #[inline(always)]
    fn recall(&mut self, reading: Reading<'_>, pc: u64) -> bool {
        self.frame = Frame::unpack(reading, pc);
        reading.is_intact() && self.trusts(pc, self.frame.step.stamp)
    }

    /// Describes the frame that the walk is at, and says whether there is one.
    #[inline(never)]
    pub(super) fn describe(&mut self) -> Result<bool> {
        let (pc, cache) = (self.context.pc(), &self.unwinder.cache);
        let cached = cache.find(Frame::key(pc), cache.mask());
        if cached.is_some_and(|reading| self.recall(reading, pc)) {
            return Ok(true);
        }
        self.frame = Frame::bare(Flags::OUTERMOST);
        if self.context.ip != 0 {
            // SAFETY: the frame is on this thread's stack.
            unsafe { self.unwinder.describe(pc, self.context.ip, &mut self.frame) }?;
        }
        Ok(self.context.ip != 0)
    }

    /// Lets the accessors see the frame, before the context is shown to anyone else.
    #[inline(always)]
    pub(super) fn show(&mut self) -> &mut Context {
        let Self { context, frame, .. } = self;
        (context.lsda, context.function) = (frame.lsda, frame.bases.function);
        (context.text_base, context.data_base) = (frame.bases.text, frame.bases.data);
        context
    }

    /// Moves from the frame that was described to its caller.
    #[inline(never)]
    pub(super) fn step(&mut self) -> Result<()> {
        self.context.registers[FRAMES_LEFT] += 1;
        let step = self.frame.step;
        let stack_pointer = self.context.registers[STACK_POINTER];
        let cfa = step.recipe.cfa(&ABI, stack_pointer, &self.context.registers);
        if step.flags.any(Flags::NO_RECIPE) || cfa <= stack_pointer {
            return self.step_slowly(step.flags);
        }
        // SAFETY: the step is current, and is this frame's.
        let ip = unsafe { follow_recipe(&step, cfa, self.context) };
        self.context.arrive(ip, cfa);
        self.context.set_interrupted(false);
        Ok(())
    }

    #[inline(never)]
    fn step_slowly(&mut self, flags: Flags) -> Result<()> {
        let position = |context: &Context| (context.ip, context.registers[STACK_POINTER]);
        let (pc, from) = (self.context.pc(), position(self.context));
        let thread = ThisThread { stack_pointer: from.1, read_stack: Cell::new(false) };
        if flags.any(Flags::OUTERMOST) {
            self.context.set_ip(0);
            self.context.set_interrupted(false);
            return Ok(());
        } else if flags.any(Flags::TRAMPOLINE) {
            // SAFETY: `describe` saw the call to `rt_sigreturn`.
            let ip = unsafe { arch::leave_signal_frame(&mut self.context.registers) };
            self.context.arrive(ip, self.context.registers[STACK_POINTER]);
            self.context.set_interrupted(true);
            thread.read_stack.set(true);
        } else {
            self.evaluate_rules(pc, &thread).map_err(|kind| kind.at(pc))?;
        }
        let (count, to) = (self.context.registers[FRAMES_LEFT], position(self.context));
        let progress = self.progress.get_or_insert(Progress::START);
        let goes_on = progress.allows(count, from, to, thread.read_stack.get());
        goes_on.then_some(()).ok_or(ErrorKind::NoProgress.at(pc))
    }

    /// The general path.
    fn evaluate_rules(&mut self, pc: u64, thread: &ThisThread) -> Result<(), ErrorKind> {
        let mut row = Row::EMPTY;
        let (column, is_signal_frame) =
            self.read_row(pc, &mut row).map_err(|error| error.kind())?;
        let context = &mut *self.context;
        let caller = evaluate(&ABI, &row, column, &mut context.registers, thread)?;
        context.cfa = caller.cfa;
        context.set_ip(match caller.signed && caller.return_address != 0 {
            true => arch::authenticate(caller.return_address, caller.cfa, row.key),
            false => caller.return_address,
        });
        context.set_interrupted(is_signal_frame);
        Ok(())
    }

    /// A function of its own, so that the FDE is off the stack before the rules are evaluated.
    #[inline(never)]
    fn read_row(&self, pc: u64, row: &mut Row<'_>) -> Result<(Register, bool)> {
        // SAFETY: the frame is on this thread's stack, which keeps its code loaded.
        let fde = unsafe { self.unwinder.tables.find(pc as usize)?.fde() };
        let fde = fde.as_ref().map_err(|error| *error)?;
        row.evaluate(fde, pc)?;
        Ok((fde.return_address_register(), fde.is_signal_frame()))
    }
}

/// Made only to carry out the rules of a frame that is on this thread's stack.
struct ThisThread {
    stack_pointer: u64,
    /// Whether a rule has read anything at or above the frame, red zone included.
    read_stack: Cell<bool>,
}

impl Thread for ThisThread {
    fn load(&self, address: u64, size: u8) -> Option<u64> {
        const RED_ZONE: u64 = 128;
        self.read_stack
            .update(|read| read || address.saturating_add(RED_ZONE) >= self.stack_pointer);
        // SAFETY: a live frame's rules lead to where it saved something.
        let bytes = unsafe { memory() }.bytes(address, size.into()).ok()?;
        Some(bytes.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte)))
    }

    fn pseudo_register(&self, number: u16) -> Option<u64> {
        arch::pseudo_register(number)
    }
}
