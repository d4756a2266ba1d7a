//! Asking a frame's personality routine what to do, or knowing without asking.
//!
//! Whatever leads to a call of the routine is inlined, so that the call is made from one of the
//! functions that a backtrace leaves out.

use core::ffi::c_int;
use core::mem;
use core::ops::ControlFlow;

use super::answer::Answer;
use super::itanium::{Exception, Personality, Reason, VERSION, action};
use crate::error::{ErrorKind, Result};
use crate::live::cxx::Thrown;
use crate::live::tables::Tables;
use crate::live::walk::{Context, Flags, Walk};

/// What a frame that may catch does with an exception in phase 1.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Search {
    Catches,
    /// It lets the exception pass, and would say so again.
    Passes,
    /// Its routine let the exception pass. Phase 2 must ask again.
    Declined,
}

/// Each `unsafe` method here needs a valid exception, and a walk that has described its frame.
impl<T: Tables, const SLOTS: usize> Walk<'_, T, SLOTS> {
    /// Phase 1 in a frame that may catch.
    #[inline(always)]
    pub(super) unsafe fn search_frame(&mut self, exception: *mut Exception) -> Result<Search> {
        // SAFETY: the exception is valid. An answer is cached only once the layout has been seen.
        unsafe {
            let mut lesson = None;
            if let Some(thrown) = self.native(exception) {
                match self.recall_answer(thrown) {
                    Some(Answer::Pass) => return Ok(Search::Passes),
                    Some(Answer::Catch(catch)) if !self.doubts_layout => {
                        thrown.set_handler(self.frame.lsda, self.frame.landing_pad, catch);
                        return Ok(Search::Catches);
                    }
                    Some(Answer::Ask) if !self.doubts_layout => {}
                    _ => lesson = Some((thrown, self.premises(thrown))),
                }
            }
            let address = exception.expose_provenance();
            self.unwinder.note_question(self.context.pc(), || self.frame.routine(), address);
            let caught = self.ask(action::SEARCH_PHASE, exception, Reason::HANDLER_FOUND)?;
            if let Some((thrown, premises)) = &lesson {
                self.learn(*thrown, premises.as_ref(), caught);
            }
            Ok(if caught { Search::Catches } else { Search::Declined })
        }
    }

    /// Whether the frame is known to catch nothing of this type.
    #[inline(always)]
    pub(super) unsafe fn is_known_to_pass(&mut self, exception: *mut Exception) -> bool {
        // SAFETY: the caller's promise is the same.
        unsafe { self.native(exception).is_some_and(|thrown| self.recalls_pass(thrown)) }
    }

    #[inline(never)]
    unsafe fn recalls_pass(&mut self, thrown: Thrown) -> bool {
        // SAFETY: the caller's promise is the same.
        matches!(unsafe { self.recall_answer(thrown) }, Some(Answer::Pass))
    }

    /// Phase 2 in the frame that catches the exception: makes the context its landing.
    #[inline(always)]
    pub(super) unsafe fn enter_handler(&mut self, exception: *mut Exception) -> Result<()> {
        // SAFETY: the exception is valid.
        unsafe {
            if let Some(thrown) = self.native(exception)
                && let Some(selector) = thrown.selector(self.frame.lsda, self.frame.landing_pad)
            {
                self.enter_landing_pad(exception, selector);
                return Ok(());
            }
            let lands =
                self.ask_to_land(action::CLEANUP_PHASE | action::HANDLER_FRAME, exception)?;
            lands.then_some(()).ok_or(ErrorKind::Personality.at(self.context.pc() as u64))
        }
    }

    /// Makes the context the landing that the C++ routine would.
    #[inline(always)]
    pub(super) fn enter_landing_pad(&mut self, exception: *mut Exception, selector: usize) {
        self.prepare_landing();
        self.context.ip = self.frame.landing_pad;
        self.context.pass_to_landing_pad(exception.expose_provenance(), selector);
    }

    /// Phase 2 by way of the routine. Says whether the context is now a landing.
    #[inline(always)]
    pub(super) unsafe fn ask_to_land(
        &mut self,
        actions: c_int,
        exception: *mut Exception,
    ) -> Result<bool> {
        // SAFETY: the caller's promise is the same.
        let lands = unsafe { self.ask(actions, exception, Reason::INSTALL_CONTEXT) }?;
        if lands {
            self.prepare_landing();
        }
        Ok(lands)
    }

    /// The exception, if the frame's routine is one that we know, and takes it for its own.
    #[inline(always)]
    unsafe fn native(&self, exception: *mut Exception) -> Option<Thrown> {
        let family = self.frame.family().filter(|_| SLOTS != 0)?;
        // SAFETY: the exception is valid.
        unsafe { Thrown::of(exception.cast(), family) }
    }

    /// Calls the routine, and says whether it answered `yes` rather than "continue".
    #[inline(always)]
    unsafe fn ask(
        &mut self,
        actions: c_int,
        exception: *mut Exception,
        yes: Reason,
    ) -> Result<bool> {
        // SAFETY: the frame's own tables name this routine.
        let answer = unsafe { call(self.frame.routine(), actions, exception, self.show()) };
        self.is_yes(answer, yes)
    }

    /// Goes on with a phase for as long as frames are opaque or idle, as all of Rust's are. Says whether
    /// a routine gave `yes`. If none did, the walk is at a frame that it has yet to describe.
    #[inline(always)]
    pub(super) unsafe fn ask_opaque_frames(
        &mut self,
        phase: c_int,
        exception: *mut Exception,
    ) -> Result<bool> {
        let (yes, stop_at) = match phase {
            action::SEARCH_PHASE => (Reason::HANDLER_FOUND, Flags::CATCHES),
            _ => (Reason::INSTALL_CONTEXT, Flags::CATCHES | Flags::CLEANS_UP),
        };
        // SAFETY: the exception is valid, and each frame's own tables name its routine.
        let answer = unsafe {
            self.unwinder.ask_frames(self.context, stop_at, self.trusted, |routine, context| {
                if phase == action::CLEANUP_PHASE && context.identity() == (*exception).target {
                    return ControlFlow::Break(None);
                } else if phase == action::SEARCH_PHASE {
                    self.unwinder.note_question(
                        context.pc(),
                        || routine,
                        exception.expose_provenance(),
                    );
                }
                match call(routine, phase, exception, context) {
                    Reason::CONTINUE_UNWIND => ControlFlow::Continue(()),
                    answer => ControlFlow::Break(Some(answer)),
                }
            })
        };
        answer.map_or(Ok(false), |answer| self.is_yes(answer, yes))
    }

    #[inline(always)]
    fn is_yes(&self, answer: Reason, yes: Reason) -> Result<bool> {
        match answer {
            Reason::CONTINUE_UNWIND => Ok(false),
            _ if answer == yes => Ok(true),
            _ => Err(ErrorKind::Personality.at(self.context.pc() as u64)),
        }
    }
}

/// # Safety
///
/// `routine` is zero, or the personality routine of the frame that `context` shows. The exception is valid.
#[inline(always)]
unsafe fn call(
    routine: usize,
    actions: c_int,
    exception: *mut Exception,
    context: &mut Context,
) -> Reason {
    // SAFETY: the caller's promise is the same.
    unsafe {
        match mem::transmute::<usize, Option<Personality>>(routine) {
            Some(routine) => routine(VERSION, actions, (*exception).class, exception, context),
            None => Reason::CONTINUE_UNWIND,
        }
    }
}
