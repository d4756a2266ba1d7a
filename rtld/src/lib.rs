#![cfg_attr(feature = "std", doc = include_str!("../README.md"))]
#![cfg_attr(
    not(feature = "std"),
    doc = "An ELF dynamic loader, for use inside a process or beneath one."
)]
#![no_std]

extern crate alloc;
#[cfg(any(test, feature = "std"))]
extern crate std;

// The embedders: a guest in a glibc process, and a program interpreter.
#[cfg(feature = "hosted")]
pub mod hosted;
#[cfg(feature = "start")]
pub mod libc_support;
#[cfg(feature = "start")]
pub mod start;

// The C functions.
pub mod dl;

// The operations, each a list of its steps.
mod close;
mod open;
mod program;

// The steps.
mod initialise;
mod link;
mod map;

// What the steps work on.
mod state;

// The ground.
mod arch;
#[cfg(feature = "conformance")]
pub mod conformance;
mod error;
mod platform;
pub mod search;
mod support;

pub use close::Pin;
pub use close::reasons::{Closed, Retention};
pub use error::{AddressUse, Attempt, Error, ErrorKind, SymbolName};
#[cfg(feature = "std")]
pub use hosted::library::{Library, Symbol};
#[cfg(feature = "hosted")]
#[doc(hidden)]
pub use hosted::tls::add_tls_reserve;
pub use link::bind::{Import, Resolution, Resolver};
pub use open::{Handle, OpenOptions};
pub use platform::{
    Access, File, FileIdentity, FileStatus, MapRequest, OsError, Placement, Platform,
};
pub use state::address_map::Location;
pub use state::embedder::{Arguments, Embedder, Event};
pub use state::link_map::{DebugInterface, LinkMap};
pub use state::loader::Loader;
pub use state::namespace::Namespace;
pub use state::object::Object;
pub use support::byte_string::ByteString;
pub use support::fallible::OutOfMemory;
pub use support::limits::Limit;
