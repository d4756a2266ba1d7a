#![cfg_attr(feature = "std", doc = include_str!("../README.md"))]
#![cfg_attr(
    not(feature = "std"),
    doc = "An ELF dynamic loader, for use inside a process or beneath one."
)]
#![no_std]

extern crate alloc;
#[cfg(any(test, feature = "std"))]
extern crate std;

// The steps of a load, in order. `open` and `program` string them together.
mod open;
mod program;

pub mod search;

mod find;
mod large_pages;
mod load;
mod map;
mod source;

mod census;
mod index;
mod relocate;
mod resolve;
mod scope;
mod versions;

mod initialise;
mod protect;

// What comes after it.
pub mod dl;
mod lazy;
mod lookup;
mod retention;
mod unload;

// The state that they share.
mod address_map;
mod link_map;
mod loader;
mod namespace;
mod object;
mod object_set;

// What surrounds the loader.
mod arch;
#[cfg(feature = "conformance")]
pub mod conformance;
mod embedder;
mod host;
#[cfg(feature = "hosted")]
pub mod hosted;
#[cfg(feature = "start")]
pub mod libc_support;
#[cfg(feature = "std")]
mod library;
mod platform;
#[cfg(feature = "start")]
pub mod start;

// Small tools.
mod byte_string;
mod error;
mod fallible;
mod limits;
mod lock;
mod shared;
mod sort;

pub use address_map::Location;
pub use byte_string::ByteString;
pub use embedder::{Arguments, Embedder, Event};
pub use error::{AddressUse, Attempt, Error, ErrorKind, SymbolName};
pub use fallible::OutOfMemory;
#[cfg(feature = "hosted")]
#[doc(hidden)]
pub use hosted::tls::add_tls_reserve;
#[cfg(feature = "std")]
pub use library::{Library, Symbol};
pub use limits::Limit;
pub use link_map::{DebugInterface, LinkMap};
pub use loader::Loader;
pub use namespace::Namespace;
pub use object::Object;
pub use open::{Handle, OpenOptions};
pub use platform::{
    Access, File, FileIdentity, FileStatus, MapRequest, OsError, Placement, Platform,
};
pub use resolve::{Import, Resolution, Resolver};
pub use retention::{Closed, Retention};
pub use unload::Pin;
