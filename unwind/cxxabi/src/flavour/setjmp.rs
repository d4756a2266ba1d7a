//! Unwinding for `clang -fsjlj-exceptions`, which needs no unwind tables. Each function that has
//! cleanups or handlers links a [`Frame`] into its thread's chain, and numbers its calls.
//!
//! On x86-64 clang keeps only 32 bits of the exception's address for a landing pad. So each thread also
//! lists the exceptions that its landing pads hold, and the runtime looks the rest up.

use core::cell::Cell;
use core::ffi::c_int;
use core::marker::PhantomData;
use core::ptr::{self, NonNull};

use underpin_unwind::Error;
use underpin_unwind::lsda::Lsda;

use super::{Context, Exception, Flavour, Site, Unwinding, VERSION, action, reason};
use crate::arch::{self, JumpBuffer};
use crate::exception::memory;
use crate::{System, ThreadState};

const CLEANUP_PHASE: c_int = 2;
const AT_END_OF_STACK: c_int = 16;

const NO_REASON: c_int = 0;
const FATAL_PHASE2_ERROR: c_int = 2;
const END_OF_STACK: c_int = 5;

type Personality = unsafe extern "C" fn(c_int, c_int, u64, Unwinding, Context) -> c_int;
type Stop = unsafe extern "C" fn(c_int, c_int, u64, Unwinding, Context, usize) -> c_int;

/// A function's record, as clang lays it out. It is also what a personality routine gets as its context.
#[repr(C)]
pub struct Frame {
    outer: *mut Frame,
    /// The number of the call, from 1; or -1 if there is nothing to do. For a landing, that of the pad.
    call_site: c_int,
    /// For a landing: part of the exception's address, and the selector.
    data: [u32; 4],
    personality: Personality,
    lsda: usize,
    buffer: JumpBuffer,
}

/// An exception that a landing pad holds.
struct Landed {
    exception: Unwinding,
    outer: *mut Landed,
}

/// A thread's two lists, innermost first.
#[derive(Debug, Default)]
pub(crate) struct Chains {
    frames: Cell<*mut Frame>,
    landed: Cell<*mut Landed>,
}

impl Chains {
    pub(crate) const fn new() -> Self {
        Self { frames: Cell::new(ptr::null_mut()), landed: Cell::new(ptr::null_mut()) }
    }

    #[inline(always)]
    fn current<'a, S: System>() -> &'a Self {
        &ThreadState::current::<S>().chains
    }
}

/// The flavour with a chain of `setjmp` buffers.
pub struct Setjmp<S>(PhantomData<S>);

// SAFETY: the tables are those that the frames name, and the exceptions those that `land` was given.
unsafe impl<S: System> Flavour for Setjmp<S> {
    type System = S;

    unsafe fn attempt(function: usize, [first, second]: [usize; 2]) -> Result<usize, Unwinding> {
        let personality = catch_everything::<S>;
        let mut frame = Frame {
            outer: ptr::null_mut(),
            call_site: 1,
            data: [0; _],
            personality,
            lsda: 0,
            buffer: [0; _],
        };
        let frame = &raw mut frame;
        // SAFETY: the frame is in the chain only while it lives, and the caller vouches for the call.
        unsafe {
            register::<S>(frame);
            let value = arch::call_with_buffer(first, second, function, &raw mut (*frame).buffer);
            unregister::<S>(frame);
            match (*frame).call_site {
                1 => Ok(value),
                _ => {
                    Err(Self::landed(ptr::without_provenance_mut((*frame).data[0] as usize), true))
                }
            }
        }
    }

    unsafe fn table(context: Context) -> (usize, usize) {
        // SAFETY: a context is a frame.
        (unsafe { (*context.cast::<Frame>()).lsda }, 0)
    }

    unsafe fn site(context: Context, table: &Lsda<'_>) -> Result<Site, Error> {
        // SAFETY: as above.
        Ok(match u64::try_from(unsafe { (*context.cast::<Frame>()).call_site }) {
            Ok(number) => table.numbered_call_site(number)?.map_or(Site::Forbidden, Site::Listed),
            Err(_) => Site::Passes,
        })
    }

    unsafe fn land(context: Context, landing_pad: usize, exception: Unwinding, selector: c_int) {
        let (frame, landed) = (context.cast::<Frame>(), &Chains::current::<S>().landed);
        let record = memory::allocate_object::<S>(size_of::<Landed>()).cast::<Landed>();
        // SAFETY: as above, and the record is fresh.
        unsafe {
            record.write(Landed { exception, outer: landed.replace(record.as_ptr()) });
            (*frame).call_site = landing_pad as c_int - 1;
            (*frame).data = [exception.addr().get() as u32, selector as u32, 0, 0];
        }
    }

    unsafe fn landed(argument: *mut Exception, is_done: bool) -> Unwinding {
        let mut link = Chains::current::<S>().landed.as_ptr();
        // SAFETY: the list has only records that `land` made, and is this thread's.
        unsafe {
            while let Some(record) = NonNull::new(*link) {
                let Landed { exception, outer } = record.read();
                if exception.addr().get() as u32 == argument.addr() as u32 {
                    if is_done {
                        *link = outer;
                        memory::free_object::<S>(record.cast());
                    }
                    return exception;
                }
                link = &raw mut (*record.as_ptr()).outer;
            }
        }
        S::abort(format_args!(
            "an exception reached code that was compiled without -fsjlj-exceptions"
        ))
    }
}

/// The personality routine of [`Setjmp::attempt`], which has one landing pad.
unsafe extern "C" fn catch_everything<S: System>(
    _version: c_int,
    actions: c_int,
    _class: u64,
    exception: Unwinding,
    context: Context,
) -> c_int {
    if actions & action::SEARCH_PHASE != 0 {
        return reason::HANDLER_FOUND;
    }
    // SAFETY: the context is the one that is being unwound.
    unsafe { Setjmp::<S>::land(context, 1, exception, 0) };
    reason::INSTALL_CONTEXT
}

/// `_Unwind_SjLj_Register`.
pub unsafe extern "C" fn register<S: System>(frame: *mut Frame) {
    // SAFETY: the frame is the caller's.
    unsafe { (*frame).outer = Chains::current::<S>().frames.replace(frame) };
}

/// `_Unwind_SjLj_Unregister`.
pub unsafe extern "C" fn unregister<S: System>(frame: *mut Frame) {
    // SAFETY: the frame is the caller's.
    Chains::current::<S>().frames.set(unsafe { (*frame).outer });
}

/// `_Unwind_SjLj_RaiseException`.
pub unsafe extern "C" fn raise<S: System>(exception: Unwinding) -> c_int {
    let mut frame = Chains::current::<S>().frames.get();
    // SAFETY: every frame in the chain is on the stack, and the caller vouches for the exception.
    unsafe {
        while !frame.is_null() {
            match ask(frame, action::SEARCH_PHASE, exception) {
                reason::CONTINUE_UNWIND => frame = (*frame).outer,
                reason::HANDLER_FOUND => {
                    let state = exception.as_ptr();
                    ((*state).stop, (*state).target) = (0, frame.addr());
                    return clean_up::<S>(exception);
                }
                _ => return reason::FATAL_PHASE1_ERROR,
            }
        }
    }
    END_OF_STACK
}

/// `_Unwind_SjLj_ForcedUnwind`.
pub unsafe extern "C" fn force<S: System>(
    exception: Unwinding,
    stop: Stop,
    argument: usize,
) -> c_int {
    let state = exception.as_ptr();
    // SAFETY: the caller vouches for the exception and its stop function.
    unsafe {
        ((*state).stop, (*state).target) = (stop as usize, argument);
        clean_up::<S>(exception)
    }
}

/// `_Unwind_SjLj_Resume`.
pub unsafe extern "C" fn resume<S: System>(argument: *mut Exception) -> ! {
    // SAFETY: a landing pad is calling, with what it was given.
    unsafe { clean_up::<S>(Setjmp::<S>::landed(argument, true)) };
    S::abort(format_args!("cannot resume unwinding: no frame took the exception"))
}

/// `_Unwind_SjLj_Resume_or_Rethrow`.
pub unsafe extern "C" fn resume_or_rethrow<S: System>(exception: Unwinding) -> c_int {
    // SAFETY: the caller vouches for the exception.
    unsafe {
        if exception.as_ref().stop == 0 { raise::<S>(exception) } else { clean_up::<S>(exception) }
    }
}

/// Phase 2: jumps to the next landing pad, or returns the reason why it cannot.
///
/// # Safety
///
/// The exception is valid, and has a stop function or a handler's frame.
unsafe fn clean_up<S: System>(exception: Unwinding) -> c_int {
    let frames = &Chains::current::<S>().frames;
    let mut frame = frames.get();
    // SAFETY: as in `raise`. The Rust frames that a jump leaves have nothing to drop.
    unsafe {
        let Exception { class, stop, target, .. } = exception.read();
        let stop = core::mem::transmute::<usize, Option<Stop>>(stop);
        loop {
            let mut actions = CLEANUP_PHASE;
            if let Some(stop) = stop {
                actions |= action::FORCE_UNWIND | if frame.is_null() { AT_END_OF_STACK } else { 0 };
                // The stop function may leave by `longjmp`, so the chain must not have the frames below.
                frames.set(frame);
                if stop(VERSION, actions, class, exception, frame.cast(), target) != NO_REASON {
                    return FATAL_PHASE2_ERROR;
                }
            } else if frame.addr() == target {
                actions |= action::HANDLER_FRAME;
            }
            if frame.is_null() {
                return END_OF_STACK;
            }
            match ask(frame, actions, exception) {
                reason::CONTINUE_UNWIND => frame = (*frame).outer,
                reason::INSTALL_CONTEXT => {
                    frames.set(frame);
                    arch::long_jump(&raw const (*frame).buffer)
                }
                _ => return FATAL_PHASE2_ERROR,
            }
        }
    }
}

/// # Safety
///
/// The frame is on the stack, and the exception is valid.
unsafe fn ask(frame: *mut Frame, actions: c_int, exception: Unwinding) -> c_int {
    // SAFETY: the frame names this routine.
    unsafe {
        ((*frame).personality)(VERSION, actions, exception.as_ref().class, exception, frame.cast())
    }
}
