//! Backtraces, for Rust and for C.

use core::ffi::c_void;
use core::ops::ControlFlow;
use core::{fmt, mem};

use super::context::{Context, STACK_POINTER};
use super::itanium::{Reason, Trace};
use super::tables::Tables;
use super::throw::is_missing_table;
use super::walk::Walk;
use super::{Unwinder, arch};
use crate::error::Result;

/// One frame of a backtrace.
pub struct StackFrame<'a>(&'a Context);

impl StackFrame<'_> {
    /// Where the frame will continue: a return address, unless a signal interrupted it.
    pub fn ip(&self) -> usize {
        self.0.ip as usize
    }

    /// An address inside the instruction that the frame is at. This is the one to symbolise.
    pub fn pc(&self) -> usize {
        self.0.pc() as usize
    }

    /// The frame's stack pointer.
    pub fn stack_pointer(&self) -> usize {
        self.0.registers[STACK_POINTER] as usize
    }

    /// The start of the function, or of the piece of it that the frame is in. `None` if the frame
    /// has no FDE.
    pub fn function(&self) -> Option<usize> {
        Some(self.0.function as usize).filter(|&start| start != 0)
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

    /// `_Unwind_Backtrace`.
    ///
    /// # Safety
    ///
    /// `start` is from the entry point that called this, and `trace` can be called with `argument`.
    #[inline(always)]
    pub(super) unsafe fn backtrace(
        &self,
        trace: Trace,
        argument: *mut c_void,
        start: &mut Context,
    ) -> Reason {
        let mut stopped = false;
        let visit = |context: &mut Context| {
            // SAFETY: the caller vouches for the callback.
            stopped = unsafe { trace(context, argument) } != Reason::NO_REASON;
            if stopped { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        };
        // SAFETY: the caller's frame outlives this call.
        let result = unsafe { self.each_frame(start, visit) };
        match !stopped && result.err().is_none_or(|error| is_missing_table(&error)) {
            true => Reason::END_OF_STACK,
            false => Reason::FATAL_PHASE1_ERROR,
        }
    }

    /// As with libgcc, `visit` also sees a last frame with a null address, or one with no tables.
    ///
    /// # Safety
    ///
    /// `start` was saved on this thread, by a frame that outlives this call.
    #[inline(always)]
    unsafe fn each_frame(
        &self,
        start: &mut Context,
        mut visit: impl FnMut(&mut Context) -> ControlFlow<()>,
    ) -> Result<()> {
        start.begin();
        // SAFETY: the caller's promise is the same.
        let mut walk = unsafe { Walk::new(self, start) };
        loop {
            if walk.visit_cached(&mut visit).is_break() {
                return Ok(());
            }
            let described = walk.describe();
            if visit(walk.show()).is_break() || !described? {
                return Ok(());
            }
            walk.step()?;
        }
    }
}
