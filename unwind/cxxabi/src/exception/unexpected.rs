//! Dynamic exception specifications, as in `void f() throw(A, B)`, which C++ had until 2017.

use super::personality::{Candidate, allows, readable, table};
use super::terminate::{self, Choice, Handler, std_terminate};
use super::throw::Standard;
use super::{Header, catch, type_of};
use crate::flavour::{Exception, Flavour, Outcome};

static CHOICE: Choice<Handler> = Choice::of(std_terminate);

/// `std::get_unexpected`.
#[inline]
pub extern "C" fn handler() -> Handler {
    CHOICE.get()
}

/// `std::set_unexpected`.
pub unsafe extern "C" fn set_handler(handler: Option<Handler>) -> Handler {
    CHOICE.replace(handler.unwrap_or(std_terminate))
}

/// `std::unexpected`.
pub extern "C" fn unexpected<F: Flavour>() -> Outcome {
    // SAFETY: whoever chose the handler vouched for it.
    match unsafe { F::attempt(handler() as usize, [0; 2]) } {
        Ok(_) => terminate::terminate::<F>(),
        Err(exception) => Outcome::throwing(exception),
    }
}

/// `__cxa_call_unexpected`: an exception has broken a specification. The handler may throw one that the
/// specification allows. Any other becomes `std::bad_exception`, if that is allowed.
pub unsafe extern "C" fn broken<F: Flavour>(argument: *mut Exception) -> Outcome {
    // SAFETY: a landing pad is calling, so the header says which specification of its table is broken.
    unsafe {
        let header = catch::enter::<F::System>(F::landed(argument, true));
        // A rethrow overwrites these.
        let Header { lsda, selector, unexpected, terminate, .. } = *header;
        let thrown = F::attempt(unexpected as usize, [0; 2]);
        let (Err(replacement), ..0) = (thrown, selector) else { terminate::by::<F>(terminate) };

        let table = readable::<F::System, _>(table(lsda, 0));
        let is_allowed = |type_info, object| {
            readable::<F::System, _>(allows(
                &table,
                selector.unsigned_abs().into(),
                Candidate { type_info, object },
            ))
        };
        let leave = || terminate::if_thrown::<F>(catch::leave::<F>());
        let object = Header::of(replacement).and_then(|header| Header::object(header));
        let is_forced = replacement.as_ref().stop != 0;
        if is_forced || object.is_some_and(|object| is_allowed(type_of(object), Some(object))) {
            leave();
            return Outcome::throwing(replacement);
        }
        catch::enter::<F::System>(replacement);
        if !is_allowed(Standard::Exception.type_info(), None) {
            terminate::by::<F>(terminate);
        }
        leave();
        leave();
        Outcome::throwing(Standard::Exception.launch::<F>())
    }
}
