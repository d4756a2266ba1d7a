#![cfg_attr(feature = "std", doc = include_str!("../README.md"))]
#![cfg_attr(
    not(feature = "std"),
    doc = "An ELF dynamic loader, for use inside a process or beneath one."
)]
#![no_std]

extern crate alloc;
#[cfg(any(test, feature = "std"))]
extern crate std;

#[cfg(all(feature = "linux", not(any(target_arch = "x86_64", target_arch = "aarch64"))))]
compile_error!(
    "the hosted loader and the glibc interpreter support only x86-64 and aarch64: for a port, turn \
     off the default features of underpin-rtld, and turn on `start`"
);

// A module imports only from its own row and from those below. `docs/architecture.md` has the map.

// The embedders: a guest in a glibc process, and a program interpreter.
#[cfg(feature = "hosted")]
pub mod hosted;
#[cfg(feature = "start")]
#[doc(hidden)]
pub mod libc_support;
#[cfg(feature = "start")]
#[doc(hidden)]
pub mod start;

// The C functions.
#[doc(hidden)]
pub mod dl;

// The operations, each a list of its steps.
mod close;
mod fork;
mod open;
mod program;

// The steps.
mod initialise;
mod link;
mod map;

// What the steps work on.
mod state;

// Linux and glibc, for the embedders alone.
#[cfg(feature = "linux")]
#[doc(hidden)]
pub mod glibc;
#[cfg(feature = "linux")]
#[doc(hidden)]
pub mod linux;

// The ground.
mod arch;
#[cfg(feature = "conformance")]
#[doc(hidden)]
pub mod conformance;
mod error;
use underpin_platform as platform;
#[doc(hidden)]
pub mod search;
mod support;

pub use close::reasons::Closed;
#[doc(hidden)]
pub use detail::*;
pub use error::{Error, ErrorKind};
#[cfg(feature = "std")]
pub use hosted::library::{Library, Symbol};
#[cfg(feature = "hosted")]
#[doc(hidden)]
pub use hosted::tls::add_tls_reserve;
pub use link::bind::{Import, Resolution, Resolver};
pub use open::OpenOptions;
#[doc(hidden)]
pub use port::{
    Access, Arguments, DebugInterface, Embedder, Event, File, FileIdentity, FileStatus, Handle,
    LinkMap, Loader, Location, MapRequest, Object, Pin, Placement, Platform,
};
pub use state::Namespace;

/// The details inside an [`ErrorKind`] or a [`Closed`]. Each is also at the root of the crate.
pub mod detail {
    pub use crate::close::reasons::Retention;
    pub use crate::error::{AddressUse, Attempt, SymbolName};
    pub use crate::support::{ByteString, Limit, OutOfMemory};
    pub use underpin_platform::OsError;
}

/// All that a port to another operating system, or a runtime of your own, needs. Each item is also
/// at the root of the crate.
///
/// Implement [`Platform`], and check it with `conformance`. Then `interpreter!` is a whole `ld.so`.
/// For more control, give a [`Loader`] an [`Embedder`] of your own.
pub mod port {
    #[cfg(feature = "conformance")]
    #[doc(inline)]
    pub use crate::conformance;
    #[cfg(feature = "linux")]
    #[doc(inline)]
    pub use crate::linux::Linux;
    pub use crate::open::Handle;
    pub use crate::state::{
        Arguments, DebugInterface, Embedder, Event, LinkMap, Loader, Location, Object, Pin,
    };
    #[cfg(feature = "start")]
    #[doc(inline)]
    pub use crate::{
        builtin_loader, interpreter, interpreter_entry, libc_support, runtime_support, start,
        static_runtime,
    };
    #[doc(inline)]
    pub use crate::{dl, search};
    #[doc(inline)]
    pub use underpin_platform::{
        Access, File, FileIdentity, FileStatus, MapRequest, OsError, Placement, Platform,
    };
}

/// What `ld-underpin.so` shares with the other embedders. It is no part of the API.
#[doc(hidden)]
pub mod __private {
    pub use crate::fork::{Fork, ForkStep};
    pub use crate::state::{Habits, ThreadRecord};
    pub use crate::support::Once;
    pub use crate::support::{CMutex, LongLock};
    pub use crate::support::{directory, file_name};
    pub use underpin_tls as tls;
}
