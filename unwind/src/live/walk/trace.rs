//! Backtraces.

use core::ops::ControlFlow;
use core::{fmt, mem};

use super::context::{Context, STACK_POINTER};
use super::{Flags, Walk};
use crate::error::Result;
use crate::live::tables::Tables;
use crate::live::{Unwinder, arch};

/// One frame of a backtrace.
pub struct StackFrame<'a>(&'a Context);

impl StackFrame<'_> {
    /// Where the frame will continue: a return address, unless a signal interrupted it.
    pub fn ip(&self) -> usize {
        self.0.ip
    }

    /// An address inside the instruction that the frame is at. This is the one to symbolise.
    pub fn pc(&self) -> usize {
        self.0.pc()
    }

    /// The frame's stack pointer.
    pub fn stack_pointer(&self) -> usize {
        self.0.registers[STACK_POINTER]
    }

    /// The start of the function, or of the piece of it that the frame is in. `None` if the frame
    /// has no FDE.
    pub fn function(&self) -> Option<usize> {
        Some(self.0.function).filter(|&start| start != 0)
    }

    /// Whether a signal interrupted the frame.
    pub fn is_interrupted(&self) -> bool {
        self.0.is_interrupted()
    }
}

impl fmt::Debug for StackFrame<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "frame at {:#x}, stack pointer {:#x}", self.ip(), self.stack_pointer())
    }
}

impl<T: Tables, const SLOTS: usize> Unwinder<T, SLOTS> {
    /// Shows `visit` each frame of this thread, from the caller outwards, until it breaks or the
    /// outermost frame has been seen. This takes no lock and allocates nothing, unless `T` does.
    ///
    /// # Errors
    ///
    /// Why the last frame that was shown could not be unwound, with its program counter.
    #[inline(never)]
    pub fn trace(&self, mut visit: impl FnMut(&StackFrame<'_>) -> ControlFlow<()>) -> Result<()> {
        let mut start = Context::zeroed();
        arch::capture(&mut start);
        let mut own_frame = true;
        let mut visit = |context: &mut Context| match mem::take(&mut own_frame) || context.ip == 0 {
            true => ControlFlow::Continue(()),
            false => visit(&StackFrame(context)),
        };
        // SAFETY: this function's frame outlives the walk.
        unsafe {
            let result = self.each_frame(&mut start, &mut visit);
            result.or_else(|error| if self.is_end_of_program(&error) { Ok(()) } else { Err(error) })
        }
    }

    /// As with libgcc, `visit` also sees a last frame with a null address, or one with no tables.
    ///
    /// # Safety
    ///
    /// `start` was saved on this thread, by a frame that outlives this call.
    #[inline(always)]
    pub(crate) unsafe fn each_frame(
        &self,
        start: &mut Context,
        mut visit: impl FnMut(&mut Context) -> ControlFlow<()>,
    ) -> Result<()> {
        start.begin();
        let mut trusted = self.trusted_stamp();
        if self.uses_paths()
            // SAFETY: the caller's promise is the same.
            && unsafe { self.trace_by_path(start, &mut trusted, &mut visit) }.is_break()
        {
            return Ok(());
        }
        // SAFETY: as above.
        let mut walk = unsafe { Walk::trusting(self, start, trusted) };
        loop {
            if walk.visit_cached(&mut visit).is_break() {
                return Ok(());
            }
            let described = walk.describe();
            let is_shown = !walk.frame.step.flags.any(Flags::HIDDEN);
            if is_shown && visit(walk.show()).is_break() || !described? {
                return Ok(());
            }
            walk.step()?;
            // The outermost hidden function was called by an entry point's body, which is left out too.
            if arch::BODY_HAS_FRAME
                && !is_shown
                && walk.describe()?
                && !walk.frame.step.flags.any(Flags::HIDDEN)
            {
                walk.step()?;
            }
        }
    }
}
