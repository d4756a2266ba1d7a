//! The [paths](crate::live::paths) of an exception: from a throw to its first landing, and from one
//! cleanup past idle frames towards the next.
//!
//! A path is a list of checks, and then what to do if they all pass. A return address that matches
//! proves what the next frame is, and so that the next check reads a part of the stack that exists. So the
//! checks are made in order, and the first that fails ends them. No check needs the result of another,
//! which is the whole gain: the processor makes many at once.
//!
//! Each check is two words. The first has its kind in the low three bits, and above them a distance from
//! the first stack pointer, an address or a register. The second is what should be found.

use super::itanium::Exception;
use super::record::Recorder;
use crate::live::cxx::{Catch, Family, Thrown};
use crate::live::paths::{Outcome, Path, Route, Writer};
use crate::live::tables::{Stamp, Tables};
use crate::live::walk::{Context, FRAMES_LEFT, Flags, STACK_POINTER, Scout, restore};
use crate::live::{Unwinder, load};

/// A word of the stack has this return address.
pub(super) const RETURN_ADDRESS: u64 = 0;
/// A word of the stack has a frame pointer that is at this distance, so its frame has the same size.
pub(super) const SAVED_FRAME_POINTER: u64 = 1;
/// The same for a register that no frame has saved.
pub(super) const FRAME_POINTER: u64 = 2;
/// What is at an address has this stamp.
pub(super) const STAMP: u64 = 3;
/// The exception is one of a family's own, and has this type.
pub(super) const TYPE: u64 = 4;
/// The `type_info` at an address has this vtable.
pub(super) const VTABLE: u64 = 5;
/// There are no more checks. The second word is the number of frames to leave.
pub(super) const END: u64 = 6;
pub(super) const KIND_BITS: u32 = 3;

/// An exception's way up the stack: to its first landing if `IS_THROW`, and otherwise past idle frames.
struct Unwinding<'a, T, const SLOTS: usize, const IS_THROW: bool> {
    unwinder: &'a Unwinder<T, SLOTS>,
    context: &'a mut Context,
    exception: *mut Exception,
    trusted: Stamp,
}

impl<T: Tables, const SLOTS: usize> Unwinder<T, SLOTS> {
    /// Does all of `_Unwind_RaiseException` by a path. Says whether the context is now the landing. If
    /// not, it may have passed an idle frame, and `trusted` may be another stamp that is current.
    ///
    /// # Safety
    ///
    /// The context is this thread's, and has just been begun. The exception is valid, and the stamp current.
    #[inline(always)]
    pub(crate) unsafe fn throw_by_path(&self, context: &mut Context, exception: *mut Exception, trusted: &mut Stamp) -> bool {
        // The first frame is the runtime's, which is the same for every throw.
        // SAFETY: the caller's promise is the same.
        unsafe { self.pass_idle_frames(context, trusted, Some(1)) };
        self.take_path(&mut Unwinding::<_, _, true> { unwinder: self, context, exception, trusted: *trusted })
    }

    /// The usual course of `_Unwind_Resume`: on to a frame that has nothing but a cleanup. Says whether
    /// the context is now the landing there. If not, it may have passed idle frames.
    ///
    /// # Safety
    ///
    /// As for [`Self::throw_by_path`].
    #[inline(always)]
    pub(crate) unsafe fn reach_cleanup(&self, context: &mut Context, exception: *mut Exception, trusted: &mut Stamp) -> bool {
        /// The next cleanup is seldom further away, and a path would be no quicker.
        const NEAR: u64 = 2;
        let mut limit = NEAR;
        let next = loop {
            // SAFETY: the caller's promise is the same.
            match unsafe { self.pass_idle_frames(context, trusted, Some(limit)) } {
                Some(frame) => break frame,
                None if context.registers[FRAMES_LEFT] != limit => return false,
                None => self.pass_by_path(context, exception, *trusted),
            }
            limit = u64::MAX;
        };
        let flags = next.step.flags;
        let is_plain = flags.any(Flags::CLEANS_UP) && !flags.any(Flags::CATCHES) && next.args_size == 0;
        if is_plain {
            context.ip = next.landing_pad;
            context.pass_to_landing_pad(exception.expose_provenance() as u64, 0);
        }
        is_plain
    }

    #[inline(never)]
    fn pass_by_path(&self, context: &mut Context, exception: *mut Exception, trusted: Stamp) {
        self.take_path(&mut Unwinding::<_, _, false> { unwinder: self, context, exception, trusted });
    }
}

impl<T: Tables, const SLOTS: usize, const IS_THROW: bool> Route for Unwinding<'_, T, SLOTS, IS_THROW> {
    const KIND: u64 = 2 + IS_THROW as u64;

    #[inline(always)]
    fn start(&self) -> u64 {
        self.context.ip
    }

    #[inline(always)]
    unsafe fn follow(&mut self, mut path: Path<'_>) -> Outcome {
        let (base, mut thrown) = (self.context.registers[STACK_POINTER], None);
        // SAFETY: the words are those that `record` wrote. Each check reads only what the checks before
        // it have proved to be there, and the rest only what all of them have.
        unsafe {
            let frames = loop {
                let [check, expected] = path.take();
                let (kind, operand) = (check % (1 << KIND_BITS), (check as i64 >> KIND_BITS) as u64);
                let found = if kind == RETURN_ADDRESS {
                    load(base.wrapping_add(operand))
                } else if kind == END {
                    break expected;
                } else if kind == VTABLE || kind == STAMP {
                    let holds = match kind {
                        VTABLE => load(operand) == expected,
                        _ => expected == self.trusted.0 || self.unwinder.ask_tables(operand, Stamp(expected)),
                    };
                    if holds { continue } else { return Outcome::Stale }
                } else if IS_THROW && kind == TYPE {
                    thrown = Thrown::of(self.exception.cast(), if operand == 0 { Family::Gnu } else { Family::Llvm });
                    let Some(thrown) = thrown else { return Outcome::Differs(check) };
                    thrown.type_info()
                } else if kind == SAVED_FRAME_POINTER {
                    load(base.wrapping_add(operand)).wrapping_sub(base)
                } else {
                    self.context.registers[operand as usize].wrapping_sub(base)
                };
                if found != expected {
                    return Outcome::Differs(found ^ check.rotate_left(32));
                }
            };
            let [ip, distance, saves] = path.take();
            (0..saves).for_each(|_| restore(self.context, base, path.take::<1>()[0]));
            self.context.arrive(ip, base + distance);
            self.context.registers[FRAMES_LEFT] += frames;
            if IS_THROW {
                let [selector, handler, lsda, landing_pad, chosen, offsets] = path.take();
                let catch = Catch { selector: chosen as i32, adjustment: offsets as u32, action_offset: (offsets >> 32) as u32 };
                thrown.unwrap_unchecked().set_handler(lsda, landing_pad, catch);
                ((*self.exception).stop, (*self.exception).target) = (None, (base + handler) as usize);
                self.context.pass_to_landing_pad(self.exception.expose_provenance() as u64, selector);
            }
        }
        Outcome::Followed
    }

    fn record(&self, path: &mut Writer<'_>) -> Option<()> {
        // SAFETY: whoever made this route was promised the context, and the exception.
        unsafe {
            let mut recorder = Recorder { unwinder: self.unwinder, scout: Scout::new(self.context), path };
            if IS_THROW { recorder.throw(self.exception) } else { recorder.idle_frames() }
        }
    }
}
