//! The loader as a guest in an ordinary glibc process.
//!
//! It loads libraries itself and binds them to those that the host already has. Only glibc's own
//! libraries, which share private state with its loader, are left to the system's `dlopen`.

mod debugger;
mod environment;
mod exports;
mod globals;
mod imports;
mod keys;
mod libraries;
#[cfg(feature = "std")]
pub(crate) mod library;
mod process;
mod stacks;
mod startup;
mod stub;
mod summaries;
mod system_loader;
mod thread;
pub(crate) mod tls;
mod unload;
mod unwinder;

use core::ffi::{c_char, c_int};
use core::sync::atomic::Ordering::{AcqRel, Relaxed};
use core::sync::atomic::{AtomicBool, AtomicI32, AtomicPtr};
use core::{fmt, ptr};

use underpin_tls::kernel::{self, Stream};

use self::environment::ENVIRONMENT;
use self::libraries::Glibc;
pub use self::unload::unload;
use crate::dl::ErrorSlot;
use crate::error::Error;
use crate::fork::{Fork, ForkStep};
use crate::linux::Linux;
use crate::search::Settings;
use crate::state::{
    Arguments, DebugInterface, Embedder, Event, Habits, Host, Loader, Namespace, Object, Pin, Stage,
};
use crate::support::{CMutex, LongLock, file_name};

static LOADER: Loader = Loader::beside(Some(&Glibc), &LINUX, &Guest);

static LINUX: Linux = Linux {
    fail: |message| {
        kernel::print(Stream::Error, format_args!("underpin: {message}"));
        // The status is that of a failure in the system's loader.
        kernel::exit(127)
    },
};

/// The process's hosted loader. It sets itself up when it is first used.
#[inline]
pub fn loader() -> &'static Loader {
    &LOADER
}

impl Namespace {
    /// A new, empty namespace of the hosted loader.
    pub fn new() -> Result<Self, Error> {
        LOADER.namespace()
    }
}

struct Guest;

// SAFETY: the substitutes have the types of their namesakes, and the arguments and mutexes are glibc's.
unsafe impl Embedder for Guest {
    fn tls(&self) -> &'static underpin_tls::Runtime {
        tls::runtime()
    }

    fn search_settings(&self) -> Settings<'_> {
        let mut settings = Settings::native_linux();
        if let Some(environment) = ENVIRONMENT.get() {
            settings.library_path = environment.library_path.as_bytes();
            settings.tokens = Some(environment::token);
            settings.untrusted = environment.untrusted;
            if settings.library_path.contains(&b'$') {
                settings.program_origin = self.program_origin();
            }
        }
        settings
    }

    fn program_origin(&self) -> &[u8] {
        startup::program_origin()
    }

    fn substitute(&self, _definer: Option<&Object>, name: &[u8]) -> Option<usize> {
        crate::dl::symbol(name).or_else(|| keys::substitute(name))
    }

    fn rebases_dynamic_tables(&self) -> bool {
        true
    }

    fn arguments(&self) -> Arguments {
        unsafe extern "C" {
            static mut environ: *const *const c_char;
        }
        // SAFETY: as for `getenv`.
        let environment = unsafe { environ };
        Arguments {
            count: ARGUMENT_COUNT.load(Relaxed),
            values: ARGUMENTS.load(Relaxed),
            environment,
        }
    }

    fn hardware_capabilities(&self) -> [u64; 2] {
        // SAFETY: both are valid requests.
        [libc::AT_HWCAP, libc::AT_HWCAP2].map(|request| unsafe { libc::getauxval(request) })
    }

    fn is_shared(&self, name: &[u8]) -> bool {
        Glibc.insists_on(name) || Glibc.never_unloads(file_name(name))
    }

    fn with_error_slot(&self, action: &mut dyn FnMut(&ErrorSlot)) {
        thread::with_record(|record| action(&record.error));
    }

    fn thread_destructor_ran(&self, pin: Pin) {
        thread::with_record(|record| record.keep(pin));
    }

    fn loaded(&self, object: &Object) -> Result<(), Error> {
        let prepared = stacks::provide_for(object).and_then(|()| imports::redirect_new_libraries());
        prepared.and_then(|()| unwinder::add(object)).map_err(|cause| object.error(cause))?;
        system_loader::alert_interposer();
        Ok(())
    }

    fn unloading(&self, object: &Object) {
        // A namespace's own libstdc++ does go. It frees its emergency pool only when asked.
        if object.soname() == Some(c"libstdc++.so.6")
            && object.stage() == Stage::Finalised
            && let Some(free_resources) = object.definition(b"_ZN9__gnu_cxx9__freeresEv")
        {
            // SAFETY: that is `void __gnu_cxx::__freeres()`, and nothing uses the library any more.
            unsafe {
                core::mem::transmute::<*const (), extern "C" fn()>(ptr::with_exposed_provenance(
                    free_resources,
                ))()
            };
        }
        keys::release(object);
        unwinder::remove(object);
    }

    fn notify_debugger(&self, interface: &DebugInterface) {
        debugger::notify(interface);
    }

    fn is_tracing(&self) -> bool {
        ENVIRONMENT.get().is_some_and(|environment| environment.is_tracing)
    }

    fn trace(&self, event: &Event<'_>) {
        kernel::print(Stream::Error, format_args!("underpin: {event}"));
    }

    fn habits(&self) -> Habits {
        let binds_now = ENVIRONMENT.get().is_some_and(|environment| environment.binds_now);
        Habits { binds_now, keeps_unique_definers: false, remembers_directories: true }
    }

    fn describe(&self, error: &Error, text: &mut dyn fmt::Write) -> fmt::Result {
        let written = crate::glibc::describe(error, text);
        if let Some(number) = crate::glibc::error_number(error.kind()) {
            // SAFETY: `errno` is this thread's.
            unsafe { libc::__errno_location().write(number) };
        }
        written
    }

    fn c_library_mutex(&self, lock: LongLock) -> Option<CMutex> {
        Some(process::process().ok()?.mutex(lock))
    }
}

static NO_ARGUMENTS: [usize; 1] = [0];
static ARGUMENT_COUNT: AtomicI32 = AtomicI32::new(0);
static ARGUMENTS: AtomicPtr<*const c_char> =
    AtomicPtr::new(NO_ARGUMENTS.as_ptr().cast_mut().cast());

#[used]
#[unsafe(link_section = ".init_array")]
static AT_START: unsafe extern "C" fn(c_int, *mut *const c_char) = {
    unsafe extern "C" fn at_start(count: c_int, arguments: *mut *const c_char) {
        ARGUMENTS.store(arguments, Relaxed);
        ARGUMENT_COUNT.store(count, Relaxed);
        watch_forks();
    }
    at_start
};

/// glibc runs this after every `atexit` handler, when it finalises its own libraries.
#[used]
#[unsafe(link_section = ".fini_array")]
static AT_EXIT: unsafe extern "C" fn() = {
    unsafe extern "C" fn at_exit() {
        // SAFETY: the module that this is linked into is finalised only as the process exits.
        unsafe { LOADER.finalise_all() };
    }
    at_exit
};

fn watch_forks() {
    static FORK: Fork = Fork {
        loader: Some(&LOADER),
        tls: &tls::RUNTIME,
        #[cfg(feature = "start")]
        heaps: &[],
    };
    unsafe extern "C" fn before() {
        // SAFETY: only `fork` calls these three, each at its moment.
        unsafe { FORK.take(ForkStep::Before) }
    }
    unsafe extern "C" fn in_parent() {
        // SAFETY: as above.
        unsafe { FORK.take(ForkStep::InParent) }
    }
    unsafe extern "C" fn in_child() {
        system_loader::after_fork_in_child();
        // SAFETY: as above.
        unsafe { FORK.take(ForkStep::InChild) };
        tls::after_fork_in_child();
    }
    static WATCHING: AtomicBool = AtomicBool::new(false);
    if !WATCHING.swap(true, AcqRel) {
        // SAFETY: the handlers are written for exactly this.
        let failure =
            unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) };
        WATCHING.store(failure == 0, Relaxed);
    }
}
