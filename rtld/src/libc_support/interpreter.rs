//! The embedder and the hooks of [`interpreter!`](crate::interpreter).

use alloc::vec::Vec;
use core::cell::Cell;

use underpin_tls::Runtime;

use super::threads::{self, with_own_part};
use super::{PROCESS, Process};
use crate::dl::ErrorSlot;
use crate::error::{Error, ErrorKind};
use crate::program::{LoadedProgram, MappedProgram};
use crate::search::Settings;
use crate::start::{self, Heap, Hooks, Request, Stack, ThreadPlan};
use crate::state::{Arguments, DebugInterface, Embedder, Object, Pin};
use crate::support::{Once, TryVec};

/// What [`Hooks::begin`] asked for.
static SEARCH: Once<Settings<'static>> = Once::new();

/// An embedder for a process all of whose threads have our part in their thread blocks.
#[derive(Debug)]
pub struct LibcEmbedder(pub &'static Runtime);

// SAFETY: the arguments and capabilities are the kernel's, and it supplies no address.
unsafe impl Embedder for LibcEmbedder {
    fn tls(&self) -> &'static Runtime {
        self.0
    }

    fn search_settings(&self) -> Settings<'_> {
        *SEARCH.get().expect("start-up sets it first")
    }

    /// This interpreter exports the `dl` functions, so they are found as any symbol is.
    fn substitute(&self, _definer: Option<&Object>, _name: &[u8]) -> Option<usize> {
        None
    }

    /// A second copy of the interpreter would know nothing of the process.
    fn is_shared(&self, name: &[u8]) -> bool {
        let own = || start::process()?.interpreter_soname();
        name.starts_with(b"libc.so") || own().is_some_and(|own| own.to_bytes() == name)
    }

    fn arguments(&self) -> Arguments {
        start::process().expect("initialisers run later").arguments()
    }

    fn hardware_capabilities(&self) -> [u64; 2] {
        start::process().map_or([0; 2], start::Process::hardware_capabilities)
    }

    fn notify_debugger(&self, interface: &DebugInterface) {
        start::notify_debugger(interface);
    }

    fn with_error_slot(&self, action: &mut dyn FnMut(&ErrorSlot)) {
        threads::with_error_slot(action);
    }

    fn thread_destructor_ran(&self, pin: Pin) {
        threads::keep_until_thread_is_gone(pin);
    }

    fn loaded(&self, object: &Object) -> Result<(), Error> {
        const WHY: &str = "an unmodified musl, which runs only under its own loader; \
                           Underpin's examples/musl builds one for this ld.so";
        if object.is_unmodified_musl() {
            Err(object.error(ErrorKind::Refused(WHY)))
        } else {
            Ok(())
        }
    }
}

/// A porter's hooks, with ours around them.
#[derive(Debug)]
pub struct LibcHooks<H> {
    hooks: H,
    thread_block: usize,
    heaps: &'static [&'static Heap],
    own_part_at: Cell<usize>,
}

impl<H> LibcHooks<H> {
    /// `thread_block` is the C library's share, and `heaps` are held still over a `fork`.
    pub const fn new(hooks: H, thread_block: usize, heaps: &'static [&'static Heap]) -> Self {
        Self { hooks, thread_block, heaps, own_part_at: Cell::new(0) }
    }
}

// SAFETY: `H` upholds the contract, and what is added here leaves the stack alone.
#[allow(unsafe_op_in_unsafe_fn, reason = "each hook passes its caller's promise straight on")]
#[deny(clippy::missing_trait_methods, reason = "a default would hide the porter's hook")]
unsafe impl<H: Hooks> Hooks for LibcHooks<H> {
    unsafe fn begin(&self, stack: &mut Stack) -> Request {
        let request = self.hooks.begin(stack);
        let mut search = request.search;
        let mut library_path = Vec::new();
        library_path.try_extend(search.library_path).expect("there is memory for a path");
        search.library_path = library_path.leak();
        SEARCH.set(search);
        request
    }

    unsafe fn add_libraries(&self, program: &mut MappedProgram, stack: &Stack) {
        self.hooks.add_libraries(program, stack);
    }

    unsafe fn mapped(&self, program: &LoadedProgram, stack: &Stack) -> ThreadPlan {
        let mut plan = self.hooks.mapped(program, stack);
        plan.block.size = plan.block.size.max(self.thread_block);
        let (block, own_part_at) = with_own_part(plan.block);
        self.own_part_at.set(own_part_at);
        plan.block = block;
        plan
    }

    unsafe fn thread_created(&self, process: &'static start::Process, stack: &Stack) {
        PROCESS.set(Process {
            platform: process.loader().platform,
            loader: Some(process.loader()),
            tls: process.tls(),
            heaps: self.heaps,
            threads: process.threads(),
            own_part_at: self.own_part_at.get(),
            finalise: start::finalise,
        });
        self.hooks.thread_created(process, stack);
    }

    unsafe fn relocated(&self, process: &'static start::Process) {
        self.hooks.relocated(process);
    }

    fn libc_initialises_program(&self) -> bool {
        self.hooks.libc_initialises_program()
    }

    fn libc_starts_first(&self) -> bool {
        self.hooks.libc_starts_first()
    }
}
