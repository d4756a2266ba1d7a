//! The [paths](crate::live::paths) of an exception: from a throw to its first landing, and from one
//! cleanup to the next.
//!
//! A path is a list of checks, and then what to do if they all pass. A return address that matches
//! proves what the next frame is, and so that the next check reads a part of the stack that exists. So the
//! checks are made in order, and the first that fails ends them. No check needs the result of another,
//! which is the whole gain: the processor makes many at once.
//!
//! Each check is two words, of which the second is what should be found. The first is the distance from
//! the first stack pointer to a return address or, if it is negative, what [`pack_check`] makes.

use core::sync::atomic::Ordering::Relaxed;

use super::itanium::Exception;
use super::record::Recorder;
use crate::live::arch::ABI;
use crate::live::cxx::{Catch, Family, Thrown};
use crate::live::paths::{Outcome, Path, Route, Writer};
use crate::live::tables::{Stamp, Tables};
use crate::live::walk::{Context, FRAMES_LEFT, STACK_POINTER, Scout, restore};
use crate::live::{Unwinder, load};

// Each kind of check has a bit. Testing those is quicker than the table of jumps that numbers become.

/// A word of the stack has a frame pointer that is at this distance, so its frame has the same size.
pub(super) const SAVED_FRAME_POINTER: u64 = 1;
/// The same for a register that no frame has saved.
pub(super) const FRAME_POINTER: u64 = 2;
/// What is at an address has this stamp.
pub(super) const STAMP: u64 = 4;
/// The exception is one of a family's own, and has this type.
pub(super) const TYPE: u64 = 8;
/// The `type_info` at an address has this vtable.
pub(super) const VTABLE: u64 = 16;
/// There are no more checks. It says whether the path ends in a landing, and how many frames it leaves.
pub(super) const END: u64 = 32;

/// See `Unwinder::thrower`.
const NO_DISTANCE: u16 = u16::MAX;

/// A check of one of these kinds, of a distance, an address or a register. `None` if that is too large.
pub(super) fn pack_check(kind: u64, operand: usize) -> Option<u64> {
    Some(1 << 63 | (operand as u64) << 8 | kind).filter(|&check| unpack_check(check).1 == operand)
}

#[inline(always)]
pub(super) fn unpack_check(check: u64) -> (u64, usize) {
    (check % 256, ((check << 1) as i64 >> 9) as usize)
}

/// An exception's way up the stack: from its throw if `IS_THROW`, and otherwise from a cleanup.
struct Unwinding<'a, T, const SLOTS: usize, const IS_THROW: bool> {
    unwinder: &'a Unwinder<T, SLOTS>,
    context: &'a mut Context,
    exception: *mut Exception,
    trusted: Stamp,
    /// Whether the path that was followed has ended in a landing.
    has_landed: bool,
}

impl<T: Tables, const SLOTS: usize> Unwinder<T, SLOTS> {
    /// Does all of `_Unwind_RaiseException` by a path. Says whether the context is now the landing. If
    /// not, it may have passed an idle frame, and `trusted` may be another stamp that is current.
    ///
    /// # Safety
    ///
    /// The context is this thread's, and has just been begun. The exception is valid, and the stamp current.
    #[inline(always)]
    pub(crate) unsafe fn throw_by_path(
        &self,
        context: &mut Context,
        exception: *mut Exception,
        trusted: &mut Stamp,
    ) -> bool {
        self.uses_paths() && {
            // SAFETY: the caller's promise is the same.
            let site = unsafe { self.throw_site(context, trusted) };
            let mut route = Unwinding::<_, _, true> {
                unwinder: self,
                context,
                exception,
                trusted: *trusted,
                has_landed: false,
            };
            self.take_path(site, &mut route)
        }
    }

    /// The address that tells one `throw` from another. The context starts in the runtime's
    /// `__cxa_throw`, which all of them share, so it is that function's return address. To find it, the
    /// context may be moved up one frame.
    ///
    /// # Safety
    ///
    /// As for [`Self::throw_by_path`].
    #[inline(always)]
    unsafe fn throw_site(&self, context: &mut Context, trusted: &mut Stamp) -> usize {
        // SAFETY: a frame at the same address has its return address at the same distance. For the
        // rest, the caller's promise is the same.
        unsafe {
            // Each holds what `Self::thrower` gave for a function that has raised exceptions. They are
            // tried in order, so that the processor can read the right one before it knows the address.
            for thrower in &self.path_usage.throwers {
                let known = thrower.load(Relaxed);
                if (known >> 16) as usize == context.ip && known as u16 != NO_DISTANCE {
                    return load(context.registers[STACK_POINTER] + usize::from(known as u16));
                } else if known == 0 {
                    thrower.store(self.thrower(context), Relaxed);
                    break;
                } else if (known >> 16) as usize == context.ip {
                    break;
                }
            }
            self.pass_idle_frames(context, trusted, Some(1));
        }
        context.ip
    }

    /// The context's address, and in the low 16 bits the distance to its return address, or
    /// [`NO_DISTANCE`] if that may change. Zero if the frame is not cached yet.
    ///
    /// # Safety
    ///
    /// As for [`Self::throw_by_path`].
    #[cold]
    #[inline(never)]
    unsafe fn thrower(&self, context: &Context) -> u64 {
        // SAFETY: the caller vouches for the context.
        let mut scout = unsafe { Scout::new(context) };
        let Some(frame) = &scout.frame(self) else { return 0 };
        let is_fixed = frame.step.stamp == Stamp::FOREVER
            && frame.step.recipe.cfa_register == ABI.stack_pointer;
        // SAFETY: the scout has just given this frame.
        let distance = unsafe { scout.leave(frame) }.and_then(|at| u16::try_from(at).ok());
        let distance = distance.filter(|_| is_fixed && context.ip as u64 >> 48 == 0);
        (context.ip as u64) << 16 | u64::from(distance.unwrap_or(NO_DISTANCE))
    }

    /// The usual course of `_Unwind_Resume`: on to a frame that has nothing but a cleanup. Says whether
    /// the context is now the landing there. If not, it may have passed idle frames.
    ///
    /// # Safety
    ///
    /// As for [`Self::throw_by_path`].
    #[inline(always)]
    pub(crate) unsafe fn reach_cleanup(
        &self,
        context: &mut Context,
        exception: *mut Exception,
        trusted: &mut Stamp,
    ) -> bool {
        let mut route = Unwinding::<_, _, false> {
            unwinder: self,
            context,
            exception,
            trusted: *trusted,
            has_landed: false,
        };
        let has_landed =
            self.is_warm() && self.take_path(route.start(), &mut route) && route.has_landed;
        if !has_landed {
            // SAFETY: the caller's promise is the same.
            let next = unsafe { self.pass_idle_frames(context, trusted, None) };
            let Some(frame) = next.filter(|frame| frame.only_cleans_up() && frame.args_size == 0)
            else {
                return false;
            };
            context.ip = frame.landing_pad;
        }
        context.pass_to_landing_pad(exception.expose_provenance(), 0);
        true
    }
}

impl<T: Tables, const SLOTS: usize, const IS_THROW: bool> Route
    for Unwinding<'_, T, SLOTS, IS_THROW>
{
    const KIND: u64 = 2 + IS_THROW as u64;

    #[inline(always)]
    fn start(&self) -> usize {
        self.context.ip
    }

    #[inline(always)]
    unsafe fn follow(&mut self, mut path: Path<'_>) -> Outcome {
        let (base, mut thrown) = (self.context.registers[STACK_POINTER], None);
        // SAFETY: the words are those that `record` wrote. Each check reads only what the checks before
        // it have proved to be there, and the rest only what all of them have.
        unsafe {
            let frames = loop {
                let [mut check, mut expected] = path.take();
                // Most checks are of return addresses, so they have a loop of their own.
                while check as i64 >= 0 {
                    let found = load(base + check as usize);
                    if found != expected as usize {
                        return Outcome::Differs(found as u64 ^ check.rotate_left(32));
                    }
                    [check, expected] = path.take();
                }
                let (kind, operand) = unpack_check(check);
                let found = if kind & END != 0 {
                    self.has_landed = operand != 0;
                    break expected as usize;
                } else if kind & (VTABLE | STAMP) != 0 {
                    let holds = match kind & VTABLE {
                        VTABLE => load(operand) == expected as usize,
                        _ => {
                            expected == self.trusted.0
                                || self.unwinder.ask_tables(operand, Stamp(expected))
                        }
                    };
                    if holds { continue } else { return Outcome::Stale }
                } else if IS_THROW && kind & TYPE != 0 {
                    thrown = Thrown::of(
                        self.exception.cast(),
                        if operand == 0 { Family::Gnu } else { Family::Llvm },
                    );
                    let Some(thrown) = thrown else { return Outcome::Differs(check) };
                    thrown.type_info()
                } else if kind & SAVED_FRAME_POINTER != 0 {
                    load(base.wrapping_add(operand)).wrapping_sub(base)
                } else {
                    self.context.registers[operand].wrapping_sub(base)
                };
                if found != expected as usize {
                    return Outcome::Differs(found as u64 ^ check.rotate_left(32));
                }
            };
            let [ip, distance, saves] = path.take().map(|word| word as usize);
            (0..saves).for_each(|_| restore(self.context, base, path.take::<1>()[0]));
            self.context.arrive(ip, base + distance);
            self.context.registers[FRAMES_LEFT] += frames;
            if IS_THROW {
                let [selector, handler, lsda, landing_pad, chosen, offsets] = path.take();
                let catch = Catch::unpack(chosen as i32, offsets);
                thrown.unwrap_unchecked().set_handler(lsda as usize, landing_pad as usize, catch);
                ((*self.exception).stop, (*self.exception).target) =
                    (None, base + handler as usize);
                self.context
                    .pass_to_landing_pad(self.exception.expose_provenance(), selector as usize);
            }
        }
        Outcome::Followed
    }

    fn record(&self, path: &mut Writer<'_>) -> Option<()> {
        // SAFETY: whoever made this route was promised the context, and the exception.
        unsafe {
            let mut recorder =
                Recorder { unwinder: self.unwinder, scout: Scout::new(self.context), path };
            if IS_THROW { recorder.throw(self.exception) } else { recorder.resume() }
        }
    }
}
