//! Frozen segments: values and graphs of objects that are used in place, from read-only bytes at
//! any address.
//!
//! An owned value is frozen in one call:
//!
//! ```
//! # #[cfg(feature = "alloc")] {
//! use std::collections::BTreeMap;
//! use underpin_objforge::frozen::{self, Data};
//!
//! #[derive(Data, Debug, PartialEq)]
//! struct Stock(BTreeMap<String, Option<u32>>);
//!
//! let stock = Stock([("pears".into(), Some(12))].into());
//! let bytes = frozen::freeze(&stock)?;
//!
//! assert_eq!(frozen::view::<Stock>(&bytes)?.0["pears"], Some(12));
//! assert_eq!(frozen::thaw::<Stock>(&bytes)?, stock);
//! # }
//! # Ok::<(), underpin_objforge::frozen::Error>(())
//! ```
//!
//! A graph with sharing, cycles or interfaces is built object by object. Its links are relative,
//! and carry a class number in place of a table pointer.
//!
//! ```
//! # #[cfg(feature = "alloc")] {
//! use underpin_objforge::frozen::{self, Freeze, Link, List, Writer};
//!
//! trait Expression {
//!     fn value(&self) -> i64;
//! }
//!
//! #[derive(Freeze)]
//! #[repr(C)]
//! struct Number(i64);
//!
//! #[derive(Freeze)]
//! #[repr(C)]
//! struct Sum(List<Link<dyn Expression>>);
//!
//! impl Expression for Number {
//!     fn value(&self) -> i64 {
//!         self.0
//!     }
//! }
//!
//! impl Expression for Sum {
//!     fn value(&self) -> i64 {
//!         self.0.iter().map(|term| term.value()).sum()
//!     }
//! }
//!
//! frozen::schema!(Arithmetic { dyn Expression: Number, Sum });
//!
//! let mut writer = Writer::<Arithmetic>::new();
//! let half = writer.add(Number(21));
//! let terms = writer.list([half.link(), half.link()]);
//! let sum = writer.add(Sum(terms));
//! let bytes = writer.finish(sum)?;
//!
//! assert_eq!(frozen::open::<dyn Expression>(&bytes)?.value(), 42);
//! # }
//! # Ok::<(), underpin_objforge::frozen::Error>(())
//! ```
//!
//! The format is in `docs/segment-format.md`.

mod bytes;
mod compare;
#[cfg(feature = "alloc")]
mod data;
#[cfg(feature = "alloc")]
mod drafts;
mod encode;
mod error;
#[cfg(feature = "std")]
mod file;
mod fingerprint;
mod format;
mod forms;
mod freeze;
mod key;
mod link;
mod map;
#[cfg(feature = "alloc")]
mod output;
mod schema;
mod validate;
mod variant;
#[cfg(feature = "alloc")]
mod write;

pub use bytes::Aligned;
#[cfg(feature = "alloc")]
pub use bytes::Bytes;
#[cfg(feature = "alloc")]
pub use data::{Data, freeze, thaw, view, view_unchecked};
pub use error::Error;
#[cfg(feature = "std")]
pub use file::{Mapping, save};
pub use forms::{Boxed, Isize, Optional, Tuple2, Tuple3, Tuple4, Usize};
pub use freeze::Freeze;
pub use key::Key;
pub use link::{Link, List, Str};
pub use map::{Map, Set};
pub use schema::{Class, Is, Schema, Target};
#[cfg(feature = "alloc")]
pub use underpin_objforge_macros::Data;
pub use underpin_objforge_macros::{Freeze, schema};
#[cfg(feature = "alloc")]
pub use write::{Id, Writer};

/// What the macros expand to. It is no part of the API, and may change in any release.
#[doc(hidden)]
pub mod __private {
    #[cfg(feature = "alloc")]
    pub use super::data::{Itself, Unlinked};
    pub use super::encode::Encoder;
    pub use super::fingerprint::Fingerprint;
    pub use super::key::Source;
    #[cfg(feature = "alloc")]
    pub use super::output::{Output, Room};
    pub use super::schema::ClassInfo;
    pub use super::validate::Validator;
    pub use super::variant::{assert_enum_layout, offset_of_last};
}

use format::Header;

/// Validates a segment and returns the link to its root, which must be a `T`.
///
/// It takes linear time, a fixed amount of stack and no heap. `bytes` must start at a multiple of
/// 16, and may run on past the segment's end. It fails on any bytes that are not a whole, valid
/// segment of `T`'s schema.
pub fn open<T: Target + ?Sized>(bytes: &[u8]) -> Result<&Link<T>, Error> {
    validate::segment::<T>(bytes)?;
    // SAFETY: the whole segment was just validated.
    Ok(unsafe { Link::root(bytes) })
}

/// Returns the link to a segment's root in constant time, checking the header only. It fails if
/// that is wrong, or the bytes are too few or unaligned.
///
/// # Safety
/// If the header is right, [`open::<T>`](open) would accept these bytes.
pub unsafe fn open_unchecked<T: Target + ?Sized>(bytes: &[u8]) -> Result<&Link<T>, Error> {
    Header::read::<T::Schema>(bytes)?;
    // SAFETY: the caller's contract.
    Ok(unsafe { Link::root(bytes) })
}
