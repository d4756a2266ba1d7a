//! Leaves a frame that has no recipe: the last one, a signal's, or one whose rules must be evaluated.

use core::cell::Cell;

use super::Walk;
use super::context::{Context, FRAMES_LEFT, STACK_POINTER};
use super::frame::Flags;
use super::progress::Progress;
use crate::cfi::{Register, Row};
use crate::error::{ErrorKind, Result};
use crate::live::arch::{self, ABI};
use crate::live::memory;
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

    #[inline(never)]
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
        let fde = unsafe { self.unwinder.find(pc)?.fde() };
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
