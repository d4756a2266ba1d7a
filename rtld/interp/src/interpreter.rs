//! `ld-underpin.so`: the generic start-up, with Linux as its platform and glibc as its C library.

use alloc::ffi::CString;
use alloc::vec::Vec;
use core::convert::Infallible;
use core::ffi::CStr;
use core::fmt;

use underpin_elf::Text;
use underpin_rtld::__private::{CMutex, Habits, LongLock, Once};
use underpin_rtld::dl::ErrorSlot;
use underpin_rtld::search::Settings;
use underpin_rtld::start::{
    self, Heap, Hooks, LoadedProgram, MappedProgram, Process, Request, Stack, ThreadPlan,
};
use underpin_rtld::{Arguments, DebugInterface, Embedder, Error, Event, Loader, Object, Pin};
use underpin_tls::{Runtime, Sanitiser};

use crate::linux::output::{self, Stream};
use crate::linux::{self, AT_EXECFN, LINUX, Vdso};
use crate::options::{self, Options};
use crate::{glibc, handover, paths, system};

const UNWINDER: &CStr = c"libgcc_s.so.1";
const LLVM_UNWINDER: &CStr = c"libunwind.so.1";
/// `DT_DEPAUDIT` and `DT_AUDIT`.
const AUDIT_TAGS: [i64; 2] = [0x6fff_fefb, 0x6fff_fefc];

#[global_allocator]
pub static HEAP: Heap = Heap::new(&LINUX);
// SAFETY: `relocated` says when to expect signals, before any of the program has run.
static TLS_SYSTEM: underpin_tls::Linux = unsafe { underpin_tls::Linux::starting() };
pub static TLS: Runtime = Runtime::new(&TLS_SYSTEM);
pub static LOADER: Loader = Loader::new(&LINUX, &INTERPRETER);

pub static INTERPRETER: Interpreter = Interpreter {
    start: Once::new(),
    named_interpreter: Once::new(),
    unwinder: Once::new(),
    llvm_unwinder: Once::new(),
    origin: Once::new(),
    sanitiser: Once::new(),
};

underpin_rtld::runtime_support!(LINUX, without_unwinder);
underpin_rtld::interpreter_entry!(LOADER, INTERPRETER);

// When this file is run as a command, a debugger finds no `DT_DEBUG`, and looks for this name.
core::arch::global_asm!(
    ".globl _r_debug",
    ".set _r_debug, {loader} + {offset}",
    loader = sym LOADER,
    offset = const Loader::DEBUG_INTERFACE_OFFSET,
);

pub struct Interpreter {
    start: Once<Start>,
    /// The program's `PT_INTERP`, made absolute.
    named_interpreter: Once<CString>,
    /// The file that answers to [`UNWINDER`], if none was chosen.
    unwinder: Once<Option<CString>>,
    /// The file that answers to [`LLVM_UNWINDER`].
    llvm_unwinder: Once<Option<CString>>,
    /// The directory of the program's real file.
    origin: Once<Vec<u8>>,
    sanitiser: Once<Option<Sanitiser>>,
}

/// What is known before anything is loaded.
struct Start {
    options: Options,
    /// Absolute paths: the file that was executed, and the values of `PROGRAM` and `--unwinder`.
    executed: Vec<u8>,
    program: Option<Vec<u8>>,
    unwinder: Option<CString>,
}

impl Interpreter {
    fn start(&self) -> &Start {
        self.start.get().expect("it is set first")
    }

    pub fn options(&self) -> &Options {
        &self.start().options
    }

    /// `--unwinder`, or else the file beside this one, if there is one.
    fn unwinder(&self) -> Option<&CStr> {
        if let Some(chosen) = &self.start().unwinder {
            return Some(chosen);
        }
        let beside_us = || {
            let own = match self.start().program {
                Some(_) => &self.start().executed,
                None => self.named_interpreter.get()?.to_bytes(),
            };
            paths::beside(&paths::real(own), UNWINDER)
        };
        lazily(&self.unwinder, beside_us).as_deref()
    }

    /// The file beside the unwinder that stands in for LLVM's, if there is one.
    fn llvm_unwinder(&self) -> Option<&CStr> {
        let beside = || paths::beside(self.unwinder()?.to_bytes(), LLVM_UNWINDER);
        lazily(&self.llvm_unwinder, beside).as_deref()
    }

    /// The `ld-linux` that the program names, which belongs with its libc, unless the library path
    /// has another glibc.
    fn helper(&self) -> Option<&CStr> {
        let named = self.named_interpreter.get()?;
        (glibc::is_helper(named) && self.helper_on_library_path().is_none()).then_some(named)
    }

    pub fn helper_on_library_path(&self) -> Option<CString> {
        words(&self.options().library_path, b":;")
            .find_map(|folder| paths::beside(&[folder, b"/"].concat(), glibc::HELPER))
    }

    /// The program's real file.
    pub fn program_file(&self) -> Vec<u8> {
        let Start { executed, program, .. } = self.start();
        match program {
            Some(program) => paths::real(program),
            // For a script, the file that was executed is not the program.
            None => linux::read_link(c"/proc/self/exe").unwrap_or_else(|| paths::real(executed)),
        }
    }
}

pub fn lazily<T>(cell: &Once<T>, make: impl FnOnce() -> T) -> &T {
    let Ok(value) = LOADER.once(cell, || Ok::<_, Infallible>(make()));
    value
}

/// The parts of `list`, without the empty ones.
fn words<'a>(list: &'a [u8], separators: &'a [u8]) -> impl Iterator<Item = &'a [u8]> {
    list.split(|byte| separators.contains(byte)).filter(|word| !word.is_empty())
}

// SAFETY: the stack is only edited through its methods, and no hook opens a library.
unsafe impl Hooks for Interpreter {
    unsafe fn begin(&self, stack: &mut Stack) -> Request {
        let options = Options::take_from(stack);
        if options.is_secure {
            stack.retain_environment(|entry| !glibc::is_dangerous(entry.to_bytes()));
            linux::fill_standard_descriptors();
        }
        let absolute = |path: &CStr| paths::absolute(path.to_bytes());
        let (executed, program) =
            (absolute(linux::executed_file(stack)), options.program.map(absolute));
        let unwinder = options.unwinder.and_then(|path| CString::new(absolute(path)).ok());
        let start = INTERPRETER.start.set(Start { options, executed, program, unwinder });

        let mut request = Request::new();
        request.interpreter = start.options.own_path.map(CStr::to_bytes);
        if let Some(program) = start.options.program {
            linux::name_process_after(program);
            stack.set_auxiliary(AT_EXECFN, program.as_ptr().expose_provenance());
            (request.program, request.interpreter) = (Some(program), Some(&*start.executed));
        }
        request.origin = Some(b"");
        request.bind_now = start.options.bind_now;
        request
    }

    unsafe fn add_libraries(&self, program: &mut MappedProgram, stack: &Stack) {
        let object = program.object();
        // SAFETY: nothing writes the name of an interpreter.
        let Ok(Some(named)) = unsafe { object.image() }.interpreter() else {
            output::fail(format_args!(
                "ld-underpin.so: {object}: not a dynamically linked program"
            ));
        };
        if paths::file_name(named.to_bytes()).starts_with(b"ld-musl") {
            output::fail(format_args!("ld-underpin.so: {object}: built for musl, not for glibc"));
        }
        // SAFETY: nothing is writing its dynamic table.
        let table = unsafe { object.image() }.dynamic_in_use().ok().flatten();
        if table.is_some_and(|table| table.entries().any(|(tag, _)| AUDIT_TAGS.contains(&tag))) {
            options::tell_of_ignoring(b"the program's auditor");
        }
        self.named_interpreter
            .set(CString::new(paths::absolute(named.to_bytes())).unwrap_or_default());

        // SAFETY: the kernel maps the vDSO ready to run, and leaves its dynamic table as linked.
        if let Some(Err(error)) = Vdso::image(stack).map(|vdso| unsafe { program.add_ready(vdso) })
        {
            output::fail(format_args!("ld-underpin.so: {error}"));
        }
        let system = linux::read_file(c"/etc/ld.so.preload").unwrap_or_default();
        let system = system
            .split(|&byte| byte == b'\n')
            .filter_map(|line| line.split(|&byte| byte == b'#').next());
        let lists = self.options().preload.iter().copied().chain(system);
        for name in lists.flat_map(|list| words(list, b" :\t")) {
            if let Err(error) = program.preload(name) {
                output::print(
                    Stream::Error,
                    format_args!("ld-underpin.so: not preloading {error}"),
                );
            }
        }
    }

    unsafe fn mapped(&self, program: &LoadedProgram, stack: &Stack) -> ThreadPlan {
        if self.options().only_list {
            for library in program.objects().skip(1) {
                let (name, start) =
                    (paths::file_name(library.path().to_bytes()), library.range().start);
                output::print(
                    Stream::Output,
                    format_args!("\t{} => {library} ({start:#018x})", Text(name)),
                );
            }
            output::exit(0);
        }
        let definition = |name: &[u8]| program.objects().find_map(|it| it.definition(name));
        // SAFETY: the start-up objects stay.
        self.sanitiser.set(unsafe { Sanitiser::find(definition) });
        // SAFETY: this is the stage that it asks for.
        let examine = || unsafe { glibc::examine(program, stack, self.options()) };
        handover::while_mapped(program, examine)
    }

    unsafe fn thread_created(&self, process: &'static Process, stack: &Stack) {
        // SAFETY: this is the stage that it asks for.
        unsafe { glibc::prepare(process, stack, self.options().is_secure) };
        if !self.options().first_facts.is_empty() && self.helper().is_some() {
            // SAFETY: the helper is the file that the program names, which the kernel started.
            unsafe { glibc::processor::inherit(self.options().first_facts) };
        }
    }

    unsafe fn relocated(&self, process: &'static Process) {
        handover::commit();
        // SAFETY: this is the stage that it asks for.
        unsafe { glibc::start(process) };
        TLS_SYSTEM.expect_signals();
    }

    fn libc_initialises_program(&self) -> bool {
        glibc::is_present()
    }
}

// SAFETY: the substitutes have the types of their namesakes, and the arguments are the program's.
unsafe impl Embedder for Interpreter {
    fn tls(&self) -> &'static Runtime {
        &TLS
    }

    fn search_settings(&self) -> Settings<'_> {
        let mut settings = Settings::native_linux();
        settings.library_path = &self.options().library_path;
        if settings.library_path.contains(&b'$') {
            settings.program_origin = self.program_origin();
        }
        settings.tokens = Some(system::token);
        settings.hwcaps = Some(system::levels);
        settings.untrusted = self.options().is_secure;
        settings
    }

    fn program_origin(&self) -> &[u8] {
        lazily::<Vec<u8>>(&self.origin, || paths::directory(&self.program_file()).to_vec())
    }

    fn redirect(&self, name: &[u8]) -> Option<&CStr> {
        match name {
            _ if name == UNWINDER.to_bytes() => self.unwinder(),
            _ if name == LLVM_UNWINDER.to_bytes() => self.llvm_unwinder(),
            _ if name == glibc::HELPER.to_bytes() => self.helper(),
            _ => None,
        }
    }

    fn substitute(&self, definer: Option<&Object>, name: &[u8]) -> Option<usize> {
        definer.and_then(|_| glibc::substitute(name))
    }

    fn rebases_dynamic_tables(&self) -> bool {
        true
    }

    fn arguments(&self) -> Arguments {
        let arguments = start::process().expect("initialisers run later").arguments();
        Arguments {
            environment: glibc::environment().unwrap_or(arguments.environment),
            ..arguments
        }
    }

    fn is_shared(&self, name: &[u8]) -> bool {
        [glibc::LIBC, glibc::HELPER, UNWINDER, LLVM_UNWINDER]
            .iter()
            .any(|shared| shared.to_bytes() == name)
    }

    fn with_error_slot(&self, action: &mut dyn FnMut(&ErrorSlot)) {
        action(&glibc::own_record().error);
    }

    fn thread_destructor_ran(&self, pin: Pin) {
        glibc::keep_until_dead(pin);
    }

    fn loaded(&self, object: &Object) -> Result<(), Error> {
        // Only a library that is opened later can have its variables outside static TLS.
        if let (Some(&Some(checker)), false) = (self.sanitiser.get(), object.is_part_of_start_up())
        {
            // SAFETY: a sanitiser starts before the code that could open a library.
            unsafe { TLS_SYSTEM.show_to(checker, &TLS) };
        }
        glibc::admit(object)
    }

    fn notify_debugger(&self, interface: &DebugInterface) {
        start::notify_debugger(interface);
    }

    fn habits(&self) -> Habits {
        Habits {
            binds_now: self.options().bind_now,
            keeps_unique_definers: true,
            remembers_directories: true,
        }
    }

    fn describe(&self, error: &Error, text: &mut dyn fmt::Write) -> fmt::Result {
        if let Some(number) = underpin_rtld::glibc::error_number(error.kind()) {
            glibc::set_errno(number);
        }
        underpin_rtld::glibc::describe(error, text)
    }

    fn c_library_mutex(&self, lock: LongLock) -> Option<CMutex> {
        glibc::mutex(lock)
    }

    fn is_tracing(&self) -> bool {
        self.options().trace
    }

    fn trace(&self, event: &Event<'_>) {
        output::print(Stream::Error, format_args!("underpin: {event}"));
    }
}
