//! Turns a [`Platform`] into a program interpreter: the `ld.so` that a kernel runs to start a
//! dynamically linked program.
//!
//! [`interpreter!`](crate::interpreter) is a whole one. For one with an [`Embedder`] of your own,
//! combine [`interpreter_entry!`](crate::interpreter_entry), a global [`Heap`] and
//! [`runtime_support!`](crate::runtime_support).
//!
//! Compile its crate as a static library that aborts on panic, and link that with
//! `cc -shared -nostdlib -Wl,-soname,ld.so,-e,_start,-Bsymbolic`. It must be linked at address 0,
//! import nothing, and not pack its relocations as `DT_RELR`.
//!
//! [`Embedder`]: crate::Embedder
//!
//! | Stage | May rely on |
//! |---|---|
//! | `_start` relocates the interpreter | Nothing: it is assembly |
//! | A provisional thread pointer is set | The interpreter's own data |
//! | [`Hooks::begin`]; the program and its libraries are mapped | The heap and the loader's locks |
//! | [`Hooks::mapped`]; static TLS is laid out | Every object's tables |
//! | [`Hooks::thread_created`]; everything is relocated | The main thread's thread pointer |
//! | [`Hooks::relocated`]; initialisers run; the program starts | Calls into the libraries |

mod arch;
mod hooks;
mod macros;
mod memory;
mod stack;

use core::convert::Infallible;
use core::ffi::CStr;
use core::ptr;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use underpin_elf::{Elf, SegmentKind, Segments, Text, Vaddr};
use underpin_tls::{Runtime, StaticArea};

pub use self::hooks::{Hooks, Request, ThreadPlan};
pub use self::stack::{Aux, Stack};
use crate::error::{About, Error, ErrorKind};
use crate::platform::{Access, Platform};
use crate::program::Initialisers;
pub use crate::program::{Image, LoadedProgram, MappedProgram};
use crate::state::{Arguments, DebugInterface, Loader, Object, rebase};
pub use crate::support::Heap;
use crate::support::{Box, ByteString, Once, PageSize, Slot, directory, try_box};

/// What the macros expand to. It is no part of the API.
#[doc(hidden)]
pub mod __private {
    pub use underpin_platform::panic_handler;

    pub use super::memory::{compare, copy, fill, length};
    pub use super::run;
}

/// What a C library needs to know about the process that the interpreter has started.
pub struct Process {
    loader: &'static Loader,
    /// The interpreter's own ELF header.
    interpreter: *const u8,
    threads: StaticArea,
    arguments: Arguments,
    hardware_capabilities: [u64; 2],
}

// SAFETY: the pointers lead to the initial stack and to the interpreter, which are never freed.
unsafe impl Sync for Process {}
// SAFETY: as above.
unsafe impl Send for Process {}

static PROCESS: Once<Process> = Once::new();

static POSTPONED: Slot<Initialisers> = Slot::new();

/// Runs the initialisers that [`Hooks::libc_starts_first`] has put off, if there are any.
///
/// # Safety
///
/// The C library is ready for them.
pub unsafe fn run_initialisers() {
    if let Some(initialisers) = POSTPONED.replace(None) {
        // SAFETY: whoever started the process trusts its code.
        unsafe { Box::into_inner(initialisers).run() };
    }
}

/// The process, from [`Hooks::thread_created`] on.
pub fn process() -> Option<&'static Process> {
    PROCESS.get()
}

impl Process {
    /// The loader that holds the program.
    pub fn loader(&self) -> &'static Loader {
        self.loader
    }

    /// Its thread-local storage.
    pub fn tls(&self) -> &'static Runtime {
        self.loader.embedder.tls()
    }

    /// The plan from which to make further threads.
    pub fn threads(&self) -> StaticArea {
        self.threads
    }

    /// What `main` receives.
    pub fn arguments(&self) -> Arguments {
        self.arguments
    }

    pub(crate) fn interpreter_soname(&self) -> Option<&'static CStr> {
        // SAFETY: the kernel mapped the interpreter there, for good.
        unsafe { Elf::from_mapped_header(self.interpreter) }
            .ok()?
            .dynamic_in_use()
            .ok()??
            .soname()
            .ok()?
    }

    /// `AT_HWCAP` and `AT_HWCAP2`.
    pub fn hardware_capabilities(&self) -> [u64; 2] {
        self.hardware_capabilities
    }
}

impl Object {
    /// Whether this is a `libc.so` that is also musl's loader, and so works only if it has started the
    /// process itself. `__dls3` is the last stage of that, which it exports in order to look it up.
    #[doc(hidden)]
    pub fn is_unmodified_musl(&self) -> bool {
        self.definition(b"__dls3").is_some()
    }
}

impl core::fmt::Debug for Process {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        f.debug_struct("Process").field("arguments", &self.arguments).finish_non_exhaustive()
    }
}

/// Runs the finalisers of the program and of every library. The program receives this function at
/// its entry point, to call when it exits.
///
/// # Safety
///
/// The process is exiting.
pub(crate) unsafe extern "C" fn finalise() {
    if let Some(process) = process() {
        // SAFETY: by the contract.
        unsafe { process.loader.finalise_all() };
    }
}

/// Gives the calling thread a thread pointer with no variables behind it, which is all that the
/// locks of a [`Heap`] and a [`Loader`] need.
///
/// # Safety
///
/// This is the only thread, and it has no thread pointer yet.
pub(crate) unsafe fn set_provisional_thread_pointer(platform: &dyn Platform) {
    // Large enough for the word that code with a stack protector reads.
    static BLOCK: [AtomicUsize; 8] = [const { AtomicUsize::new(0) }; 8];
    BLOCK[0].store(BLOCK.as_ptr().expose_provenance(), Relaxed);
    // SAFETY: the block is static, and starts with its own address as the x86-64 ABI wants.
    unsafe { platform.set_thread_pointer(BLOCK.as_ptr().cast_mut().cast()) };
}

/// Calls `_dl_debug_state`, on which debuggers break: the body of
/// [`Embedder::notify_debugger`](crate::Embedder::notify_debugger).
pub fn notify_debugger(interface: &DebugInterface) {
    interface.stop_for_debugger();
}

/// What `_start` calls once the interpreter is relocated.
///
/// # Safety
///
/// `stack` is the process's initial stack and `header` the interpreter's own ELF header. Nothing
/// else has run. Whoever started the process trusts the program and its libraries.
#[doc(hidden)]
#[inline(always)]
pub unsafe fn run(
    loader: &'static Loader,
    hooks: &impl Hooks,
    (stack, header): (*mut usize, *const u8),
    breakpoint: extern "C" fn(),
) -> ! {
    // SAFETY: nothing has been loaded yet.
    unsafe { crate::dl::install(loader) };
    loader.debug_interface().describe(header.expose_provenance(), breakpoint);
    // SAFETY: by the contract.
    unsafe {
        set_provisional_thread_pointer(loader.platform);
        let mut stack = Stack::new(stack);
        let request = hooks.begin(&mut stack);
        let Err(error) = start(loader, hooks, &request, &mut stack, header);
        let name = Text(program_name(&stack));
        loader.platform.abort(format_args!("{name}: error while loading shared libraries: {error}"))
    }
}

/// # Safety
///
/// As for [`run`].
#[inline(always)] // So that what the hooks never request is left out.
unsafe fn start(
    loader: &'static Loader,
    hooks: &impl Hooks,
    request: &Request,
    stack: &mut Stack,
    header: *const u8,
) -> Result<Infallible, Error> {
    // SAFETY: this is the only thread, each step follows those that it needs, and the code that
    // runs is trusted.
    unsafe {
        let mut program = match request.program {
            Some(path) => map_program(loader, path, request, stack, header)?,
            None => adopt_program(loader, request, stack, header)?,
        };
        arch::prepare_to_run(program.object());
        hooks.add_libraries(&mut program, stack);
        add_interpreter(loader, &mut program, request, header)?;
        let program = program.load_libraries()?;

        let plan = hooks.mapped(&program, stack);
        let process = create_main_thread(loader, plan, stack, header).about(program_name(stack))?;
        hooks.thread_created(process, stack);

        let program = program.relocate(!request.bind_now)?;
        hooks.relocated(process);
        let (entry, initialisers) = program.seal(!hooks.libc_initialises_program())?;
        if hooks.libc_starts_first() {
            POSTPONED.replace(Some(try_box(initialisers).about(program_name(stack))?));
        } else {
            initialisers.run();
        }
        arch::jump(entry, stack.as_ptr(), finalise)
    }
}

fn program_name(stack: &Stack) -> &'static [u8] {
    stack.arguments().next().map_or(b"", CStr::to_bytes)
}

/// Maps a program, and describes it in the auxiliary vector as the kernel would have.
///
/// # Safety
///
/// As for [`run`].
unsafe fn map_program(
    loader: &'static Loader,
    path: &CStr,
    request: &Request,
    stack: &mut Stack,
    header: *const u8,
) -> Result<MappedProgram, Error> {
    // SAFETY: by the contract.
    let program = unsafe { loader.map_program(path, request.origin)? };
    let headers = program.object().program_headers();
    stack.set_auxiliary(Aux::PROGRAM_HEADERS, headers.as_bytes().as_ptr().expose_provenance());
    stack.set_auxiliary(Aux::PROGRAM_HEADER_COUNT, headers.len());
    stack.set_auxiliary(Aux::ENTRY, program.entry());
    stack.set_auxiliary(Aux::INTERPRETER, header.expose_provenance());
    Ok(program)
}

/// Takes charge of the program that the auxiliary vector describes.
///
/// # Safety
///
/// As for [`run`].
unsafe fn adopt_program(
    loader: &'static Loader,
    request: &Request,
    stack: &Stack,
    header: *const u8,
) -> Result<MappedProgram, Error> {
    let path = program_name(stack);
    let refuse = |why| Err(Error::new(path, ErrorKind::InvalidArgument(why)));
    let described = [Aux::PROGRAM_HEADERS, Aux::PROGRAM_HEADER_COUNT, Aux::ENTRY];
    let [Some(table), Some(count), Some(entry)] = described.map(|kind| stack.auxiliary(kind))
    else {
        return refuse("the kernel gave no AT_PHDR, AT_PHNUM or AT_ENTRY");
    };
    if table.wrapping_sub(header.addr()) < loader.platform.page_size() {
        return refuse("an interpreter, not a program");
    }
    // SAFETY: the kernel has mapped the program as its headers say.
    unsafe {
        let segments = Segments::from_raw(ptr::with_exposed_provenance(table), count);
        // Only the headers' own entry shows how far a position-independent program has moved.
        let own = segments.find(SegmentKind::PROGRAM_HEADERS);
        let bias = own.map_or(0, |own| table.wrapping_sub(own.vaddr.0 as usize));
        // With a wrong bias, every table of the program would be read from a wild address.
        if segments.containing(Vaddr(entry.wrapping_sub(bias) as u64), 1).is_none() {
            return refuse("its PT_PHDR is missing, or does not agree with AT_PHDR and AT_ENTRY");
        }
        let origin = request.origin.unwrap_or(directory(path));
        loader.adopt_program(Image { path, bias, segments }, origin, entry)
    }
}

/// Lists the interpreter itself, and makes its RELRO read-only.
///
/// # Safety
///
/// As for [`run`].
unsafe fn add_interpreter(
    loader: &Loader,
    program: &mut MappedProgram,
    request: &Request,
    header: *const u8,
) -> Result<(), Error> {
    let named = program.object().elf().interpreter().ok().flatten().unwrap_or(c"ld.so");
    let path = request.interpreter.unwrap_or(named.to_bytes());
    let owned = ByteString::new(path).about(path)?;
    let path = owned.as_bytes();
    // SAFETY: the kernel mapped the interpreter for good, and `_start` has relocated it.
    unsafe {
        let elf = Elf::from_mapped_header(header).about(path)?;
        let (segments, bias) = (elf.segments(), header.expose_provenance());
        if cfg!(feature = "linux") && loader.embedder.rebases_dynamic_tables() {
            rebase(&elf, bias).about(path)?;
        }
        if let Some(relro) = segments.find(SegmentKind::RELRO) {
            let page = PageSize::of(loader.platform);
            let [start, end] = [relro.vaddr, relro.end()].map(|at| page.down(at.in_memory(bias)));
            if start < end {
                let protected = loader.platform.protect(start, end - start, Access::READ);
                protected.map_err(ErrorKind::Unmappable).about(path)?;
            }
        }
        program.add_ready(Image { path, bias, segments })
    }
}

/// Lays out static TLS for the objects that are mapped, and moves this thread into it.
///
/// # Safety
///
/// This is the only thread, and it holds no lock that goes by its thread pointer.
unsafe fn create_main_thread(
    loader: &'static Loader,
    plan: ThreadPlan,
    stack: &Stack,
    interpreter: *const u8,
) -> Result<&'static Process, underpin_tls::Error> {
    // SAFETY: by the contract; the main thread's storage is never freed.
    let threads = unsafe {
        let threads = loader.embedder.tls().own_threads(plan.block, plan.surplus)?;
        loader.platform.set_thread_pointer(threads.create_thread()?.as_ptr());
        threads
    };
    let capabilities = [Aux::HARDWARE_CAPABILITIES, Aux::HARDWARE_CAPABILITIES_2];
    Ok(PROCESS.set(Process {
        loader,
        interpreter,
        threads,
        arguments: stack.main_arguments(),
        hardware_capabilities: capabilities.map(|kind| stack.auxiliary(kind).unwrap_or(0) as u64),
    }))
}
