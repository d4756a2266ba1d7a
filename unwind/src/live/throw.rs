//! The two phases of an exception, and forced unwinding (Itanium C++ ABI, "Base ABI", 1.3).
//!
//! Each function here starts from the registers in `context`. To continue in a landing pad, it puts
//! the pad's registers there and returns `INSTALL_CONTEXT` to the entry point.

use super::Unwinder;
use super::context::{Checkpoint, Context};
use super::frame::Flags;
use super::itanium::{Exception, Reason, Stop, VERSION, action};
use super::tables::Tables;
use super::walk::Walk;
use crate::error::{Error, ErrorKind};

/// Why an exception went nowhere: the code for the thrower and, unless the stack simply had no
/// handler, the cause.
pub(super) struct Failure {
    pub(super) reason: Reason,
    pub(super) cause: Option<Error>,
}

impl Failure {
    const END_OF_STACK: Self = Self { reason: Reason::END_OF_STACK, cause: None };
    const ABANDONED: Self = Self { reason: Reason::FATAL_PHASE2_ERROR, cause: None };

    fn in_phase1(cause: Error) -> Self {
        let missing = is_missing_table(&cause);
        let reason = if missing { Reason::END_OF_STACK } else { Reason::FATAL_PHASE1_ERROR };
        Self { reason, cause: Some(cause) }
    }

    fn in_phase2(cause: Error) -> Self {
        Self { reason: Reason::FATAL_PHASE2_ERROR, cause: Some(cause) }
    }
}

/// To the C interface, code with no tables is the end of the stack.
pub(super) fn is_missing_table(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::NoModule | ErrorKind::NoTables | ErrorKind::NoFde)
}

/// What is left to do after phase 1.
enum Next {
    Land,
    Resume,
}

/// What phase 1 has seen that phase 2 will have to stop at.
enum FirstStop {
    /// Nothing: phase 2 can start at the handler.
    None,
    /// A cleanup: all that phase 2 would do is land there, and the checkpoint is that landing.
    Cleanup,
    /// A frame that only its personality routine understands: phase 2 starts from the throw.
    Unknown,
}

impl<T: Tables, const SLOTS: usize> Unwinder<T, SLOTS> {
    /// Finds the handler, then starts on the cleanups below it.
    ///
    /// # Safety
    ///
    /// `context` is from the entry point that called this, and `exception` is valid.
    #[inline(always)]
    pub(super) unsafe fn raise(
        &self,
        exception: *mut Exception,
        context: &mut Context,
    ) -> Result<(), Failure> {
        // SAFETY: the caller's promise is the same. The two walks take turns on the stack.
        unsafe {
            match self.search(exception, context)? {
                Next::Land => Ok(()),
                Next::Resume => self.resume(exception, context),
            }
        }
    }

    /// Phase 1, and the start of phase 2 if that needs no second walk.
    ///
    /// # Safety
    ///
    /// As for [`Self::raise`].
    #[inline(never)]
    unsafe fn search(
        &self,
        exception: *mut Exception,
        context: &mut Context,
    ) -> Result<Next, Failure> {
        context.begin();
        // SAFETY: the thrower's frame outlives this call.
        let mut walk = unsafe { Walk::new(self, context) };
        let mut checkpoint = Checkpoint::default();
        walk.context.save(&mut checkpoint);
        let (mut first, mut stop_at) = (FirstStop::None, Flags::CATCHES | Flags::CLEANS_UP);
        loop {
            if !walk.advance_to(stop_at).map_err(Failure::in_phase1)? {
                return Err(Failure::END_OF_STACK);
            }
            let flags = walk.frame.step.flags;
            if flags.any(Flags::CATCHES)
                // SAFETY: the caller vouches for the exception.
                && unsafe { walk.catches(exception) }.map_err(Failure::in_phase1)?
            {
                break;
            }
            if matches!(first, FirstStop::None) && flags.any(Flags::OPAQUE) {
                (first, stop_at) = (FirstStop::Unknown, Flags::CATCHES);
            } else if matches!(first, FirstStop::None) && flags.any(Flags::CLEANS_UP) {
                (first, stop_at) = (FirstStop::Cleanup, Flags::CATCHES);
                walk.save_landing(&mut checkpoint);
            }
            walk.step().map_err(Failure::in_phase1)?;
        }

        // SAFETY: the caller vouches for the exception.
        unsafe {
            ((*exception).stop, (*exception).target) = (None, walk.context.identity());
            match first {
                FirstStop::None => walk.enter_handler(exception).map_err(Failure::in_phase2)?,
                FirstStop::Cleanup => {
                    context.go_back_to(&checkpoint);
                    context.pass_to_landing_pad(exception, 0);
                }
                FirstStop::Unknown => {
                    context.go_back_to(&checkpoint);
                    context.begin();
                    return Ok(Next::Resume);
                }
            }
        }
        Ok(Next::Land)
    }

    /// Phase 2, up to the next landing pad.
    ///
    /// # Safety
    ///
    /// As for [`Self::raise`], but the context has been begun, and phase 1 has found the handler.
    #[inline(never)]
    pub(super) unsafe fn resume(
        &self,
        exception: *mut Exception,
        context: &mut Context,
    ) -> Result<(), Failure> {
        // SAFETY: the caller's frame outlives this call, and it vouches for the exception.
        unsafe {
            let mut walk = Walk::new(self, context);
            loop {
                if !walk
                    .advance_to(Flags::CATCHES | Flags::CLEANS_UP)
                    .map_err(Failure::in_phase2)?
                {
                    return Err(Failure::ABANDONED);
                }
                let flags = walk.frame.step.flags;
                if flags.any(Flags::CATCHES) && walk.context.identity() == (*exception).target {
                    return walk.enter_handler(exception).map_err(Failure::in_phase2);
                } else if flags.any(Flags::CLEANS_UP) {
                    // Phase 1 went past this frame, so none of its handlers match.
                    walk.enter_landing_pad(exception, 0);
                    return Ok(());
                } else if flags.any(Flags::OPAQUE)
                    && walk
                        .clean_up(action::CLEANUP_PHASE, exception)
                        .map_err(Failure::in_phase2)?
                {
                    return Ok(());
                }
                walk.step().map_err(Failure::in_phase2)?;
            }
        }
    }

    /// Phase 2 with no handler to reach: `stop` sees each frame first, and ends it by not returning.
    ///
    /// # Safety
    ///
    /// As for [`Self::raise`], and `stop` can be called with the exception's `target`.
    #[inline(never)]
    pub(super) unsafe fn force(
        &self,
        exception: *mut Exception,
        stop: Stop,
        context: &mut Context,
    ) -> Result<(), Failure> {
        context.begin();
        // SAFETY: the caller's frame outlives this call, and it vouches for the exception and for
        // its stop function.
        unsafe {
            let mut walk = Walk::new(self, context);
            loop {
                let at_end = match walk.describe() {
                    Err(error) if is_missing_table(&error) => true,
                    described => !described.map_err(Failure::in_phase2)?,
                };
                let end = if at_end { action::END_OF_STACK } else { 0 };
                let actions = action::FORCE_UNWIND | action::CLEANUP_PHASE | end;
                let (class, argument) = ((*exception).class, (*exception).target);
                if stop(VERSION, actions, class, exception, walk.show(), argument)
                    != Reason::NO_REASON
                {
                    return Err(Failure::ABANDONED);
                } else if at_end {
                    return Err(Failure::END_OF_STACK);
                } else if walk.frame.step.flags.any(Flags::CATCHES | Flags::CLEANS_UP)
                    && walk.clean_up(actions, exception).map_err(Failure::in_phase2)?
                {
                    return Ok(());
                }
                walk.step().map_err(Failure::in_phase2)?;
            }
        }
    }
}
