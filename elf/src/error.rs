//! What can be wrong with a file. The caller knows the file's name and adds it.

use core::fmt;

use crate::Text;
use crate::Vaddr;

/// Why bytes could not be read as ELF.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Error {
    /// The bytes are something else.
    NotElf(Format),
    /// The file is big-endian.
    BigEndian,
    /// The file ends before this part does.
    Truncated(Part),
    /// This part is said to be at an address that no readable segment holds whole.
    OutsideSegments(Part, Vaddr),
    /// A table was asked for an index or offset that it does not have.
    OutsideTable(Part, u64),
    /// This part contradicts itself or the ABI, in the way described.
    Malformed(Part, &'static str),
}

/// What a file that is not ELF looks like.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// No bytes at all.
    Empty,
    /// An `ar` archive, such as a static library.
    Archive,
    /// A GNU linker script, as some `lib*.so` files are.
    LinkerScript,
    /// A `#!` script.
    Script,
    /// None of the above.
    Unknown,
}

/// A part of an ELF file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the names are the gABI's own")]
// As a byte it would leave padding in an error, which is then copied piece by piece.
#[repr(usize)]
pub enum Part {
    Header,
    ProgramHeaders,
    Segment,
    SectionHeaders,
    Section,
    Interpreter,
    TlsTemplate,
    Notes,
    DynamicTable,
    Strings,
    Symbols,
    HashTable,
    Versions,
    Relocations,
    FunctionArray,
    /// Bytes that the caller asked for by address.
    Data,
}

impl Format {
    pub(crate) fn of(bytes: &[u8]) -> Self {
        let start = bytes.get(..1024).unwrap_or(bytes);
        let mentions = |word: &[u8]| start.windows(word.len()).any(|window| window == word);
        let commands: [&[u8]; 4] = [b"GNU ld script", b"OUTPUT_FORMAT", b"GROUP", b"INPUT"];
        if bytes.is_empty() {
            Self::Empty
        } else if bytes.starts_with(b"!<arch>\n") || bytes.starts_with(b"!<thin>\n") {
            Self::Archive
        } else if bytes.starts_with(b"#!") {
            Self::Script
        } else if !start.contains(&0) && commands.into_iter().any(mentions) {
            Self::LinkerScript
        } else {
            Self::Unknown
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotElf(format) => f.write_str(match format {
                Format::Empty => "the file is empty",
                Format::Archive => "an archive (static library), not an ELF file",
                Format::LinkerScript => "a linker script, not an ELF file",
                Format::Script => "a script, not an ELF file",
                Format::Unknown => "not an ELF file",
            }),
            Self::BigEndian => f.write_str("built for a big-endian architecture"),
            Self::Truncated(part) => write!(f, "truncated: the file ends before its {part} does"),
            Self::OutsideSegments(part, at) => {
                write!(f, "{part} at {at} lies outside the readable segments")
            }
            Self::OutsideTable(part, index) => write!(f, "{part} has no entry at {index}"),
            Self::Malformed(part, why) => write!(f, "bad {part}: {}", Text(why.as_bytes())),
        }
    }
}

impl fmt::Display for Part {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Header => "ELF header",
            Self::ProgramHeaders => "program header table",
            Self::Segment => "segment",
            Self::SectionHeaders => "section header table",
            Self::Section => "section",
            Self::Interpreter => "interpreter path",
            Self::TlsTemplate => "TLS template",
            Self::Notes => "note",
            Self::DynamicTable => "dynamic table",
            Self::Strings => "string table",
            Self::Symbols => "symbol table",
            Self::HashTable => "hash table",
            Self::Versions => "version table",
            Self::Relocations => "relocation table",
            Self::FunctionArray => "initialiser or finaliser array",
            Self::Data => "data",
        })
    }
}

impl core::error::Error for Error {}

pub(crate) type Result<T> = core::result::Result<T, Error>;
