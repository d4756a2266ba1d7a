//! Executable stacks, for the objects that ask for them with `PT_GNU_STACK`.

use underpin_elf::SegmentKind;
use underpin_rtld::glibc::ThreadList::{Cached, Used};
use underpin_rtld::{Error, ErrorKind, Object};

use super::layout::State;
use super::{GLIBC, Glibc};
use crate::linux::{self, Vdso};

/// On x86-64, an object that does not say is taken to need it.
pub fn wants_executable(object: &Object) -> bool {
    let stack = object.program_headers().find(SegmentKind::STACK);
    stack.map_or(object.path().to_bytes() != Vdso::NAME, |stack| stack.permissions.execute)
}

/// Lets code run on every stack, if `object` needs that. As in glibc, from 2.41 only the objects that
/// a program starts with may ask.
pub fn suit_stacks_to(object: &Object) -> Result<(), Error> {
    match GLIBC.get() {
        Some(glibc) if wants_executable(object) && glibc.make_stacks_executable().is_none() => {
            let why = "it needs an executable stack, which it cannot be given now";
            Err(Error::new(object.path().to_bytes(), ErrorKind::Refused(why)))
        }
        _ => Ok(()),
    }
}

impl Glibc {
    fn make_stacks_executable(&self) -> Option<()> {
        let (state, shared) = (&self.state, self.state.memory);
        // SAFETY: after start-up, only the one thread that is opening a library writes the field.
        if unsafe { shared.get::<u32>(state.stack_flags) } & State::EXECUTABLE != 0 {
            return Some(());
        }
        let change_stack = self.change_stack?;
        // SAFETY: it never changes.
        linux::make_stack_executable(unsafe { self.variables.stack_end.get(0) }).ok()?;

        // SAFETY: under the lock, the lists lead to live descriptors. A thread that is not on them
        // yet checks the flags again once it is.
        let failures = unsafe {
            state.threads.locked(|threads| {
                shared.set(state.stack_flags, State::READ_WRITE | State::EXECUTABLE);
                threads.descriptors(&[Used, Cached]).filter(|&it| change_stack(it) != 0).count()
            })
        };
        (failures == 0).then_some(())
    }
}
