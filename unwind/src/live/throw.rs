//! The two phases of an exception, and forced unwinding (Itanium C++ ABI, "Base ABI", 1.3).
//!
//! Each function here starts from the registers in `saved`. To continue in a landing pad, it puts
//! the pad's registers there and returns `INSTALL_CONTEXT` to the entry point.

use core::ffi::c_int;
use core::mem;

use super::context::Saved;
use super::frame::{Flags, Frame};
use super::itanium::{Exception, Personality, Reason, Stop, VERSION, action};
use super::tables::Tables;
use super::walk::Walk;
use super::{Unwinder, load, memory};
use crate::error::{Error, ErrorKind};
use crate::lsda::Lsda;
use crate::plan::Shortcut;

/// Why an exception went nowhere: the code for the thrower and, unless the stack simply had no
/// handler, the cause.
pub(super) struct Failure {
    pub(super) reason: Reason,
    pub(super) cause: Option<Error>,
}

impl Failure {
    const END_OF_STACK: Self = Self { reason: Reason::END_OF_STACK, cause: None };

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

/// What phase 1 has seen that phase 2 will have to stop at.
enum FirstStop {
    /// Nothing: phase 2 can start at the handler.
    None,
    /// A cleanup: all that phase 2 would do is land there.
    Cleanup(Saved),
    /// A frame that only its personality routine understands: phase 2 starts from the throw.
    Unknown,
}

impl<T: Tables, const SLOTS: usize> Unwinder<T, SLOTS> {
    /// Finds the handler, then starts on the cleanups below it.
    ///
    /// # Safety
    ///
    /// `saved` is from the entry point that called this, and `exception` is valid.
    #[inline(never)]
    pub(super) unsafe fn raise(
        &self,
        exception: *mut Exception,
        saved: &mut Saved,
    ) -> Result<(), Failure> {
        // SAFETY: the thrower's frame outlives this call.
        let mut walk = unsafe { Walk::new(self, saved) };
        let (mut first, mut stop_at) = (FirstStop::None, Flags::CATCHES | Flags::CLEANS_UP);
        let handler = loop {
            walk.skip_until(stop_at);
            let frame = walk.frame().map_err(Failure::in_phase1)?.ok_or(Failure::END_OF_STACK)?;
            let flags = frame.step.flags;
            if flags.any(Flags::CATCHES) {
                // SAFETY: the caller vouches for the exception.
                match unsafe { walk.search(&frame, exception) } {
                    Reason::HANDLER_FOUND => break frame,
                    Reason::CONTINUE_UNWIND => {}
                    _ => return Err(Failure::in_phase1(walk.personality_failed())),
                }
            }
            if matches!(first, FirstStop::None) && flags.any(Flags::OPAQUE | Flags::CLEANS_UP) {
                stop_at = Flags::CATCHES;
                first = match flags.any(Flags::OPAQUE) {
                    true => FirstStop::Unknown,
                    false => FirstStop::Cleanup(walk.cleanup_landing(&frame, exception)),
                };
            }
            walk.step(&frame.step).map_err(Failure::in_phase1)?;
        };

        // SAFETY: the caller vouches for the exception.
        unsafe {
            ((*exception).stop, (*exception).target) = (None, walk.context.identity());
            match first {
                FirstStop::None => {
                    let actions = action::CLEANUP_PHASE | action::HANDLER_FRAME;
                    let landed = walk.clean_up(&handler, actions, exception, saved)?;
                    landed.then_some(()).ok_or_else(|| Failure::in_phase2(walk.personality_failed()))
                }
                FirstStop::Cleanup(landing) => {
                    *saved = landing;
                    Ok(())
                }
                FirstStop::Unknown => self.resume(exception, saved),
            }
        }
    }

    /// Phase 2, up to the next landing pad.
    ///
    /// # Safety
    ///
    /// As for [`Self::raise`], and phase 1 has found the exception's handler.
    #[inline(never)]
    pub(super) unsafe fn resume(
        &self,
        exception: *mut Exception,
        saved: &mut Saved,
    ) -> Result<(), Failure> {
        // SAFETY: the caller's frame outlives this call, and it vouches for the exception.
        let (mut walk, target) = unsafe { (Walk::new(self, saved), (*exception).target) };
        loop {
            walk.skip_until(Flags::CATCHES | Flags::CLEANS_UP);
            let frame = walk.frame().map_err(Failure::in_phase2)?;
            let frame = frame.ok_or(Failure { reason: Reason::FATAL_PHASE2_ERROR, cause: None })?;
            let is_handler = walk.context.identity() == target;
            if is_handler && frame.step.flags.any(Flags::CATCHES) || frame.step.flags.any(Flags::OPAQUE) {
                let handler = if is_handler { action::HANDLER_FRAME } else { 0 };
                // SAFETY: the caller vouches for the exception.
                if unsafe { walk.clean_up(&frame, action::CLEANUP_PHASE | handler, exception, saved) }? {
                    return Ok(());
                } else if is_handler {
                    return Err(Failure::in_phase2(walk.personality_failed()));
                }
            } else if frame.step.flags.any(Flags::CLEANS_UP) {
                // Phase 1 went past this frame, so none of its handlers match.
                *saved = walk.cleanup_landing(&frame, exception);
                return Ok(());
            }
            walk.step(&frame.step).map_err(Failure::in_phase2)?;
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
        saved: &mut Saved,
    ) -> Result<(), Failure> {
        // SAFETY: the caller's frame outlives this call.
        let mut walk = unsafe { Walk::new(self, saved) };
        loop {
            let frame = match walk.frame() {
                Err(error) if is_missing_table(&error) => None,
                frame => frame.map_err(Failure::in_phase2)?,
            };
            let end = if frame.is_none() { action::END_OF_STACK } else { 0 };
            let actions = action::FORCE_UNWIND | action::CLEANUP_PHASE | end;
            let context = walk.show(frame.as_ref().unwrap_or(&Frame::bare(Flags::NONE)));
            // SAFETY: the caller vouches for the exception and for its stop function.
            let answer = unsafe {
                stop(VERSION, actions, (*exception).class, exception, context, (*exception).target)
            };
            if answer != Reason::NO_REASON {
                return Err(Failure { reason: Reason::FATAL_PHASE2_ERROR, cause: None });
            }
            let frame = frame.ok_or(Failure::END_OF_STACK)?;
            // SAFETY: as above.
            if frame.step.flags.any(Flags::CATCHES | Flags::CLEANS_UP)
                && unsafe { walk.clean_up(&frame, actions, exception, saved) }?
            {
                return Ok(());
            }
            walk.step(&frame.step).map_err(Failure::in_phase2)?;
        }
    }
}

impl<T: Tables, const SLOTS: usize> Walk<'_, T, SLOTS> {
    /// Calls the personality routine of the frame that the context shows.
    ///
    /// # Safety
    ///
    /// `frame` describes the walk's frame and has a routine, and `exception` is valid.
    #[inline(always)]
    unsafe fn ask(&mut self, frame: &Frame, actions: c_int, exception: *mut Exception) -> Reason {
        // SAFETY: the frame's own tables name this word and this routine.
        unsafe {
            let indirect = frame.step.flags.any(Flags::INDIRECT);
            let address = if indirect { load(frame.personality) } else { frame.personality };
            match mem::transmute::<usize, Option<Personality>>(address as usize) {
                Some(ask) => ask(VERSION, actions, (*exception).class, exception, &mut self.context),
                None => Reason::CONTINUE_UNWIND,
            }
        }
    }

    /// Asks whether the frame catches the exception.
    ///
    /// # Safety
    ///
    /// As for [`Self::ask`].
    #[inline(always)]
    unsafe fn search(&mut self, frame: &Frame, exception: *mut Exception) -> Reason {
        self.show(frame);
        let mut shortcut;
        if frame.shortcut != 0 {
            shortcut = Shortcut::new();
            self.show_shortcut(&mut shortcut, frame.landing_pad, frame.shortcut);
        }
        // SAFETY: the caller's promise is the same.
        unsafe { self.ask(frame, action::SEARCH_PHASE, exception) }
    }

    #[inline(never)]
    fn show_shortcut(&mut self, shortcut: &mut Shortcut, landing_pad: u64, action: u16) {
        let context = &mut self.context;
        // SAFETY: the LSDA is that of a frame on this thread's stack.
        if let Ok(real) = Lsda::parse_at(unsafe { memory() }, context.lsda, context.bases())
            && let Some(bytes) = shortcut.write(&real, context.pc(), landing_pad, action)
        {
            context.lsda = bytes.as_ptr().expose_provenance() as u64;
        }
    }

    /// Asks what the frame does in phase 2, and says whether `saved` now holds a landing.
    ///
    /// # Safety
    ///
    /// As for [`Self::ask`].
    #[inline(always)]
    unsafe fn clean_up(
        &mut self,
        frame: &Frame,
        actions: c_int,
        exception: *mut Exception,
        saved: &mut Saved,
    ) -> Result<bool, Failure> {
        self.show(frame);
        // SAFETY: the caller's promise is the same.
        match unsafe { self.ask(frame, actions, exception) } {
            Reason::INSTALL_CONTEXT => *saved = self.landing(frame),
            Reason::CONTINUE_UNWIND => return Ok(false),
            _ => return Err(Failure::in_phase2(self.personality_failed())),
        }
        Ok(true)
    }

    /// What the C++ personality routine would set up for a cleanup: handler number zero.
    #[inline(always)]
    fn cleanup_landing(&self, frame: &Frame, exception: *mut Exception) -> Saved {
        let mut landing = self.landing(frame);
        landing.pc = frame.landing_pad;
        (landing.data[0], landing.data[1]) = (exception.expose_provenance() as u64, 0);
        landing
    }

    fn personality_failed(&self) -> Error {
        ErrorKind::Personality.at(self.context.pc())
    }
}
