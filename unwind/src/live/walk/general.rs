//! Leaves a frame that has no recipe: the last one, a signal's, or one whose rules must be evaluated.

use core::cell::Cell;

use super::Walk;
use super::context::{Context, FRAMES_LEFT, STACK_POINTER};
use super::describe::read_fde;
use super::frame::{Columns, Flags};
use super::progress::Progress;
use crate::error::{ErrorKind, Result};
use crate::live::arch::{self, ABI};
use crate::live::memory;
use crate::live::observer::Miss;
use crate::live::tables::Tables;
use crate::plan::{Thread, evaluate};

impl<T: Tables, const SLOTS: usize> Walk<'_, T, SLOTS> {
    #[inline(never)]
    pub(super) fn step_slowly(&mut self, flags: Flags) -> Result<()> {
        let position = |context: &Context| (context.ip, context.registers[STACK_POINTER]);
        let (pc, from) = (self.context.pc(), position(self.context));
        let thread = ThisThread { stack_pointer: from.1, read_stack: Cell::new(false) };
        if flags.any(Flags::OUTERMOST) {
            self.context.set_ip(0);
            self.context.set_interrupted(false);
            return Ok(());
        } else if flags.any(Flags::TRAMPOLINE) {
            // SAFETY: `describe` saw the call to `rt_sigreturn`.
            let ip = unsafe { arch::leave_signal_frame(from.0, &mut self.context.registers) };
            self.context.arrive(ip, self.context.registers[STACK_POINTER]);
            self.context.set_interrupted(true);
            thread.read_stack.set(true);
        } else {
            self.evaluate_rules(pc, &thread).map_err(|kind| kind.at(pc as u64))?;
        }
        let (count, to) = (self.context.registers[FRAMES_LEFT], position(self.context));
        let progress = self.progress.get_or_insert(Progress::START);
        let goes_on = progress.allows(count, from, to, thread.read_stack.get());
        goes_on.then_some(()).ok_or(ErrorKind::NoProgress.at(pc as u64))
    }

    #[inline(always)]
    fn evaluate_rules(&mut self, pc: usize, thread: &ThisThread) -> Result<(), ErrorKind> {
        // A frame with a recipe comes here if that leads down the stack, as when it changes stacks.
        let fde = if self.frame.step.flags.any(Flags::EVALUATE) {
            self.frame.step.fde()
        } else {
            self.find_again(pc)?
        };
        // SAFETY: the frame is on this thread's stack, which keeps its code loaded.
        unsafe { self.unwinder.note(pc, Miss::Evaluated) };
        let mut columns = Columns::EMPTY;
        // SAFETY: the frame is on this thread's stack, which keeps its code loaded.
        unsafe { read_fde(fde, pc, &mut self.frame, &mut columns) }?;
        self.carry_out(&columns, thread)
    }

    #[inline(never)]
    fn find_again(&self, pc: usize) -> Result<u64, ErrorKind> {
        // SAFETY: the frame is on this thread's stack, which keeps its code loaded.
        Ok(unsafe { self.unwinder.find(pc) }.map_err(|error| error.kind())?.fde)
    }

    /// A function of its own, so that it and the reading of the FDE take turns on the stack.
    #[inline(never)]
    fn carry_out(&mut self, columns: &Columns, thread: &ThisThread) -> Result<(), ErrorKind> {
        let context = &mut *self.context;
        // SAFETY: only the FDE's expressions are read through it.
        let tables = (unsafe { memory() }, &self.frame.bases);
        let caller = evaluate(&ABI, columns, tables, &mut context.registers, thread)?;
        context.cfa = caller.cfa;
        context.set_ip(match caller.signed && caller.return_address != 0 {
            true => arch::authenticate(caller.return_address, caller.cfa, columns.key),
            false => caller.return_address,
        });
        context.set_interrupted(columns.is_signal_frame);
        Ok(())
    }
}

/// Made only to carry out the rules of a frame that is on this thread's stack.
struct ThisThread {
    stack_pointer: usize,
    /// Whether a rule has read anything at or above the frame, red zone included.
    read_stack: Cell<bool>,
}

impl Thread for ThisThread {
    fn load(&self, address: usize, size: u8) -> Option<usize> {
        const RED_ZONE: usize = 128;
        const NULL_PAGE: usize = 4096;
        self.read_stack
            .update(|read| read || address.saturating_add(RED_ZONE) >= self.stack_pointer);
        (address >= NULL_PAGE).then_some(())?;
        // SAFETY: a live frame's rules lead to where it saved something.
        let bytes = unsafe { memory() }.bytes(address as u64, size.into()).ok()?;
        Some(bytes.iter().rev().fold(0, |value, &byte| value << 8 | usize::from(byte)))
    }

    fn pseudo_register(&self, number: u16) -> Option<usize> {
        arch::pseudo_register(number)
    }
}
