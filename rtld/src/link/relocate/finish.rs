//! The second pass: IFUNC resolvers and copy relocations.

use alloc::vec::Vec;
use core::ptr;

use super::write;
use crate::arch;
use crate::error::Error;
use crate::state::{ObjectSet, Stage};

/// What the first pass has left for the second. Objects are named by their positions in `scope`.
#[derive(Default)]
pub(crate) struct Unfinished {
    pub(super) scope: ObjectSet,
    /// The objects being relocated, dependencies first: a resolver may call those.
    pub(super) order: Vec<usize>,
    /// For each object, what is done in its turn: running its resolvers, or making its copies.
    pub(super) turns: Vec<Vec<Step>>,
}

#[derive(Clone, Copy)]
pub(super) struct Step {
    /// The object that `place` is in.
    pub object: usize,
    pub place: usize,
    pub action: Action,
}

#[derive(Clone, Copy)]
pub(super) enum Action {
    Call { resolver: usize, addend: usize },
    Copy { from: usize, size: usize },
}

impl Unfinished {
    /// The second pass. Then each object's thread-local variables get their initial values.
    ///
    /// # Safety
    ///
    /// It runs the objects' IFUNC resolvers, which must be sound.
    pub unsafe fn finish(self) -> Result<(), Error> {
        self.order.iter().for_each(|&position| self.scope[position].advance(Stage::Resolving));
        for steps in self.order.iter().map(|&position| &self.turns[position]) {
            // A program's resolvers may read its copies.
            for copies in [true, false] {
                for step in
                    steps.iter().filter(|step| matches!(step.action, Action::Copy { .. }) == copies)
                {
                    // SAFETY: the caller trusts the resolvers.
                    unsafe { self.take(step)? };
                }
            }
        }
        for object in self.order.iter().map(|&position| &self.scope[position]) {
            object.advance(Stage::Relocated);
            let publish = |module: Option<&underpin_tls::Module>| {
                Ok(module.map_or(Ok(()), |module| module.publish())?)
            };
            object.tls_module().and_then(publish).map_err(|cause| object.error(cause))?;
        }
        Ok(())
    }

    /// # Safety
    ///
    /// As for [`finish`](Self::finish), and it is the step's turn.
    unsafe fn take(&self, &Step { object, place, action }: &Step) -> Result<(), Error> {
        let object = &self.scope[object];
        // SAFETY: the first pass checked the place and the source, and that the resolver is code,
        // which the caller trusts. It has returned before any text is made writable.
        let outcome = unsafe {
            match action {
                Action::Call { resolver, addend } => {
                    let hwcaps = || object.loader.embedder.hardware_capabilities();
                    let value = arch::call_resolver(resolver, hwcaps);
                    object.with_writable_text(|| write(place, value.wrapping_add(addend)))
                }
                Action::Copy { from, size } => object.with_writable_text(|| {
                    let to = ptr::with_exposed_provenance_mut(place);
                    ptr::copy::<u8>(ptr::with_exposed_provenance(from), to, size);
                }),
            }
        };
        outcome.map_err(|cause| object.error(cause))
    }
}
