//! The personality routine: what a frame of C++ does with an exception.
//!
//! The unwinder knows this routine as it knows libstdc++'s, and mostly does its work without calling it.
//! So the answers, and what is left in the header, must stay the same as that one's.

use core::ffi::c_int;
use core::ptr::{self, NonNull};

use underpin_unwind::lsda::{Action, Lsda};
use underpin_unwind::{Error, Pointer, Region};

use super::{Header, Object, terminate, type_of};
use crate::System;
use crate::flavour::{Context, Flavour, Site, Unwinding, VERSION, action, reason};
use crate::rtti::Type;

/// An exception, as handlers see it.
#[derive(Clone, Copy)]
pub(super) struct Candidate {
    pub(super) type_info: Type,
    /// `None` for what is not a C++ exception, which only a type that has no members can catch.
    pub(super) object: Option<Object>,
}

/// What a frame does.
enum Choice {
    Pass,
    CleanUp { landing_pad: usize },
    Stop(Stop),
}

/// Where an exception ends. A negative selector is a broken exception specification, and a landing pad
/// of zero is a place where nothing may be thrown.
struct Stop {
    landing_pad: usize,
    selector: c_int,
    adjusted: *mut u8,
}

/// `__gxx_personality_v0` and `__gxx_personality_sj0`.
pub unsafe extern "C" fn personality<F: Flavour>(
    version: c_int,
    actions: c_int,
    _class: u64,
    exception: Unwinding,
    context: Context,
) -> c_int {
    if version != VERSION {
        return reason::FATAL_PHASE1_ERROR;
    }
    let is_forced = actions & action::FORCE_UNWIND != 0;
    // SAFETY: an unwinder is calling, with a valid exception and a frame that is on the stack.
    unsafe {
        let header = Header::of(exception).filter(|_| !is_forced);
        let (lsda, function) = F::table(context);
        let choice = match header {
            Some(header) if actions & action::HANDLER_FRAME != 0 => {
                let Header { landing_pad, selector, adjusted, .. } = *header;
                Choice::Stop(Stop { landing_pad, selector, adjusted })
            }
            _ if lsda == 0 => Choice::Pass,
            _ => {
                let object = header.and_then(|header| Header::object(header));
                let type_info = match object {
                    Some(object) => type_of(object),
                    None if is_forced => type_info!("N10__cxxabiv115__forced_unwindE"),
                    None => type_info!("N10__cxxabiv119__foreign_exceptionE"),
                };
                readable::<F::System, _>(choose::<F>(
                    context,
                    lsda,
                    function,
                    Candidate { type_info, object },
                ))
            }
        };
        match (choice, actions & action::SEARCH_PHASE != 0) {
            (Choice::Pass, _) | (Choice::CleanUp { .. }, true) => return reason::CONTINUE_UNWIND,
            (Choice::Stop(stop), true) => {
                if let Some(header) = header {
                    ((*header).landing_pad, (*header).selector) = (stop.landing_pad, stop.selector);
                    ((*header).lsda, (*header).adjusted) = (lsda, stop.adjusted);
                    // Nothing reads this field, but the unwinder expects an address in the table.
                    (*header).action_record = lsda;
                }
                return reason::HANDLER_FOUND;
            }
            (Choice::Stop(Stop { landing_pad: 0, .. }), false) => {
                terminate::because_of::<F>(exception)
            }
            (Choice::Stop(stop), false) => {
                F::land(context, stop.landing_pad, exception, stop.selector)
            }
            (Choice::CleanUp { landing_pad }, false) => F::land(context, landing_pad, exception, 0),
        }
    }
    reason::INSTALL_CONTEXT
}

/// Ends the program if a table is damaged.
pub(super) fn readable<S: System, T>(result: Result<T, Error>) -> T {
    result.unwrap_or_else(|error| S::abort(format_args!("cannot read an exception table: {error}")))
}

/// # Safety
///
/// The table is that of a function which stays loaded.
#[inline(always)]
pub(super) unsafe fn table<'a>(lsda: usize, function: usize) -> Result<Lsda<'a>, Error> {
    // SAFETY: the caller vouches for the table.
    Lsda::parse(unsafe { Region::in_memory(lsda) }, function as u64)
}

/// # Safety
///
/// The table is that of the frame which `context` shows, and the candidate is valid.
#[inline(always)]
unsafe fn choose<F: Flavour>(
    context: Context,
    lsda: usize,
    function: usize,
    candidate: Candidate,
) -> Result<Choice, Error> {
    let stop = |landing_pad, selector, adjusted| {
        Ok(Choice::Stop(Stop { landing_pad, selector, adjusted }))
    };
    // SAFETY: the caller's promise is the same.
    unsafe {
        let table = table(lsda, function)?;
        let site = match F::site(context, &table)? {
            Site::Passes => return Ok(Choice::Pass),
            Site::Forbidden => return stop(0, 0, ptr::null_mut()),
            Site::Listed(site) => site,
        };
        let (landing_pad, mut choice) = (site.landing_pad().unwrap_or(0) as usize, Choice::Pass);
        let whole = candidate.object.map_or(ptr::null_mut(), NonNull::as_ptr);
        for action in table.actions(&site) {
            match action? {
                Action::Cleanup => choice = Choice::CleanUp { landing_pad },
                Action::Catch(number) => {
                    let caught = listed_type(&table, number)?
                        .map_or(Some(whole), |handler| handler.catches(candidate.type_info, whole));
                    if let Some(adjusted) = caught {
                        return stop(landing_pad, number as c_int, adjusted);
                    }
                }
                Action::Specification(number) => {
                    // Only `throw()` stops what is not a C++ exception.
                    let passes = match candidate.object {
                        Some(_) => allows(&table, number, candidate)?,
                        None => table.specification(number).next().is_some(),
                    };
                    if !passes {
                        return stop(landing_pad, -(number as c_int), whole);
                    }
                }
            }
        }
        Ok(choice)
    }
}

/// Whether the exception specification with this number lets the candidate through.
///
/// # Safety
///
/// The table is loaded, and the candidate is valid.
pub(super) unsafe fn allows(
    table: &Lsda<'_>,
    number: u64,
    candidate: Candidate,
) -> Result<bool, Error> {
    let whole = candidate.object.map_or(ptr::null_mut(), NonNull::as_ptr);
    for entry in table.specification(number) {
        // SAFETY: the caller's promise is the same.
        if unsafe {
            listed_type(table, entry?)?
                .is_some_and(|allowed| allowed.catches(candidate.type_info, whole).is_some())
        } {
            return Ok(true);
        }
    }
    Ok(false)
}

/// `None` for `catch (...)`.
///
/// # Safety
///
/// The table is loaded.
unsafe fn listed_type(table: &Lsda<'_>, number: u64) -> Result<Option<Type>, Error> {
    let address = match table.type_entry(number)? {
        None => ptr::null_mut(),
        Some(Pointer::Direct(address)) => ptr::with_exposed_provenance_mut(address as usize),
        // SAFETY: the word is part of the table's module.
        Some(Pointer::Indirect(word)) => unsafe { *ptr::with_exposed_provenance(word as usize) },
    };
    // SAFETY: the table lists only types.
    Ok(NonNull::new(address).map(|address| unsafe { Type::at(address) }))
}
