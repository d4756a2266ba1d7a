//! What LLVM's libunwind does that libgcc does not, or does differently. `underpin-libgcc` builds
//! that library's C interface on this.

use core::ffi::c_void;

use crate::live::tables::Tables;
use crate::live::throw::itanium::{Reason, Trace};
use crate::live::walk::{Context, Walk, is_missing_table, parse};
use crate::live::{Unwinder, follow, os};

/// What a frame's FDE says of its function.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "the names are those of `unw_proc_info_t`, or plainer")]
pub struct Procedure {
    pub start: u64,
    pub end: u64,
    pub lsda: u64,
    pub personality: u64,
    /// How many bytes of arguments are on the stack at this address.
    pub args_size: u64,
    pub fde: u64,
    pub fde_size: u64,
}

impl Context {
    /// A frame that continues at `ip`. It is `exact` if that follows no call. The other registers
    /// are zero until they are [set](super::set_register).
    pub fn at(ip: u64, exact: bool) -> Self {
        let mut context = Self::zeroed();
        context.ip = ip as usize;
        context.begin();
        context.set_interrupted(exact);
        context
    }
}

/// Moves `context` to its caller, and says whether that has tables. `None` if the tables are bad.
///
/// # Safety
///
/// The context is from [`Context::at`], with the registers of a frame that is on a stack.
pub unsafe fn step<T: Tables, const SLOTS: usize>(
    unwinder: &Unwinder<T, SLOTS>,
    context: &mut Context,
) -> Option<bool> {
    let has_tables = |walk: &mut Walk<'_, T, SLOTS>| match walk.describe() {
        Err(error) if is_missing_table(&error) => Some(false),
        described => described.ok(),
    };
    // SAFETY: the caller vouches for the frame.
    let mut walk = unsafe { Walk::new(unwinder, context) };
    if !has_tables(&mut walk)? {
        return Some(false);
    }
    walk.step().ok()?;
    has_tables(&mut walk)
}

/// # Safety
///
/// Any code at `pc` stays loaded.
pub unsafe fn procedure<T: Tables, const SLOTS: usize>(
    unwinder: &Unwinder<T, SLOTS>,
    pc: u64,
) -> Option<Procedure> {
    // SAFETY: the caller keeps the code loaded, and so its tables and what they point to.
    unsafe {
        let found = unwinder.tables.find(pc as usize).ok()?;
        let fde = parse(found.fde, &found.bases(0)).ok()?;
        Some(Procedure {
            start: fde.range().start,
            end: fde.range().end,
            lsda: follow(fde.lsda()) as u64,
            personality: follow(fde.personality()) as u64,
            args_size: fde.row_at(pc).map_or(0, |row| row.args_size()),
            fde: fde.address(),
            fde_size: fde.size(),
        })
    }
}

/// `_Unwind_Backtrace`. LLVM's does not show the frame at which the tables end, and returns what the
/// callback stopped it with.
///
/// # Safety
///
/// As for [`backtrace`](super::backtrace).
pub unsafe fn backtrace<T: Tables, const SLOTS: usize>(
    unwinder: &Unwinder<T, SLOTS>,
    trace: Trace,
    argument: *mut c_void,
    caller: &mut Context,
) -> Reason {
    struct Callback(Trace, *mut c_void, Reason);

    unsafe extern "C" fn show(context: *mut Context, callback: *mut c_void) -> Reason {
        // SAFETY: the walk passes its context and, from below, the callback.
        unsafe {
            let Callback(trace, argument, answer) = &mut *callback.cast();
            if (*context).function != 0 || os::is_signal_trampoline((*context).ip) {
                *answer = trace(context, *argument);
            }
            *answer
        }
    }

    let mut callback = Callback(trace, argument, Reason::NO_REASON);
    // SAFETY: the caller's promise is the same, and `show` expects just this argument.
    unsafe { super::backtrace(unwinder, show, (&raw mut callback).cast(), caller) };
    match callback.2 {
        // To the entry point, the second would mean that it should land.
        Reason::NO_REASON | Reason::INSTALL_CONTEXT => Reason::END_OF_STACK,
        stop => stop,
    }
}
