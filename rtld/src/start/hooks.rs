//! Where a system and its C library have their say in starting a process.

use core::ffi::CStr;

use underpin_tls::ThreadBlock;

use super::{Process, Stack};
use crate::program::{LoadedProgram, MappedProgram};
use crate::search::Settings;

/// Called between the stages of start-up, in this order. `()` takes every default.
///
/// A hook that cannot go on ends the process itself. These hooks take the search path from the
/// environment, and preload a library:
///
/// ```
/// use underpin_rtld::port::start::{Hooks, MappedProgram, Request, Stack};
///
/// struct StartUp;
///
/// // SAFETY: they leave the stack alone, and `interpreter!` copies the path.
/// unsafe impl Hooks for StartUp {
///     unsafe fn begin(&self, stack: &mut Stack) -> Request {
///         let mut request = Request::new();
///         if let Some((_, path)) = stack.variables(b"LD_LIBRARY_PATH=").next() {
///             request.search.library_path = path;
///         }
///         request
///     }
///
///     unsafe fn add_libraries(&self, program: &mut MappedProgram, _stack: &Stack) {
///         // A system that lacks it starts the program without.
///         let _ = program.preload(b"libprofile.so");
///     }
/// }
/// ```
///
/// # Safety
///
/// The hooks leave the stack fit for the program, start no thread, and open no library. They use the
/// stack's strings only until the first initialiser runs, since a program may write over them.
#[allow(clippy::missing_safety_doc, reason = "each may be called only once, at its stage")]
pub unsafe trait Hooks {
    /// Nothing is loaded yet. This is the place to read the environment and a command line.
    unsafe fn begin(&self, _stack: &mut Stack) -> Request {
        Request::new()
    }

    /// The program is mapped. This is the place to preload libraries and to add a vDSO.
    unsafe fn add_libraries(&self, _program: &mut MappedProgram, _stack: &Stack) {}

    /// Every library is mapped, and none is relocated.
    unsafe fn mapped(&self, _program: &LoadedProgram, _stack: &Stack) -> ThreadPlan {
        ThreadPlan::new()
    }

    /// The main thread has its thread pointer, and a zeroed thread block to fill in. No code of
    /// the program has run, not even an IFUNC resolver.
    unsafe fn thread_created(&self, _process: &'static Process, _stack: &Stack) {}

    /// Everything is relocated, and the first initialiser is next.
    unsafe fn relocated(&self, _process: &'static Process) {}

    /// Whether the C library's start-up code runs the program's own initialisers, so that the
    /// interpreter must not.
    fn libc_initialises_program(&self) -> bool {
        false
    }

    /// Whether the C library sets itself up at the program's entry point, before any initialiser may
    /// run. It then calls `underpin_run_constructors`, which is [`run_initialisers`](super::run_initialisers).
    fn libc_starts_first(&self) -> bool {
        false
    }
}

// SAFETY: the defaults do nothing.
unsafe impl Hooks for () {}

/// Which program to start, and how.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Request {
    /// The file to map. By default the kernel has mapped the program, and describes it with
    /// `AT_PHDR`, `AT_PHNUM` and `AT_ENTRY`.
    pub program: Option<&'static CStr>,
    /// What the program's `$ORIGIN` stands for; by default the directory in its path or `argv[0]`.
    /// An empty one leaves it to [`Embedder::program_origin`](crate::Embedder::program_origin).
    pub origin: Option<&'static [u8]>,
    /// The interpreter's own path, for debuggers; by default the program's `PT_INTERP`.
    pub interpreter: Option<&'static [u8]>,
    /// Whether a function that nothing defines is an error now, rather than at its first call.
    pub bind_now: bool,
    /// Where [`interpreter!`](crate::interpreter) searches, now and for `dlopen`: by default in `/lib`
    /// and `/usr/lib`. It copies `library_path`, which may therefore be a value of the environment.
    /// An [`Embedder`](crate::Embedder) of your own is asked instead.
    pub search: Settings<'static>,
}

impl Request {
    /// The defaults.
    pub const fn new() -> Self {
        let search = Settings::new();
        Self { program: None, origin: None, interpreter: None, bind_now: false, search }
    }
}

impl Default for Request {
    fn default() -> Self {
        Self::new()
    }
}

/// What each thread has besides the variables of the libraries that the program starts with.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct ThreadPlan {
    /// The C library's record of a thread. The default has room for a stack protector's word.
    pub block: ThreadBlock,
    /// The bytes kept for the initial-exec variables of libraries that are opened later: 4 KiB.
    pub surplus: usize,
}

impl ThreadPlan {
    /// The defaults.
    pub const fn new() -> Self {
        Self { block: ThreadBlock { size: 64, align: 16 }, surplus: 4096 }
    }
}

impl Default for ThreadPlan {
    fn default() -> Self {
        Self::new()
    }
}
