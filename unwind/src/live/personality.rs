//! Asking a frame's personality routine what to do, or knowing without asking.

use core::ffi::c_int;
use core::mem;

use super::cxx::{Answer, Thrown};
use super::frame::Flags;
use super::itanium::{Exception, Personality, Reason, VERSION, action};
use super::tables::Tables;
use super::walk::Walk;
use super::{load, memory};
use crate::error::{ErrorKind, Result};
use crate::lsda::Lsda;
use crate::plan::Shortcut;

/// Each `unsafe` method here needs a valid exception, and a walk that has described its frame.
impl<T: Tables, const SLOTS: usize> Walk<'_, T, SLOTS> {
    /// Phase 1: whether this frame catches the exception.
    #[inline(always)]
    pub(super) unsafe fn catches(&mut self, exception: *mut Exception) -> Result<bool> {
        // SAFETY: the exception is valid, and `known_exception` has checked its layout.
        unsafe {
            let Some(thrown) = self.known_exception(exception) else {
                return self.search(exception);
            };
            let (pc, type_info) = (self.context.pc(), thrown.type_info());
            let record = self.unwinder.recall_answer(pc, &self.frame, type_info);
            match record
                .filter(|record| self.trusts(type_info, record.type_stamp))
                .map(|r| r.answer)
            {
                Some(Answer::Pass) => Ok(false),
                Some(Answer::Catch(catch)) => {
                    thrown.set_handler(&self.frame, catch);
                    Ok(true)
                }
                Some(Answer::Ask) => self.search(exception),
                None => self.search(exception).inspect(|&caught| {
                    self.unwinder.remember_answer(pc, &self.frame, thrown, caught);
                }),
            }
        }
    }

    /// Phase 2 in the frame that catches the exception: makes the context its landing.
    #[inline(always)]
    pub(super) unsafe fn enter_handler(&mut self, exception: *mut Exception) -> Result<()> {
        // SAFETY: the exception is valid, and `known_exception` has checked its layout.
        unsafe {
            if let Some(thrown) = self.known_exception(exception)
                && let Some(selector) = thrown.selector(&self.frame)
            {
                self.enter_landing_pad(exception, selector);
                return Ok(());
            }
            let lands = self.clean_up(action::CLEANUP_PHASE | action::HANDLER_FRAME, exception)?;
            lands.then_some(()).ok_or(ErrorKind::Personality.at(self.context.pc()))
        }
    }

    /// Makes the context the landing that the C++ routine would.
    #[inline(always)]
    pub(super) fn enter_landing_pad(&mut self, exception: *mut Exception, selector: u64) {
        self.prepare_landing();
        self.context.ip = self.frame.landing_pad;
        self.context.pass_to_landing_pad(exception, selector);
    }

    /// Phase 2 by way of the routine. Says whether the context is now a landing.
    #[inline(never)]
    pub(super) unsafe fn clean_up(
        &mut self,
        actions: c_int,
        exception: *mut Exception,
    ) -> Result<bool> {
        self.show();
        // SAFETY: the caller's promise is the same.
        let lands = unsafe { self.ask(actions, exception, Reason::INSTALL_CONTEXT) }?;
        if lands {
            self.prepare_landing();
        }
        Ok(lands)
    }

    /// The exception, if it and this frame are C++ and its header can be relied on.
    #[inline(always)]
    unsafe fn known_exception(&self, exception: *mut Exception) -> Option<Thrown> {
        // SAFETY: the exception is valid.
        let thrown = unsafe { Thrown::of(exception) }?;
        let known = SLOTS != 0 && self.unwinder.layouts.knows(thrown);
        (known && !self.frame.step.flags.any(Flags::OPAQUE)).then_some(thrown)
    }

    /// Phase 1 by way of the routine.
    #[inline(never)]
    unsafe fn search(&mut self, exception: *mut Exception) -> Result<bool> {
        self.show();
        let (frame, mut shortcut) = (&self.frame, Shortcut::new());
        if SLOTS != 0
            && frame.shortcut != 0
            // SAFETY: the LSDA is that of a frame on this thread's stack.
            && let Ok(real) = Lsda::parse_at(unsafe { memory() }, frame.lsda, frame.bases)
            && let Some(short) = shortcut.write(&real, self.context.pc(), frame.landing_pad, frame.shortcut)
        {
            self.context.lsda = short.as_ptr().expose_provenance() as u64;
        }
        // SAFETY: the caller's promise is the same.
        unsafe {
            let caught = self.ask(action::SEARCH_PHASE, exception, Reason::HANDLER_FOUND)?;
            if let Some(thrown) = Thrown::of(exception)
                && caught
                && !self.unwinder.layouts.knows(thrown)
            {
                self.unwinder.layouts.check(thrown, &self.frame, self.context.lsda);
            }
            Ok(caught)
        }
    }

    /// Calls the routine, and says whether it answered `yes` rather than "continue".
    #[inline(always)]
    unsafe fn ask(
        &mut self,
        actions: c_int,
        exception: *mut Exception,
        yes: Reason,
    ) -> Result<bool> {
        let (personality, flags) = (self.frame.personality, self.frame.step.flags);
        // SAFETY: the frame's own tables name this word and this routine.
        let answer = unsafe {
            let address = if flags.any(Flags::INDIRECT) { load(personality) } else { personality };
            let routine = mem::transmute::<usize, Option<Personality>>(address as usize);
            let Some(routine) = routine else { return Ok(false) };
            routine(VERSION, actions, (*exception).class, exception, self.context)
        };
        match answer {
            Reason::CONTINUE_UNWIND => Ok(false),
            _ if answer == yes => Ok(true),
            _ => Err(ErrorKind::Personality.at(self.context.pc())),
        }
    }
}
