//! Bounds on what a file may ask for. Each is far above real use, and is checked before the work
//! that it bounds.

use core::fmt;

use crate::error::ErrorKind;

/// Something that the loader bounds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Limit {
    /// The program headers of one file.
    Segments,
    /// The alignment of a segment, in bytes.
    Alignment,
    /// The address space that one object spans, in bytes.
    ImageSize,
    /// The length of a chain of dependencies that one call loads.
    DependencyDepth,
    /// The direct and indirect dependencies of one library.
    Dependencies,
}

impl Limit {
    /// The most that is allowed.
    pub const fn maximum(self) -> u64 {
        match self {
            Self::Segments => 256,
            Self::Alignment => 1 << 30,
            Self::ImageSize => 1 << if usize::BITS == 64 { 40 } else { 31 },
            Self::DependencyDepth => 4096,
            Self::Dependencies => 65_535,
        }
    }

    pub(crate) fn check(self, value: u64) -> Result<(), ErrorKind> {
        if value <= self.maximum() { Ok(()) } else { Err(ErrorKind::OverLimit(self)) }
    }
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let what = match self {
            Self::Segments => "program headers",
            Self::Alignment => "bytes of segment alignment",
            Self::ImageSize => "bytes of address space",
            Self::DependencyDepth => "levels of dependencies",
            Self::Dependencies => "dependencies",
        };
        write!(f, "{} ", self.maximum())?;
        f.write_str(what)
    }
}
