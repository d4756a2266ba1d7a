//! What went wrong, with which file, and who needed that file.

use alloc::vec::Vec;
use core::ffi::CStr;
use core::fmt;

use underpin_elf::{Class, FileKind, Machine, RelocationKind, Text, Vaddr};

use crate::platform::OsError;
use crate::search::Reason;
use crate::support::{Box, ByteString, Limit, OutOfMemory, try_box};

/// A failure of the loader. It prints as one line:
/// `libfoo.so: undefined symbol bar, version FOO_2 (needed by ./plugin.so)`.
pub struct Error(
    /// `None` if there was not even the memory to describe the failure.
    pub(crate) Option<Box<Details>>,
);

pub(crate) struct Details {
    /// The file's name and its length, if it fits: a failed `dlsym` is common, and should be cheap.
    short_file: ([u8; 96], usize),
    long_file: ByteString,
    needed_by: ByteString,
    kind: ErrorKind,
}

/// The cause of an [`Error`].
#[derive(Debug)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A search found no usable file. These are the places where it looked.
    NotFound(Vec<Attempt>),
    /// The file could not be opened or read.
    Unreadable(OsError),
    /// The file is not ELF, or is truncated or damaged.
    BadFile(underpin_elf::Error),
    /// The file is for another architecture.
    WrongArchitecture(Machine, Class),
    /// The file is ELF, but is not a shared library. With `Shared`, it is a position-independent program.
    NotALibrary(FileKind),
    /// The file is ELF, but is not a program.
    NotAProgram(FileKind),
    /// The library was linked with `-z nodlopen`.
    ForbidsOpening,
    /// The file asks for more than the loader allows.
    OverLimit(Limit),
    /// The segments could not be mapped or protected.
    Unmappable(OsError),
    /// An address in the file is outside the segments in which it could be used.
    BadAddress(AddressUse, Vaddr),
    /// The file has a relocation that the loader cannot apply, at this address.
    BadRelocation(RelocationKind, Vaddr),
    /// Nothing in scope defines a symbol.
    UndefinedSymbol(SymbolName),
    /// The resolver denied an import.
    Denied(SymbolName),
    /// A dependency lacks a version that the file needs.
    #[non_exhaustive]
    MissingVersion {
        /// The version.
        version: ByteString,
        /// The path of the dependency.
        library: ByteString,
    },
    /// Thread-local storage could not be provided.
    Tls(underpin_tls::Error),
    /// There was not enough memory.
    OutOfMemory,
    /// The library is not loaded, and the caller asked not to load it.
    NotLoaded,
    /// A resolver asked for a library that is still being linked.
    StillLinking,
    /// The system's loader refused one of its own libraries, with this message.
    Host(ByteString),
    /// The embedder refused the library, for the reason given.
    Refused(&'static str),
    /// An argument is invalid, in the way described.
    InvalidArgument(&'static str),
}

/// One place where a search looked.
#[derive(Debug)]
#[non_exhaustive]
pub struct Attempt {
    /// The path that was tried.
    pub path: ByteString,
    /// Why it was tried.
    pub reason: Reason,
    /// Why it would not do.
    pub failure: ErrorKind,
}

/// A symbol, with the version that was asked for.
#[derive(Debug)]
#[non_exhaustive]
pub struct SymbolName {
    /// The name, mangled as in the file.
    pub name: ByteString,
    /// The version, if one was asked for.
    pub version: Option<ByteString>,
}

/// What the loader was going to do with an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum AddressUse {
    /// Write a relocation's value there.
    Relocation,
    /// Call an initialiser or finaliser there.
    Initialiser,
    /// Call an indirect function's resolver there.
    Resolver,
    /// Start the program there.
    Entry,
    /// Make memory there read-only after relocation.
    Relro,
}

impl Error {
    /// An error about `file`. Embedders use this to refuse a library.
    #[cold]
    pub fn new(file: &[u8], kind: ErrorKind) -> Self {
        let (short_file, long_file, needed_by) =
            (([0; _], 0), ByteString::EMPTY, ByteString::EMPTY);
        let mut details = try_box(Details { short_file, long_file, needed_by, kind }).ok();
        if let Some(Details { short_file: (short, length), long_file, .. }) = details.as_deref_mut()
        {
            match short.get_mut(..file.len()) {
                Some(place) => {
                    place.copy_from_slice(file);
                    *length = file.len();
                }
                None => *long_file = ByteString::or_empty(file),
            }
        }
        Self(details)
    }

    pub(crate) fn for_dependent(mut self, dependent: &[u8]) -> Self {
        if let Some(details) = &mut self.0 {
            details.needed_by = ByteString::or_empty(dependent);
        }
        self
    }

    /// The cause.
    pub fn kind(&self) -> &ErrorKind {
        self.0.as_ref().map_or(&ErrorKind::OutOfMemory, |details| &details.kind)
    }

    /// The path of the file at fault, or the name that was searched for. Empty if there is none.
    pub fn file(&self) -> &[u8] {
        self.0.as_ref().map_or(&[], |details| match &details.short_file {
            (_, 0) => details.long_file.as_bytes(),
            (short, length) => &short[..*length],
        })
    }

    /// The path of the object that depends on [`file`](Self::file), if that was not asked for directly.
    pub fn needed_by(&self) -> Option<&[u8]> {
        Some(self.0.as_ref()?.needed_by.as_bytes()).filter(|path| !path.is_empty())
    }
}

impl SymbolName {
    #[cold]
    pub(crate) fn new(name: &[u8], version: Option<&CStr>) -> Self {
        let version = version.map(|version| ByteString::or_empty(version.to_bytes()));
        Self { name: ByteString::or_empty(name), version }
    }
}

impl From<OutOfMemory> for ErrorKind {
    fn from(_: OutOfMemory) -> Self {
        Self::OutOfMemory
    }
}

impl From<underpin_elf::Error> for ErrorKind {
    fn from(error: underpin_elf::Error) -> Self {
        Self::BadFile(error)
    }
}

impl From<underpin_tls::Error> for ErrorKind {
    fn from(error: underpin_tls::Error) -> Self {
        Self::Tls(error)
    }
}

/// Turns a cause into an [`Error`].
pub(crate) trait About<T> {
    fn about(self, file: &[u8]) -> Result<T, Error>;
}

impl<T, E: Into<ErrorKind>> About<T> for Result<T, E> {
    #[inline(always)]
    fn about(self, file: &[u8]) -> Result<T, Error> {
        self.map_err(|cause| Error::new(file, cause.into()))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.file().is_empty() {
            write!(f, "{}: ", Text(self.file()))?;
        }
        self.kind().fmt(f)?;
        self.needed_by().map_or(Ok(()), |path| write!(f, " (needed by {})", Text(path)))
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Error({self})")
    }
}

impl core::error::Error for Error {}

impl fmt::Display for ErrorKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let describe = |kind: &FileKind| {
            Text(match kind {
                FileKind::Object => b"an object file",
                FileKind::Executable => b"a program",
                FileKind::Shared => b"a shared library",
                FileKind::Core => b"a core dump",
                _ => b"an ELF file of unknown type",
            })
        };
        match self {
            Self::NotFound(attempts) => {
                f.write_str("not found")?;
                for (index, attempt) in attempts.iter().enumerate() {
                    f.write_str(if index == 0 { "; tried " } else { ", " })?;
                    attempt.fmt(f)?;
                }
                Ok(())
            }
            Self::Unreadable(error) => error.fmt(f),
            Self::BadFile(error) => error.fmt(f),
            Self::WrongArchitecture(machine, class) => {
                let bits = 8 * class.word_size();
                write!(
                    f,
                    "wrong architecture: built for {machine} ({bits}-bit), not {}",
                    Machine::NATIVE
                )
            }
            Self::NotALibrary(FileKind::Shared) => f.write_str("a program, not a shared library"),
            Self::NotALibrary(kind) => write!(f, "{}, not a shared library", describe(kind)),
            Self::NotAProgram(kind) => write!(f, "{}, not a program", describe(kind)),
            Self::ForbidsOpening => f.write_str("linked with -z nodlopen, so it cannot be opened"),
            Self::OverLimit(limit) => write!(f, "over the limit of {limit}"),
            Self::Unmappable(error) => write!(f, "cannot map its segments: {error}"),
            Self::BadAddress(purpose, address) => {
                let (what, segments) = match purpose {
                    AddressUse::Relocation => ("relocation", "writable"),
                    AddressUse::Initialiser => ("initialiser or finaliser", "executable"),
                    AddressUse::Resolver => ("IFUNC resolver", "executable"),
                    AddressUse::Entry => ("entry point", "executable"),
                    AddressUse::Relro => ("RELRO region", "writable"),
                };
                let (what, segments) = (Text(what.as_bytes()), Text(segments.as_bytes()));
                write!(f, "{what} at {address} lies outside the {segments} segments")
            }
            Self::BadRelocation(RelocationKind::Other(number), address) => {
                write!(f, "unsupported relocation type {} at {address}", u64::from(*number))
            }
            Self::BadRelocation(_, address) => {
                write!(
                    f,
                    "the relocation at {address} is of a kind that cannot refer to its symbol"
                )
            }
            Self::UndefinedSymbol(symbol) => write!(f, "undefined symbol {symbol}"),
            Self::Denied(symbol) => write!(f, "the resolver denied the import of {symbol}"),
            Self::MissingVersion { version, library } => {
                write!(f, "version {version} not found in {library}")
            }
            Self::Tls(error) => error.fmt(f),
            Self::OutOfMemory => OutOfMemory.fmt(f),
            Self::NotLoaded => f.write_str("not loaded"),
            Self::StillLinking => f.write_str("cannot be opened while it is being linked"),
            Self::Host(message) => write!(f, "the system's loader refused: {message}"),
            Self::Refused(why) | Self::InvalidArgument(why) => f.write_str(why),
        }
    }
}

impl fmt::Display for Attempt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.failure {
            ErrorKind::Unreadable(OsError::NotFound) => {
                write!(f, "{} [{}]", self.path, self.reason)
            }
            failure => write!(f, "{} [{}; {failure}]", self.path, self.reason),
        }
    }
}

impl fmt::Display for SymbolName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.name.fmt(f)?;
        self.version.as_ref().map_or(Ok(()), |version| write!(f, ", version {version}"))
    }
}
