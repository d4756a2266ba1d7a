//! Runs initialisers and finalisers (gABI, "Initialization and Termination Functions").

use core::ffi::{c_char, c_int};
use core::{mem, ptr};

use underpin_elf::{FunctionArray, Vaddr};

use crate::error::{AddressUse, ErrorKind};
use crate::state::{Event, Memory, Object, Stage};
use crate::support::Shared;
use crate::support::unwinding::may_throw;

type Initialiser = may_throw!(fn(c_int, *const *const c_char, *const *const c_char));
type Finaliser = may_throw!(fn());

/// Initialises, in order, those of `objects` that have not begun. An initialiser may open another
/// library, and so get to some of them first.
///
/// # Safety
///
/// Their code must be sound.
pub(crate) unsafe fn initialise(objects: &[Shared<Object>]) {
    let impatient = objects.iter().filter(|object| object.flags.init_first);
    for object in impatient.chain(objects).filter(|object| object.stage() == Stage::Committed) {
        // At start-up, a thread that an initialiser made may be opening this very library.
        if !object.reach(Stage::Initialising) {
            continue;
        }
        object.loader.trace(Event::Initialising(object));
        let first = object.dynamic.init().map(|function| function.in_memory(object.bias));
        let rest = object.functions(object.dynamic.init_array().unwrap_or_default());
        // SAFETY: `check_functions` found each to be code, and the caller trusts it.
        first
            .into_iter()
            .chain(rest)
            .for_each(|function| unsafe { object.call_initialiser(function) });
        object.reach(Stage::Ready);
    }
}

impl Object {
    /// Advances to `stage`, and notes when, so that finalisers can run in the reverse order.
    /// False if it was already there.
    pub(crate) fn reach(&self, stage: Stage) -> bool {
        let tables = self.loader.tables();
        let is_new = self.stage() < stage;
        if is_new {
            self.advance(stage);
            self.links(&tables).order.set(tables.next_serial());
        }
        is_new
    }

    /// # Safety
    ///
    /// The object's code must be sound, and it is relocated.
    pub(crate) unsafe fn preinitialise(&self) {
        for function in self.functions(self.dynamic.preinit_array().unwrap_or_default()) {
            // SAFETY: `check_functions` found it to be code, and the caller trusts it.
            unsafe { self.call_initialiser(function) };
        }
    }

    /// # Safety
    ///
    /// `function` is one of the object's initialisers, and is sound.
    unsafe fn call_initialiser(&self, function: usize) {
        let arguments = self.loader.embedder.arguments();
        // SAFETY: the caller vouches for the function, and the embedder for its arguments.
        unsafe {
            let function: Initialiser =
                mem::transmute(ptr::with_exposed_provenance::<()>(function));
            function(arguments.count, arguments.values, arguments.environment);
        }
    }

    pub(crate) fn needs_finalising(&self) -> bool {
        (self.is_program || matches!(self.memory, Memory::Mapped(_)))
            && !self.is_hosts()
            && matches!(self.stage(), Stage::Initialising | Stage::Ready)
    }

    /// # Safety
    ///
    /// This thread has just moved the object, whose initialisers had begun, to [`Stage::Finalised`].
    pub(crate) unsafe fn finalise(&self) {
        self.loader.trace(Event::Finalising(self));
        let last = self.dynamic.fini().map(|function| function.in_memory(self.bias));
        for function in
            self.functions(self.dynamic.fini_array().unwrap_or_default()).rev().chain(last)
        {
            // SAFETY: `check_functions` found it to be code, and whoever opened the object trusts it.
            unsafe {
                mem::transmute::<*const (), Finaliser>(ptr::with_exposed_provenance(function))()
            };
        }
    }

    fn functions(&self, array: FunctionArray) -> impl DoubleEndedIterator<Item = usize> {
        entries(array).filter_map(|entry| Some(self.elf().word(entry).ok()? as usize))
    }

    /// Checks, after relocation, that each initialiser and finaliser is code of this object or of
    /// one in its `scope`. An entry whose value `comes_later` is exempt.
    #[inline(never)]
    pub(crate) fn check_functions(
        &self,
        scope: &[Shared<Self>],
        comes_later: impl Fn(usize) -> bool,
    ) -> Result<(), ErrorKind> {
        let dynamic = &self.dynamic;
        for function in [dynamic.init(), dynamic.fini()].into_iter().flatten() {
            self.check_code(function.in_memory(self.bias), AddressUse::Initialiser)?;
        }
        for entry in [dynamic.preinit_array()?, dynamic.init_array()?, dynamic.fini_array()?]
            .into_iter()
            .flat_map(entries)
        {
            let function = self.elf().word(entry)? as usize;
            if let Err(outside) = self.check_code(function, AddressUse::Initialiser)
                && !scope
                    .iter()
                    .any(|other| other.check_code(function, AddressUse::Initialiser).is_ok())
                && !comes_later(entry.in_memory(self.bias))
            {
                return Err(outside);
            }
        }
        Ok(())
    }
}

fn entries(array: FunctionArray) -> impl DoubleEndedIterator<Item = Vaddr> {
    (0..array.count).map(move |index| array.address.offset((index * size_of::<usize>()) as u64))
}
