#![doc = include_str!("../README.md")]
#![no_std]
#![deny(unsafe_code)]

mod address;
mod dynamic;
mod elf;
mod error;
mod hash;
mod header;
#[allow(unsafe_code)]
mod image;
mod linking;
mod lookup;
mod machine;
mod name;
mod note;
mod pointer;
mod relocation;
mod section;
mod segment;
#[allow(unsafe_code)]
mod span;
mod symbol;
mod text;
mod version;

pub use address::Vaddr;
pub use dynamic::{Dynamic, DynamicFlags, FunctionArray};
pub use elf::Elf;
pub use error::{Error, Format, Part};
pub use header::{Class, FileKind, Header};
pub use lookup::{DynamicSymbols, Wanted};
pub use machine::Machine;
pub use name::Name;
pub use note::Note;
pub use pointer::{Pointee, Pointers};
pub use relocation::{RelativeAddresses, Relocation, RelocationKind, Relocations};
pub use section::{DebugLink, Section, Sections};
pub use segment::{Permissions, Segment, SegmentKind, Segments, TlsTemplate};
pub use symbol::{Binding, Symbol, SymbolKind, Symbols, Visibility};
pub use text::Text;
pub use version::{SymbolVersion, Version, Versions};

/// For Underpin's own crates, which depend on exactly this version. Neither this module nor any
/// other hidden item is part of the API.
#[doc(hidden)]
pub mod __private {
    pub use crate::hash::Filter;
    pub use crate::linking::Glance;
    pub use crate::lookup::Query;
    pub use crate::name::PartialHash;
}
