//! The two phases of an exception, and forced unwinding (Itanium C++ ABI, "Base ABI", 1.3).
//!
//! Each phase ends by putting the registers of a landing pad in the walk's context, or fails.

mod answer;
pub(super) mod itanium;
mod path;
mod personality;
mod record;
mod settle;

use super::tables::Tables;
use super::walk::{Checkpoint, Flags, Walk, is_missing_table};
use crate::error::Error;
use itanium::{Exception, Reason, Stop, VERSION, action};
use personality::Search;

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

/// What phase 1 has seen that phase 2 will have to stop at.
#[derive(PartialEq)]
enum FirstStop {
    /// Nothing: phase 2 can start at the handler.
    None,
    /// A cleanup: all that phase 2 would do is land there, and the checkpoint is that landing.
    Cleanup,
    /// A frame whose personality routine must be asked again: phase 2 starts from the throw.
    Routine,
}

/// Each method here needs a valid exception, and a walk that has passed only idle frames since it began.
impl<T: Tables, const SLOTS: usize> Walk<'_, T, SLOTS> {
    /// Finds the handler, then starts on the cleanups below it.
    #[inline(always)]
    pub(super) unsafe fn raise(&mut self, exception: *mut Exception) -> Result<(), Failure> {
        let mut checkpoint = Checkpoint::default();
        self.context.save(&mut checkpoint);
        let (mut first, mut stop_at) = (FirstStop::None, Flags::CATCHES | Flags::CLEANS_UP);
        loop {
            if !self.advance_to(stop_at).map_err(Failure::in_phase1)? {
                return Err(Failure::END_OF_STACK);
            }
            if self.frame.step.flags.any(Flags::UNSETTLED) {
                self.settle();
            }
            let flags = self.frame.step.flags;
            let search = match flags.any(Flags::CATCHES) {
                // SAFETY: the caller vouches for the exception.
                true => unsafe { self.search_frame(exception) }.map_err(Failure::in_phase1)?,
                false => Search::Passes,
            };
            if search == Search::Catches {
                break;
            } else if first == FirstStop::None && search == Search::Declined {
                (first, stop_at) = (FirstStop::Routine, Flags::CATCHES);
            } else if first == FirstStop::None && flags.any(Flags::CLEANS_UP) {
                (first, stop_at) = (FirstStop::Cleanup, Flags::CATCHES);
                self.save_landing(&mut checkpoint);
            }
            self.step().map_err(Failure::in_phase1)?;
            if search == Search::Declined
                // SAFETY: the caller vouches for the exception.
                && unsafe { self.ask_opaque_frames(action::SEARCH_PHASE, exception) }
                    .map_err(Failure::in_phase1)?
            {
                break;
            }
        }

        // SAFETY: the caller vouches for the exception.
        unsafe {
            ((*exception).stop, (*exception).target) = (None, self.context.identity());
            match first {
                FirstStop::None => self.enter_handler(exception).map_err(Failure::in_phase2),
                FirstStop::Cleanup => {
                    self.context.go_back_to(&checkpoint);
                    self.context.pass_to_landing_pad(exception.expose_provenance(), 0);
                    Ok(())
                }
                FirstStop::Routine => {
                    self.restart(&checkpoint);
                    self.resume(exception)
                }
            }
        }
    }

    /// Phase 2, up to the next landing pad. Phase 1 must have found the handler.
    #[inline(always)]
    pub(super) unsafe fn resume(&mut self, exception: *mut Exception) -> Result<(), Failure> {
        loop {
            // SAFETY: the caller vouches for the exception.
            if unsafe { self.ask_opaque_frames(action::CLEANUP_PHASE, exception) }
                .map_err(Failure::in_phase2)?
            {
                return Ok(());
            } else if !self
                .advance_to(Flags::CATCHES | Flags::CLEANS_UP)
                .map_err(Failure::in_phase2)?
            {
                return Err(Failure::ABANDONED);
            } else if self.frame.step.flags.any(Flags::UNSETTLED) {
                // Phase 1 never sees the place from which a cleanup resumes.
                self.settle();
            }
            let flags = self.frame.step.flags;
            // SAFETY: the caller vouches for the exception.
            unsafe {
                if flags.any(Flags::CATCHES) && self.context.identity() == (*exception).target {
                    return self.enter_handler(exception).map_err(Failure::in_phase2);
                } else if flags.any(Flags::CATCHES) && !self.is_known_to_pass(exception) {
                    if self
                        .ask_to_land(action::CLEANUP_PHASE, exception)
                        .map_err(Failure::in_phase2)?
                    {
                        return Ok(());
                    }
                } else if flags.any(Flags::CLEANS_UP) {
                    self.enter_landing_pad(exception, 0);
                    return Ok(());
                }
            }
            self.step().map_err(Failure::in_phase2)?;
        }
    }

    /// Phase 2 with no handler to reach: `stop` sees each frame first, and ends it by not returning.
    /// It must be one that can be called with the exception's `target`.
    #[inline(always)]
    pub(super) unsafe fn force(
        &mut self,
        exception: *mut Exception,
        stop: Stop,
    ) -> Result<(), Failure> {
        loop {
            let at_end = match self.describe() {
                Err(error) if is_missing_table(&error) => true,
                described => !described.map_err(Failure::in_phase2)?,
            };
            let end = if at_end { action::END_OF_STACK } else { 0 };
            let actions = action::FORCE_UNWIND | action::CLEANUP_PHASE | end;
            // SAFETY: the caller vouches for the exception and for its stop function.
            unsafe {
                let (class, argument) = ((*exception).class, (*exception).target);
                if stop(VERSION, actions, class, exception, self.show(), argument)
                    != Reason::NO_REASON
                {
                    return Err(Failure::ABANDONED);
                } else if at_end {
                    return Err(Failure::END_OF_STACK);
                } else if self.frame.step.flags.any(Flags::CATCHES | Flags::CLEANS_UP)
                    && self.ask_to_land(actions, exception).map_err(Failure::in_phase2)?
                {
                    return Ok(());
                }
            }
            self.step().map_err(Failure::in_phase2)?;
        }
    }
}
