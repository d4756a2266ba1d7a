//! Why a table could not be read or a stack could not be walked, and where.

use core::fmt;

pub(crate) type Result<T, E = Error> = core::result::Result<T, E>;

/// A failure, and the address that it concerns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Error {
    kind: ErrorKind,
    address: u64,
}

/// The cause of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The address is in no loaded module and no registered range.
    NoModule,
    /// The address is in a module that has no `.eh_frame_hdr`.
    NoTables,
    /// The address is in a module, but no FDE covers it.
    NoFde,
    /// A table ends in the middle of a value, or points outside itself.
    Truncated,
    /// A pointer has an encoding that does not exist, or that makes no sense in its place.
    BadEncoding,
    /// A CIE, an FDE or `.eh_frame_hdr` is malformed.
    BadRecord,
    /// An LSDA is malformed.
    BadLsda,
    /// A call frame instruction is unknown or out of place, or its rule cannot be carried out.
    BadRule,
    /// A DWARF expression is malformed, does not end, or has no meaning in an unwind table.
    BadExpression,
    /// The rules lead back to the same frame, or never move up the stack.
    NoProgress,
    /// A personality routine reported a failure, or gave an answer that the phase does not allow.
    Personality,
    /// The allocator had no room to register tables.
    OutOfMemory,
}

impl ErrorKind {
    pub(crate) const fn at(self, address: u64) -> Error {
        Error::new(self, address)
    }
}

impl Error {
    /// An error of this kind at this address.
    pub const fn new(kind: ErrorKind, address: u64) -> Self {
        Self { kind, address }
    }

    /// The cause.
    pub const fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// For a walk, the program counter of the frame that could not be unwound. For a reader, the
    /// address that was asked about, or that of the bad bytes.
    pub const fn address(&self) -> u64 {
        self.address
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cause = match self.kind {
            ErrorKind::NoModule => "no module or registered range holds the code",
            ErrorKind::NoTables => "no unwind tables in the module of the code",
            ErrorKind::NoFde => "no FDE (unwind table entry) covers the code",
            ErrorKind::Truncated => "truncated unwind table",
            ErrorKind::BadEncoding => "bad pointer encoding in the unwind table",
            ErrorKind::BadRecord => "malformed CIE, FDE or .eh_frame_hdr",
            ErrorKind::BadLsda => "malformed exception table (LSDA)",
            ErrorKind::BadRule => "bad unwind rule",
            ErrorKind::BadExpression => "bad DWARF expression in the unwind rule",
            ErrorKind::NoProgress => "the unwind rules make no progress",
            ErrorKind::Personality => "the personality routine failed for the frame",
            ErrorKind::OutOfMemory => "no memory to register the unwind table",
        };
        // Formatting a `str` would link in the code that pads one, which is large.
        f.write_str(cause)?;
        write!(f, " at {:#x}", self.address)?;
        if self.kind == ErrorKind::NoTables {
            f.write_str(
                "; compile with -fasynchronous-unwind-tables and link with --eh-frame-hdr",
            )?;
        }
        Ok(())
    }
}

impl core::error::Error for Error {}
