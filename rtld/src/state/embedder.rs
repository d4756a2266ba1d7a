//! What the loader asks of the program around it: policy, and a few notifications.

use core::ffi::{CStr, c_char, c_int};
use core::{fmt, ptr};

use underpin_elf::Text;

use crate::error::{Error, ErrorKind};
use crate::search::{Reason, Settings};
use crate::state::{DebugInterface, ErrorSlot, Object, Pin};
use crate::support::{CMutex, LongLock};

/// The runtime that a [`Loader`](crate::Loader) is part of: an interpreter, a libc, a plugin host.
///
/// Only [`tls`](Self::tls) is required. This one also chooses where to search, and logs each step:
///
/// ```
/// use underpin_rtld::port::search::Settings;
/// use underpin_rtld::port::{Embedder, Event};
/// use underpin_tls::Runtime;
///
/// struct Kiosk(&'static Runtime);
///
/// // SAFETY: it supplies no address, and opens nothing.
/// unsafe impl Embedder for Kiosk {
///     fn tls(&self) -> &'static Runtime {
///         self.0
///     }
///
///     fn search_settings(&self) -> Settings<'_> {
///         let mut settings = Settings::new();
///         settings.library_path = b"/kiosk/plugins";
///         settings
///     }
///
///     fn is_tracing(&self) -> bool {
///         true
///     }
///
///     fn trace(&self, event: &Event<'_>) {
///         eprintln!("{event}");
///     }
/// }
/// ```
///
/// # Safety
///
/// Loaded code is bound to the addresses, and given the pointers, that these methods return, so
/// each must be what it stands for. None may open or close a library.
pub unsafe trait Embedder: Sync {
    /// Provides thread-local storage. Called only once something needs it.
    fn tls(&self) -> &'static underpin_tls::Runtime;

    /// Where to search.
    fn search_settings(&self) -> Settings<'_> {
        Settings::new()
    }

    /// The program's directory, if the loader was not told it. Finding that out can be slow, so
    /// this is asked only when something uses `$ORIGIN`. Empty if it is unknown.
    fn program_origin(&self) -> &[u8] {
        b""
    }

    /// The file to load when the library `name` is asked for, instead of searching for it.
    fn redirect(&self, _name: &[u8]) -> Option<&CStr> {
        None
    }

    /// An address to use for the symbol `name`. This is asked only when a search found nothing, or
    /// ended in a `definer` that is marked by [`Object::allow_substitutes`], so a library that
    /// interposes on the symbol still wins.
    ///
    /// The default supplies the functions of [`dl`](crate::dl). The loader itself supplies
    /// `__tls_get_addr`, unless this does.
    fn substitute(&self, _definer: Option<&Object>, name: &[u8]) -> Option<usize> {
        crate::dl::symbol(name)
    }

    /// What to pass to initialisers.
    fn arguments(&self) -> Arguments {
        Arguments { count: 0, values: ptr::null(), environment: ptr::null() }
    }

    /// `AT_HWCAP` and `AT_HWCAP2`, which IFUNC resolvers receive on some architectures.
    fn hardware_capabilities(&self) -> [u64; 2] {
        [0; 2]
    }

    /// Whether every namespace uses the main one's copy of the library `name`, if that has one.
    /// A process can have only one C library.
    fn is_shared(&self, name: &[u8]) -> bool {
        name.starts_with(b"libc.so")
    }

    /// Whether to turn the addresses in each dynamic table into run-time ones, as glibc does. Code
    /// that reads `_DYNAMIC` on a glibc system expects that.
    fn rebases_dynamic_tables(&self) -> bool {
        false
    }

    /// Runs `action` on the calling thread's `dlerror` state. The default has one state for all
    /// threads, which POSIX allows.
    fn with_error_slot(&self, action: &mut dyn FnMut(&ErrorSlot)) {
        static ONLY: ErrorSlot = ErrorSlot::new();
        action(&ONLY);
    }

    /// The exiting thread has run a `thread_local` destructor, for which `pin` kept its library
    /// loaded. Keep the pin for longer if more of that library's code may yet run on this thread.
    fn thread_destructor_ran(&self, pin: Pin) {
        drop(pin);
    }

    /// `object` is relocated, and its initialisers are about to run. An error undoes the load.
    fn loaded(&self, _object: &Object) -> Result<(), Error> {
        Ok(())
    }

    /// An object that [`loaded`](Self::loaded) accepted is about to be unmapped. Whatever is cached
    /// about its code must go now.
    fn unloading(&self, _object: &Object) {}

    /// The state of `interface` has changed: call the function on which a debugger breaks.
    fn notify_debugger(&self, _interface: &DebugInterface) {}

    /// Whether to call [`trace`](Self::trace).
    fn is_tracing(&self) -> bool {
        false
    }

    /// Told each thing that the loader does.
    fn trace(&self, _event: &Event<'_>) {}

    /// Which of glibc's habits to follow.
    #[doc(hidden)]
    fn habits(&self) -> Habits {
        Habits::default()
    }

    /// Writes what `dlerror` says of `error`, and sets `errno` if the C library's would.
    #[doc(hidden)]
    fn describe(&self, error: &Error, text: &mut dyn fmt::Write) -> fmt::Result {
        write!(text, "{error}")
    }

    /// The C library's own mutex for the same job as one of our locks, which is then taken first.
    #[doc(hidden)]
    fn c_library_mutex(&self, _lock: LongLock) -> Option<CMutex> {
        None
    }
}

/// What programs on a glibc system expect of their loader, and others have no need of.
#[derive(Clone, Copy, Debug, Default)]
pub struct Habits {
    /// `LD_BIND_NOW` is set, so no open is lazy.
    pub binds_now: bool,
    /// A library is never unloaded once its definition of a unique symbol has been used.
    pub keeps_unique_definers: bool,
    /// Searches pass over a directory that was once missing. The platform must be able to open one.
    pub remembers_directories: bool,
}

/// The arguments of `main`, which initialisers also receive.
#[derive(Clone, Copy, Debug)]
pub struct Arguments {
    /// `argc`.
    pub count: c_int,
    /// `argv`.
    pub values: *const *const c_char,
    /// `envp`.
    pub environment: *const *const c_char,
}

/// A step that the loader took. It prints as one line.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Event<'a> {
    /// It considered a file for the library `name`.
    #[non_exhaustive]
    Tried {
        /// The library that it is searching for.
        name: &'a [u8],
        /// The file.
        path: &'a [u8],
        /// Why that file.
        reason: Reason,
        /// Why the file would not do; `None` if it did.
        failure: Option<&'a ErrorKind>,
    },
    /// It mapped an object.
    Mapped(&'a Object),
    /// It bound a reference.
    #[non_exhaustive]
    Bound {
        /// The object that refers to the symbol.
        from: &'a Object,
        /// The symbol.
        name: &'a [u8],
        /// The version that the reference asks for.
        version: Option<&'a CStr>,
        /// The object that defines it; `None` if the embedder or a resolver supplied it.
        to: Option<&'a Object>,
    },
    /// It is about to run an object's initialisers.
    Initialising(&'a Object),
    /// It is about to run an object's finalisers.
    Finalising(&'a Object),
}

impl fmt::Display for Event<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Tried { name, path, reason, failure } => {
                write!(f, "search {}: {} [{reason}]: ", Text(name), Text(path))?;
                match failure {
                    Some(failure) => failure.fmt(f),
                    None => f.write_str("found"),
                }
            }
            Self::Mapped(object) => write!(f, "map {object} at {:#x}", object.range().start),
            Self::Bound { from, name, version, to } => {
                write!(f, "bind {from}: {}", Text(name))?;
                if let Some(version) = version {
                    write!(f, "@{}", Text(version.to_bytes()))?;
                }
                match to {
                    Some(to) => write!(f, " to {to}"),
                    None => f.write_str(" to a supplied address"),
                }
            }
            Self::Initialising(object) => write!(f, "initialise {object}"),
            Self::Finalising(object) => write!(f, "finalise {object}"),
        }
    }
}
