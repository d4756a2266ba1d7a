//! Executable stacks, for the objects that ask for them with `PT_GNU_STACK`.

use core::ptr;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{Acquire, Release};

use underpin_elf::SegmentKind;
use underpin_rtld::{Error, ErrorKind, Object, Platform};

use super::layout::State;
use super::{GLIBC, Glibc};
use crate::linux::{self, Linux, Vdso};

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

        // SAFETY: it is libc's lock word for the lists: free, held, or held and wanted.
        let lock = unsafe { AtomicU32::from_ptr(shared.field(state.stack_lock)) };
        while lock.swap(2, Acquire) != 0 {
            Linux.wait(lock, 2);
        }
        let mut all_changed = true;
        // SAFETY: under the lock, the lists lead to live descriptors. A thread that is not on them
        // yet checks the flags again once it is.
        unsafe {
            shared.set(state.stack_flags, State::READ_WRITE | State::EXECUTABLE);
            for head in [state.used_stacks, state.cached_stacks].map(|list| shared.start + list) {
                let next = |link: usize| ptr::with_exposed_provenance::<usize>(link).read();
                let mut link = next(head);
                while link != head {
                    all_changed &= change_stack(link - self.descriptor.list) == 0;
                    link = next(link);
                }
            }
        }
        lock.store(0, Release);
        Linux.wake(lock);
        all_changed.then_some(())
    }
}
