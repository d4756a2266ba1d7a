//! Why a segment could not be opened or written.

use super::format::{ALIGNMENT, MAX_DEPTH, MAX_LENGTH, VERSION};
use core::fmt;

/// Why a segment could not be opened or written. Each `at` is an offset into the segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's line explains its fields")]
pub enum Error {
    /// The bytes do not start as a segment does.
    NotASegment,
    /// There are `length` bytes, of the `needed`.
    #[non_exhaustive]
    Truncated { length: usize, needed: usize },
    /// The format version `found` is not one that this crate reads.
    #[non_exhaustive]
    Version { found: u32 },
    /// The segment's fingerprint, `found`, is not that of the reader's classes.
    #[non_exhaustive]
    Schema { found: u64, expected: u64 },
    /// The sizes in the header contradict each other.
    Header,
    /// The bytes are not at a multiple of 16.
    Unaligned,
    /// The class table gives a `class` a place that is misaligned, out of order or of a bad size.
    #[non_exhaustive]
    BadClassTable { class: &'static str },
    /// A link has a `class` number that the schema lacks.
    #[non_exhaustive]
    UnknownClass { at: usize, class: u32 },
    /// A link leads outside the objects.
    #[non_exhaustive]
    WildLink { at: usize },
    /// A link leads to an offset that is misaligned for its class.
    #[non_exhaustive]
    MisalignedLink { at: usize },
    /// A link leads into the middle of an object.
    #[non_exhaustive]
    InteriorLink { at: usize },
    /// A link that must lead to an `expected` leads to a `found`.
    #[non_exhaustive]
    WrongClass { at: usize, found: &'static str, expected: &'static str },
    /// A list's elements are not where the previous list ended, or their count is wrong.
    #[non_exhaustive]
    BadList { at: usize },
    /// A string lies outside the text, or starts or ends inside a character.
    #[non_exhaustive]
    BadString { at: usize },
    /// The text is not UTF-8.
    #[non_exhaustive]
    BadUtf8 { at: usize },
    /// A `bool`, `char`, size or enum, named by `expected`, has a value that it cannot have.
    #[non_exhaustive]
    BadValue { at: usize, expected: &'static str },
    /// An object was reserved and then filled twice, or never.
    Reservation,
    /// An id, list or string was given to a writer that did not make it.
    ForeignDraft,
    /// The segment would reach 2 GiB.
    TooLarge,
    /// A map's key is not greater than the one before it.
    #[non_exhaustive]
    UnorderedKey { at: usize },
    /// A map was given the same key twice.
    DuplicateKey,
    /// The strings of an owned value, or of the keys of maps, add up to more than the text.
    OverlappingStrings,
    /// Values of types that can hold themselves are nested more than 128 deep.
    TooDeep,
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::NotASegment => write!(f, "not a frozen segment"),
            Self::Truncated { length, needed } => {
                write!(f, "the segment is truncated: {length} bytes of {needed}")
            }
            Self::Version { found } => {
                write!(f, "segment format version {found}; this program reads version {VERSION}")
            }
            Self::Schema { found, expected } => write!(
                f,
                "the segment was written with other classes: \
                 its fingerprint is {found:016x}, this program's is {expected:016x}"
            ),
            Self::Header => write!(f, "the sizes in the segment's header contradict each other"),
            Self::Unaligned => write!(f, "the segment is not aligned to {ALIGNMENT} bytes"),
            Self::UnknownClass { at, class } => {
                write!(f, "the link at {at:#x} has unknown class {class}")
            }
            Self::BadClassTable { class } => {
                write!(f, "the objects of class {class} are misplaced")
            }
            Self::WildLink { at } => write!(f, "the link at {at:#x} leads outside the objects"),
            Self::MisalignedLink { at } => write!(f, "the link at {at:#x} is misaligned"),
            Self::InteriorLink { at } => {
                write!(f, "the link at {at:#x} leads into the middle of an object")
            }
            Self::WrongClass { at, found, expected } => {
                write!(f, "the link at {at:#x} leads to class {found}, not to {expected}")
            }
            Self::BadList { at } => write!(f, "the list at {at:#x} is misplaced or too long"),
            Self::BadString { at } => {
                write!(f, "the string at {at:#x} is outside the text or splits a character")
            }
            Self::BadUtf8 { at } => write!(f, "the text at {at:#x} is not UTF-8"),
            Self::BadValue { at, expected } => {
                write!(f, "the value at {at:#x} is not a valid {expected}")
            }
            Self::Reservation => write!(f, "a reserved object was filled twice, or never"),
            Self::ForeignDraft => write!(f, "an id, list or string came from another writer"),
            Self::TooLarge => write!(f, "the segment would exceed {MAX_LENGTH} bytes"),
            Self::UnorderedKey { at } => {
                write!(f, "the key at {at:#x} is repeated or out of order in its map")
            }
            Self::DuplicateKey => write!(f, "a map was given the same key twice"),
            Self::OverlappingStrings => {
                write!(f, "strings overlap, and add up to more than the segment's text")
            }
            Self::TooDeep => write!(f, "the value is nested more than {MAX_DEPTH} deep"),
        }
    }
}

impl core::error::Error for Error {}
