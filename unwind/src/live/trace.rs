//! Backtraces, for Rust and for C.

use core::ffi::c_void;
use core::mem::MaybeUninit;
use core::ops::ControlFlow;
use core::{fmt, hint};

use super::context::{Context, STACK_POINTER, Saved};
use super::frame::{Flags, Frame};
use super::itanium::{Reason, Trace};
use super::tables::Tables;
use super::throw::is_missing_table;
use super::walk::Walk;
use super::{Unwinder, arch};
use crate::cfi::Register;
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

    /// The value of a callee-saved register in this frame. `None` for any other register.
    pub fn register(&self, register: Register) -> Option<u64> {
        let kept = arch::CALLEE_SAVED.iter().any(|&number| register.0 == number.into());
        kept.then(|| self.0.registers[usize::from(register.0)])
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
        let mut saved = MaybeUninit::uninit();
        arch::capture(&mut saved);
        // SAFETY: `capture` filled `saved`, and this function's frame outlives the walk.
        let result = self.trace_from_caller(unsafe { Walk::new(self, saved.assume_init_ref()) }, &mut visit);
        // Keeps the call above from becoming a jump, which would give this frame up.
        hint::black_box(&saved);
        result
    }

    fn trace_from_caller(
        &self,
        mut walk: Walk<'_, T, SLOTS>,
        visit: &mut impl FnMut(&StackFrame<'_>) -> ControlFlow<()>,
    ) -> Result<()> {
        let mut frame = walk.frame()?;
        while let Some(Frame { step, .. }) = frame {
            walk.step(&step)?;
            let next = walk.frame();
            if !matches!(next, Ok(None)) {
                walk.show(&next.ok().flatten().unwrap_or(Frame::bare(Flags::NONE)));
                if visit(&StackFrame(&walk.context)).is_break() {
                    break;
                }
            }
            frame = next?;
        }
        Ok(())
    }

    /// `_Unwind_Backtrace`. As with libgcc, `trace` also sees a last frame whose address is null.
    ///
    /// # Safety
    ///
    /// `saved` is from the entry point that called this, and `trace` can be called with `argument`.
    #[inline(always)]
    pub(super) unsafe fn backtrace(
        &self,
        trace: Trace,
        argument: *mut c_void,
        saved: &Saved,
    ) -> Reason {
        // SAFETY: the caller's frame outlives this call.
        let mut walk = unsafe { Walk::new(self, saved) };
        // SAFETY: the caller vouches for the callback.
        let goes_on = |context| unsafe { trace(context, argument) } == Reason::NO_REASON;
        loop {
            match walk.frame() {
                Ok(Some(frame)) if goes_on(walk.show(&frame)) && walk.step(&frame.step).is_ok() => {}
                Ok(Some(_)) => return Reason::FATAL_PHASE1_ERROR,
                Err(error) if !is_missing_table(&error) => return Reason::FATAL_PHASE1_ERROR,
                _ if goes_on(walk.show(&Frame::bare(Flags::NONE))) => return Reason::END_OF_STACK,
                _ => return Reason::FATAL_PHASE1_ERROR,
            }
        }
    }
}
