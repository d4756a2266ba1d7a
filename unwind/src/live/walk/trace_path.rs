//! The [path](crate::live::paths) of a backtrace: the cache's record of each frame, unpacked and in order.
//!
//! A frame is its return address, its stamp, its function, its LSDA, the rule for its CFA with the number
//! of registers that it saves, and a word for each of those. A null address ends the path. Each frame is
//! checked just before it is shown, so a path is of use as far as it goes.

use core::ops::ControlFlow;

use super::Flags;
use super::context::{Context, FRAMES_LEFT, STACK_POINTER};
use super::scout::{Scout, pack_save, restore};
use crate::live::arch::ABI;
use crate::live::paths::{Outcome, Path, Route, Writer};
use crate::live::tables::{Stamp, Tables};
use crate::live::{Unwinder, WORD, load};

struct Tracing<'a, T, F, const SLOTS: usize> {
    unwinder: &'a Unwinder<T, SLOTS>,
    context: &'a mut Context,
    trusted: &'a mut Stamp,
    visit: F,
    /// What `visit` last said.
    flow: ControlFlow<()>,
}

impl<T: Tables, const SLOTS: usize> Unwinder<T, SLOTS> {
    /// Shows `visit` as many frames as a path has, and leaves the context at the next.
    ///
    /// # Safety
    ///
    /// The context is this thread's, and has just been begun. `trusted` is current.
    #[inline(always)]
    pub(super) unsafe fn trace_by_path(
        &self,
        context: &mut Context,
        trusted: &mut Stamp,
        visit: impl FnMut(&mut Context) -> ControlFlow<()>,
    ) -> ControlFlow<()> {
        let mut route =
            Tracing { unwinder: self, context, trusted, visit, flow: ControlFlow::Continue(()) };
        self.take_path(route.start(), &mut route);
        route.flow
    }
}

impl<T: Tables, F: FnMut(&mut Context) -> ControlFlow<()>, const SLOTS: usize> Route
    for Tracing<'_, T, F, SLOTS>
{
    const KIND: u64 = 1;

    #[inline(always)]
    fn start(&self) -> usize {
        self.context.ip
    }

    #[inline(always)]
    unsafe fn follow(&mut self, mut path: Path<'_>) -> Outcome {
        (self.context.text_base, self.context.data_base) = (0, 0);
        let (mut ip, mut stack_pointer) = (self.start(), self.context.registers[STACK_POINTER]);
        loop {
            // SAFETY: the words are those that `record` wrote. A frame that has the same return address
            // under a stamp that is current has the same recipe.
            unsafe {
                match path.take() {
                    [0] => return Outcome::Followed,
                    [expected] if expected as usize != ip => return Outcome::Differs(ip as u64),
                    _ => {}
                }
                let [stamp, function, lsda, rule] = path.take();
                if Stamp(stamp) != Stamp::FOREVER && Stamp(stamp) != *self.trusted {
                    if !self.unwinder.ask_tables(ip - 1, Stamp(stamp)) {
                        return Outcome::Stale;
                    }
                    *self.trusted = Stamp(stamp);
                }
                let context = &mut *self.context;
                let base = if rule as u8 == ABI.stack_pointer {
                    stack_pointer
                } else {
                    context.registers[usize::from(rule as u8)]
                };
                let cfa = base.wrapping_add_signed((rule as i64 >> 32) as isize);
                if cfa <= stack_pointer {
                    return Outcome::Followed;
                }
                (context.function, context.lsda) = (function as usize, lsda as usize);
                if (self.visit)(context).is_break() {
                    self.flow = ControlFlow::Break(());
                    return Outcome::Followed;
                }
                for _ in 0..(rule >> 8) as u8 {
                    restore(context, cfa, path.take::<1>()[0]);
                }
                ip = if ABI.call_pushes {
                    load(cfa - WORD)
                } else {
                    context.registers[usize::from(ABI.return_address)]
                };
                stack_pointer = cfa;
                context.arrive(ip, cfa);
                context.registers[FRAMES_LEFT] += 1;
            }
        }
    }

    fn record(&self, path: &mut Writer<'_>) -> Option<()> {
        /// The most that one frame and the end can take.
        const WORDS: usize = 6 + ABI.callee_saved.len();
        // SAFETY: `trace_by_path` was promised the context.
        let mut scout = unsafe { Scout::new(self.context) };
        while let Some(frame) = &scout.frame(self.unwinder) {
            let (ip, recipe) = (scout.ip, &frame.step.recipe);
            if path.room() < WORDS
                || frame.step.flags.any(Flags::HIDDEN)
                // SAFETY: the scout has just given this frame.
                || unsafe { scout.leave(frame) }.is_none()
            {
                break;
            }
            let rule = pack_save(recipe.cfa_register, recipe.cfa_offset)
                | (recipe.saved(&ABI).count() as u64) << 8;
            path.push(&[
                ip as u64,
                frame.step.stamp.0,
                frame.bases.function,
                frame.lsda as u64,
                rule,
            ])?;
            for (index, offset) in recipe.saved(&ABI) {
                path.push(&[pack_save(ABI.callee_saved[index], offset)])?;
            }
        }
        path.push(&[0]).filter(|()| scout.frames > 1)
    }
}
