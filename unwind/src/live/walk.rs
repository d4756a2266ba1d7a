//! Moves a context up the stack, one frame at a time.

use super::arch::{self, ABI};
use super::context::{Context, STACK_POINTER, Saved};
use super::frame::{Flags, Frame, Step};
use super::tables::{Stamp, Tables};
use super::{Unwinder, load, memory};
use crate::cfi::Row;
use crate::error::{ErrorKind, Result};
use crate::plan::{Thread, evaluate};

/// How many steps of a walk may fail to move up the stack, or take their return address from no
/// memory. Each change of stack is one, as is a leaf function that a signal interrupted.
const MAX_ODD_STEPS: u32 = 1000;

pub(super) struct Walk<'u, T, const SLOTS: usize> {
    unwinder: &'u Unwinder<T, SLOTS>,
    pub(super) context: Context,
    /// The last stamp that was found current. A frame further down keeps it so.
    trusted: Stamp,
    frames: u64,
    odd_steps: u32,
}

impl<'u, T: Tables, const SLOTS: usize> Walk<'u, T, SLOTS> {
    /// # Safety
    ///
    /// `start` was saved on this thread, by a frame that outlives the walk.
    #[inline(always)]
    pub(super) unsafe fn new(unwinder: &'u Unwinder<T, SLOTS>, start: &Saved) -> Self {
        let (context, trusted) = (Context::new(start), unwinder.tables.likely_stamp());
        let trusted = if trusted == Stamp::UNKNOWN { Stamp::FOREVER } else { trusted };
        Self { unwinder, context, trusted, frames: 0, odd_steps: 0 }
    }

    /// The registers to land in this frame with, at `ip`.
    #[inline(always)]
    pub(super) fn landing(&self, frame: &Frame) -> Saved {
        let mut landing = self.context.save(self.frames);
        landing.stack_pointer = landing.stack_pointer.wrapping_add(frame.args_size);
        landing
    }

    #[inline(always)]
    fn trusts(&mut self, pc: u64, stamp: Stamp) -> bool {
        if stamp == Stamp::FOREVER || stamp == self.trusted {
            return true;
        }
        // SAFETY: the frame at `pc` is on this thread's stack.
        let current = unsafe { self.unwinder.is_current(pc, stamp) };
        if current {
            self.trusted = stamp;
        }
        current
    }

    /// Passes frames for as long as that is quick and they have none of `flags`. This loop is
    /// where a deep throw spends its time.
    #[inline(always)]
    pub(super) fn skip_until(&mut self, flags: Flags) {
        if self.context.is_interrupted() {
            return;
        }
        let cache = &self.unwinder.cache;
        let mask = cache.mask();
        let (mut ip, mut stack_pointer) = (self.context.ip, self.context.registers[STACK_POINTER]);
        let mut frames = 0;
        while let Some(step) = cache.step(ip.wrapping_sub(1), mask)
            && !step.flags.any(flags | Flags::NO_RECIPE)
            && self.trusts(ip.wrapping_sub(1), step.stamp)
            && let cfa = step.recipe.cfa(&ABI, stack_pointer, &self.context.registers)
            && cfa > stack_pointer
        {
            (ip, stack_pointer) = (self.follow_recipe(&step, cfa), cfa);
            frames += 1;
        }
        if frames != 0 {
            self.arrive(ip, stack_pointer, frames);
        }
    }

    /// Restores the caller's registers, and gives the return address.
    #[inline(always)]
    fn follow_recipe(&mut self, step: &Step, cfa: u64) -> u64 {
        // SAFETY: the recipe is current, so it leads to where this frame saved its registers.
        let load = |address| unsafe { load(address) };
        let ip = step.recipe.restore(&ABI, cfa, &mut self.context.registers, load);
        step.signing_key.map_or(ip, |key| arch::authenticate(ip, cfa, key))
    }

    #[inline(always)]
    fn arrive(&mut self, ip: u64, cfa: u64, frames: u64) {
        (self.context.ip, self.context.cfa) = (ip, cfa);
        self.context.registers[STACK_POINTER] = cfa;
        self.frames += frames;
    }

    /// Describes the frame that the walk is at. `None` past the outermost one.
    #[inline(always)]
    pub(super) fn frame(&mut self) -> Result<Option<Frame>> {
        let (pc, cache) = (self.context.pc(), &self.unwinder.cache);
        match cache.frame(pc, cache.mask()) {
            Some(frame) if self.trusts(pc, frame.step.stamp) => Ok(Some(frame)),
            _ if self.context.ip == 0 => Ok(None),
            // SAFETY: the frame is on this thread's stack.
            _ => unsafe { self.unwinder.describe(pc, self.context.ip) }.map(Some),
        }
    }

    /// Lets the accessors see `frame`, before the context is shown to anyone else.
    #[inline(always)]
    pub(super) fn show(&mut self, frame: &Frame) -> *mut Context {
        let context = &mut self.context;
        (context.lsda, context.function) = (frame.lsda, frame.bases.function);
        (context.text_base, context.data_base) = (frame.bases.text, frame.bases.data);
        context
    }

    /// Moves from the frame that `step` describes to its caller.
    #[inline(always)]
    pub(super) fn step(&mut self, step: &Step) -> Result<()> {
        let stack_pointer = self.context.registers[STACK_POINTER];
        let cfa = step.recipe.cfa(&ABI, stack_pointer, &self.context.registers);
        if step.flags.any(Flags::NO_RECIPE) || cfa <= stack_pointer {
            return self.step_slowly(step.flags);
        }
        let ip = self.follow_recipe(step, cfa);
        self.arrive(ip, cfa, 1);
        self.context.set_interrupted(false);
        Ok(())
    }

    #[inline(never)]
    fn step_slowly(&mut self, flags: Flags) -> Result<()> {
        let (pc, ip) = (self.context.pc(), self.context.ip);
        let stack_pointer = self.context.registers[STACK_POINTER];
        self.frames += 1;
        let loaded = if flags.any(Flags::OUTERMOST) {
            self.context.ip = 0;
            self.context.set_interrupted(false);
            return Ok(());
        } else if flags.any(Flags::TRAMPOLINE) {
            // SAFETY: `describe` saw the call to `rt_sigreturn`.
            let ip = unsafe { arch::leave_signal_frame(&mut self.context.registers) };
            self.arrive(ip, self.context.registers[STACK_POINTER], 0);
            self.context.set_interrupted(true);
            true
        } else {
            self.evaluate_rules(pc).map_err(|kind| kind.at(pc))?
        };

        let rise = self.context.registers[STACK_POINTER].cmp(&stack_pointer);
        self.odd_steps += u32::from(!loaded || rise.is_le());
        let repeats = self.context.ip == ip && (!loaded || rise.is_eq());
        if repeats || self.odd_steps > MAX_ODD_STEPS {
            return Err(ErrorKind::NoProgress.at(pc));
        }
        Ok(())
    }

    /// Takes the general path, and says whether the return address came from memory.
    fn evaluate_rules(&mut self, pc: u64) -> Result<bool, ErrorKind> {
        // SAFETY: the frame is on this thread's stack, which keeps its code loaded.
        let found = unsafe { self.unwinder.tables.find(pc as usize) };
        let fde = &found.as_ref().map_err(|error| error.kind())?.fde;
        let mut row = Row::empty(fde);
        row.evaluate(fde, pc).map_err(|error| error.kind())?;

        let context = &mut self.context;
        if ABI.call_pushes {
            context.registers[usize::from(ABI.return_address)] = context.ip;
        }
        let column = fde.return_address_register();
        let caller = evaluate(&ABI, &row, column, &mut context.registers, &ThisThread)?;
        (context.ip, context.cfa) = (caller.return_address, caller.cfa);
        if caller.signed && caller.return_address != 0 {
            let key = fde.signing_key();
            context.ip = arch::authenticate(caller.return_address, caller.cfa, key);
        }
        context.set_interrupted(fde.is_signal_frame());
        Ok(caller.loaded)
    }
}

/// Made only to carry out the rules of a frame that is on this thread's stack.
struct ThisThread;

impl Thread for ThisThread {
    fn load(&self, address: u64, size: u8) -> Option<u64> {
        // SAFETY: a live frame's rules lead to where it saved something.
        let bytes = unsafe { memory() }.bytes(address, size.into()).ok()?;
        Some(bytes.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte)))
    }

    fn pseudo_register(&self, number: u16) -> Option<u64> {
        arch::pseudo_register(number)
    }
}
