//! The functions that walk the stack for C. An entry point in assembly saves its caller's registers,
//! and calls one of these. To continue in a landing pad, they put the pad's registers in the context
//! and return `INSTALL_CONTEXT`.
//!
//! They make every call to a personality routine or a callback themselves. A backtrace that is taken
//! from there leaves them out, and so shows the entry point alone, as it would with libgcc.

use core::ffi::c_void;
use core::ops::ControlFlow;

use crate::Error;
use crate::live::Unwinder;
use crate::live::observer::Job;
use crate::live::tables::Tables;
use crate::live::throw::Failure;
use crate::live::throw::itanium::{Exception, Reason, Stop, Trace};
use crate::live::walk::{Context, Walk, is_missing_table};

impl<T: Tables, const SLOTS: usize> Unwinder<T, SLOTS> {
    /// Whether backtraces leave out the function that starts at this address.
    #[inline(always)]
    pub(crate) fn is_hidden(function: usize) -> bool {
        let hidden = [
            raise::<T, SLOTS> as *const (),
            walk_both_phases::<T, SLOTS> as *const (),
            resume::<T, SLOTS> as *const (),
            go_on_forcing::<T, SLOTS> as *const (),
            backtrace::<T, SLOTS> as *const (),
        ];
        hidden.iter().any(|hidden| hidden.addr() == function)
    }
}

/// # Safety
///
/// `caller` is from the entry point that called this, and `exception` is valid.
#[inline(never)]
pub unsafe fn raise<T: Tables, const SLOTS: usize>(
    unwinder: &Unwinder<T, SLOTS>,
    exception: *mut Exception,
    caller: &mut Context,
    on_failure: fn(&Error),
) -> Reason {
    // SAFETY: the caller's promise is the same. No frame leaves the stack until the entry point lands.
    unsafe {
        let job =
            Job::Throw { exception: exception.expose_provenance() as u64, from: caller.ip as u64 };
        let _timing = unwinder.time(job);
        let (reason, unidentified) = walk_both_phases(unwinder, exception, caller, on_failure);
        if unidentified != 0 {
            unwinder.identify_and_settle(unidentified);
        }
        reason
    }
}

/// Also gives the address of a frame whose routine is to be identified, or zero.
///
/// # Safety
///
/// As for [`raise`].
#[inline(never)]
unsafe fn walk_both_phases<T: Tables, const SLOTS: usize>(
    unwinder: &Unwinder<T, SLOTS>,
    exception: *mut Exception,
    caller: &mut Context,
    on_failure: fn(&Error),
) -> (Reason, usize) {
    caller.begin();
    // SAFETY: the thrower's frame outlives this call, and it vouches for the exception.
    unsafe {
        let mut trusted = unwinder.trusted_stamp();
        if unwinder.throw_by_path(caller, exception, &mut trusted) {
            return (Reason::INSTALL_CONTEXT, 0);
        }
        let mut walk = Walk::trusting(unwinder, caller, trusted);
        match walk.raise(exception) {
            Ok(()) => (Reason::INSTALL_CONTEXT, walk.unidentified),
            Err(failure) => (report(unwinder, failure, on_failure), 0),
        }
    }
}

/// # Safety
///
/// As for [`raise`], and the exception has just been through a cleanup.
#[inline(never)]
pub unsafe fn resume<T: Tables, const SLOTS: usize>(
    unwinder: &Unwinder<T, SLOTS>,
    exception: *mut Exception,
    caller: &mut Context,
) -> Reason {
    // SAFETY: the exception says which kind of unwinding it is in.
    unsafe {
        if let Some(stop) = (*exception).stop {
            return go_on_forcing(unwinder, exception, stop, caller, None);
        }
        let _timing = unwinder.time(Job::Resume);
        caller.begin();
        let mut trusted = unwinder.trusted_stamp();
        if !unwinder.reach_cleanup(caller, exception, &mut trusted)
            && let Err(failure) = Walk::trusting(unwinder, caller, trusted).resume(exception)
        {
            cannot_resume(failure.cause);
        }
    }
    Reason::INSTALL_CONTEXT
}

/// # Safety
///
/// As for [`raise`], and the stop function can be called with its argument.
#[inline(always)]
pub unsafe fn force<T: Tables, const SLOTS: usize>(
    unwinder: &Unwinder<T, SLOTS>,
    exception: *mut Exception,
    stop: Stop,
    argument: usize,
    caller: &mut Context,
    on_failure: fn(&Error),
) -> Reason {
    // SAFETY: the caller's promise is the same.
    unsafe {
        ((*exception).stop, (*exception).target) = (Some(stop), argument);
        go_on_forcing(unwinder, exception, stop, caller, Some(on_failure))
    }
}

/// `on_failure` is `None` after a cleanup, when there is nobody to return to.
///
/// # Safety
///
/// As for [`force`], which has stored the stop function's argument in the exception.
#[inline(never)]
unsafe fn go_on_forcing<T: Tables, const SLOTS: usize>(
    unwinder: &Unwinder<T, SLOTS>,
    exception: *mut Exception,
    stop: Stop,
    caller: &mut Context,
    on_failure: Option<fn(&Error)>,
) -> Reason {
    // SAFETY: the job names nothing.
    let _timing = unsafe { unwinder.time(Job::Resume) };
    caller.begin();
    // SAFETY: the caller's frame outlives this call, and it vouches for the rest.
    match (unsafe { Walk::new(unwinder, caller).force(exception, stop) }, on_failure) {
        (Ok(()), _) => Reason::INSTALL_CONTEXT,
        (Err(failure), Some(on_failure)) => report(unwinder, failure, on_failure),
        (Err(failure), None) => cannot_resume(failure.cause),
    }
}

/// # Safety
///
/// `caller` is from the entry point that called this, and `trace` can be called with `argument`.
#[inline(never)]
pub unsafe fn backtrace<T: Tables, const SLOTS: usize>(
    unwinder: &Unwinder<T, SLOTS>,
    trace: Trace,
    argument: *mut c_void,
    caller: &mut Context,
) -> Reason {
    // SAFETY: the job names nothing.
    let _timing = unsafe { unwinder.time(Job::Backtrace) };
    let mut stopped = false;
    let visit = |context: &mut Context| {
        // SAFETY: the caller vouches for the callback.
        stopped = unsafe { trace(context, argument) } != Reason::NO_REASON;
        if stopped { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    };
    // SAFETY: the caller's frame outlives this call.
    let result = unsafe { unwinder.each_frame(caller, visit) };
    match !stopped && result.err().is_none_or(|error| is_missing_table(&error)) {
        true => Reason::END_OF_STACK,
        false => Reason::FATAL_PHASE1_ERROR,
    }
}

#[cold]
#[inline(never)]
fn report<T: Tables, const SLOTS: usize>(
    unwinder: &Unwinder<T, SLOTS>,
    failure: Failure,
    on_failure: fn(&Error),
) -> Reason {
    // SAFETY: the frame that the walk failed at is still on the stack.
    failure.cause.filter(|cause| !unsafe { unwinder.is_end_of_program(cause) }).inspect(on_failure);
    failure.reason
}

#[cold]
#[inline(never)]
fn cannot_resume(cause: Option<Error>) -> ! {
    match cause {
        Some(cause) => panic!("cannot resume unwinding: {cause}"),
        None => panic!("cannot resume unwinding: no frame took the exception"),
    }
}
