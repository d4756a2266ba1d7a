//! Settles a frame: finds out whose its personality routine is and, if we know that routine, what
//! it does at the frame's call site.
//!
//! This waits for the second exception to reach the frame. A backtrace has no use for it, and a single
//! throw would lose more time than it gained.

use crate::live::cxx::Family;
use crate::live::tables::Tables;
use crate::live::walk::{Flags, Frame, Walk};
use crate::live::{Unwinder, memory};
use crate::lsda::Lsda;
use crate::plan::Verdict;

impl<T: Tables, const SLOTS: usize> Walk<'_, T, SLOTS> {
    /// Settles the frame that the walk is at, unless its routine has yet to be identified.
    #[cold]
    #[inline(never)]
    pub(super) fn settle(&mut self) {
        let (unwinder, pc) = (self.unwinder, self.context.pc());
        // SAFETY: the frame is on this thread's stack, which keeps it and its routine loaded.
        unsafe {
            match unwinder.known_runtime(self.frame.routine()) {
                Some(runtime) => unwinder.settle(runtime.family, pc, &mut self.frame),
                None => self.unidentified = pc,
            }
        }
    }
}

impl<T: Tables, const SLOTS: usize> Unwinder<T, SLOTS> {
    /// Identifies the routine of the frame at `pc`, and settles that frame. It is left until the walk is
    /// over, because the two together would take more stack than libgcc does.
    ///
    /// # Safety
    ///
    /// The frame is on this thread's stack.
    #[cold]
    #[inline(never)]
    pub(crate) unsafe fn identify_and_settle(&self, pc: usize) {
        let Some(reading) = self.cache.find(Frame::key(pc), self.cache.mask()) else { return };
        let mut frame = Frame::unpack(reading, pc);
        // SAFETY: the record is used only if it is this frame's, which keeps its routine loaded.
        unsafe {
            if reading.is_intact()
                && self.is_current(pc, frame.step.stamp)
                && let Some(family) = self.identify(frame.routine())
                && frame.step.flags.any(Flags::UNSETTLED)
            {
                self.settle(family, pc, &mut frame);
            }
        }
    }

    /// # Safety
    ///
    /// The frame's code stays loaded, and its routine is of this family.
    #[inline(never)]
    unsafe fn settle(&self, family: Option<Family>, pc: usize, frame: &mut Frame) {
        let verdict = match (family, frame.lsda) {
            (None, _) => Ok(None),
            (_, 0) => Ok(Some(Verdict::default())),
            // SAFETY: the caller keeps the tables loaded.
            (_, lsda) => Lsda::parse_at(unsafe { memory() }, lsda as u64, frame.bases)
                .and_then(|lsda| Verdict::of(&lsda, pc as u64)),
        };
        frame.step.flags = frame.step.flags.without(Flags::UNSETTLED);
        if let Ok(Some(verdict)) = verdict {
            frame.landing_pad = verdict.landing_pad as usize;
            frame.step.flags = frame.step.flags.without(Flags::OPAQUE | Flags::CATCHES)
                | Flags::LLVM.only_if(family == Some(Family::Llvm))
                | Flags::CLEANS_UP.only_if(verdict.cleans_up)
                | Flags::CATCHES.only_if(verdict.catches);
        }
        self.remember(pc, frame, Flags::NONE);
    }
}
