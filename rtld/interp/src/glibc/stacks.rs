//! Executable stacks, for the objects that ask for them with `PT_GNU_STACK`.

use underpin_rtld::glibc::ThreadList::{Cached, Used};
use underpin_rtld::glibc::{STACKS_DENIED, STACKS_FORBIDDEN};
use underpin_rtld::start::{LoadedProgram, Stack};
use underpin_rtld::{Error, ErrorKind, Object};

use super::Glibc;
use super::layout::State;
use crate::linux::{self, Vdso};
use crate::options::Options;

/// It starts with glibc's words.
const FORBIDDEN_TO_PROGRAM: &str =
    "executable stack is not allowed; GLIBC_TUNABLES has glibc.rtld.execstack=0";

/// The values of the tunable `glibc.rtld.execstack`, which 2.41 added.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Policy {
    Never,
    #[default]
    OnRequest,
    Always,
}

/// The vDSO has no `PT_GNU_STACK`, and yet needs nothing.
fn wants_executable(object: &Object) -> bool {
    // SAFETY: nothing writes the headers.
    unsafe { object.image() }.needs_executable_stack() && object.path().to_bytes() != Vdso::NAME
}

fn refusal(object: &Object, why: &'static str) -> Error {
    Error::new(object.path().to_bytes(), ErrorKind::Refused(why))
}

/// Makes the main thread's stack what the start-up objects need, and says whether the stacks of other
/// threads must be executable.
pub fn suit_main_stack(
    loaded: &LoadedProgram,
    stack: &Stack,
    options: &Options,
    policy: Policy,
) -> Result<bool, Error> {
    let mut objects = loaded.objects();
    let Some(program) = objects.next() else { return Ok(false) };
    let (is_programs_wish, library) =
        (wants_executable(program), objects.find(|library| wants_executable(library)));
    let asker = match (policy, library) {
        (Policy::Never, _) if is_programs_wish => {
            return Err(refusal(program, FORBIDDEN_TO_PROGRAM));
        }
        (Policy::Never, Some(library)) => return Err(refusal(library, STACKS_FORBIDDEN)),
        (Policy::Always, _) => program,
        (_, Some(library)) => library,
        _ if is_programs_wish && options.program.is_some() => program,
        // The kernel has read the headers of a program that it mapped.
        _ => return Ok(is_programs_wish),
    };
    linux::make_stack_executable(stack.as_ptr().addr())
        .map_err(|_| refusal(asker, STACKS_DENIED))?;
    Ok(true)
}

impl Glibc {
    /// Lets code run on every stack, if `object` needs that. As in glibc, from 2.41 only the objects
    /// that a program starts with may ask.
    pub(super) fn suit_stacks_to(&self, object: &Object) -> Result<(), Error> {
        let (state, shared) = (&self.state, self.state.memory);
        // SAFETY: after start-up, only the one thread that is opening a library writes the field.
        let flags = unsafe { shared.get::<u32>(state.stack_flags) };
        if flags == State::EXECUTABLE_STACKS || !wants_executable(object) {
            return Ok(());
        }
        let change_stack = self.change_stack.ok_or_else(|| refusal(object, STACKS_FORBIDDEN))?;
        // SAFETY: it never changes.
        let stack_end = unsafe { self.variables.stack_end.get(0) };
        linux::make_stack_executable(stack_end).map_err(|_| refusal(object, STACKS_DENIED))?;

        // SAFETY: under the lock, the lists lead to live descriptors. A thread that is not on them
        // yet checks the flags again once it is.
        let failures = unsafe {
            state.threads.locked(|threads| {
                shared.set(state.stack_flags, State::EXECUTABLE_STACKS);
                threads.descriptors(&[Used, Cached]).filter(|&it| change_stack(it) != 0).count()
            })
        };
        if failures == 0 { Ok(()) } else { Err(refusal(object, STACKS_DENIED)) }
    }
}
