//! The ELF header (gABI, "ELF Header"), and the one place where the two classes part.

use core::ops::Range;

use object::{LittleEndian, elf};

use crate::error::Result;
use crate::span::Span;
use crate::{Error, Format, Machine, Part, Vaddr};

pub(crate) type Le = LittleEndian;
pub(crate) const LE: Le = LittleEndian;

/// Whether addresses in a file have 32 bits or 64.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// 32-bit addresses.
    Elf32,
    /// 64-bit addresses.
    Elf64,
}

impl Class {
    /// The class that this code was compiled for.
    pub const NATIVE: Self = if usize::BITS == 64 { Self::Elf64 } else { Self::Elf32 };

    /// The size of an address, in bytes.
    #[inline]
    pub const fn word_size(self) -> usize {
        match self {
            Self::Elf32 => 4,
            Self::Elf64 => 8,
        }
    }
}

/// Evaluates `$body` with `$raw` naming the 32-bit or the 64-bit form of an `object` struct. The
/// forms have the same field names, so one body serves both.
macro_rules! by_class {
    ($class:expr, $raw:ident = $raw32:ident | $raw64:ident, $body:expr) => {
        match $class {
            $crate::Class::Elf32 => {
                type $raw = object::elf::$raw32<$crate::header::Le>;
                $body
            }
            $crate::Class::Elf64 => {
                type $raw = object::elf::$raw64<$crate::header::Le>;
                $body
            }
        }
    };
}
pub(crate) use by_class;

/// Widens a field whose size depends on the class.
#[inline]
pub(crate) fn wide(field: impl Into<u64>) -> u64 {
    field.into()
}

/// What a file is for: its `e_type`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FileKind {
    /// An object file, which has yet to be linked.
    Object,
    /// A program linked for fixed addresses.
    Executable,
    /// A shared library or a position-independent program.
    Shared,
    /// A core dump.
    Core,
    /// Any other `e_type`.
    Other(u16),
}

/// The start of an ELF file.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Header {
    /// The size of addresses.
    pub class: Class,
    /// The architecture.
    pub machine: Machine,
    /// What the file is for.
    pub kind: FileKind,
    /// `EI_OSABI`: 0 for System V, 3 for GNU, 9 for FreeBSD.
    pub os_abi: u8,
    /// `e_flags`, whose meaning depends on the architecture.
    pub flags: u32,
    /// Where a program starts.
    pub entry: Vaddr,
    program_headers: Table,
    pub(crate) section_headers: Table,
    pub(crate) section_names: u16,
}

/// Where one of the two header tables is in the file.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Table {
    pub(crate) offset: u64,
    pub(crate) count: u16,
    pub(crate) entry_size: u16,
}

impl Header {
    /// The most bytes that a header takes.
    pub const MAX_SIZE: usize = size_of::<elf::FileHeader64<Le>>();

    /// Reads the header from the start of a file. Given the first kilobyte or so, it can also say
    /// what a file that is not ELF is.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let truncated = Error::Truncated(Part::Header);
        let (class, data, version) = match *bytes {
            [0x7f, b'E', b'L', b'F', class, data, version, ..] => (class, data, version),
            [0x7f, b'E', b'L', b'F', ..] => return Err(truncated),
            _ => return Err(Error::NotElf(Format::of(bytes))),
        };
        let class = match elf::FileClass(class) {
            elf::ELFCLASS32 => Class::Elf32,
            elf::ELFCLASS64 => Class::Elf64,
            _ => return Err(Error::Malformed(Part::Header, "neither ELF32 nor ELF64")),
        };
        match elf::DataEncoding(data) {
            elf::ELFDATA2LSB => {}
            elf::ELFDATA2MSB => return Err(Error::BigEndian),
            _ => return Err(Error::Malformed(Part::Header, "unknown byte order")),
        }
        if version != elf::EV_CURRENT.0 {
            return Err(Error::Malformed(Part::Header, "unknown ELF version"));
        }
        let header = Self::decode(class, Span::new(bytes)).ok_or(truncated)?;
        let Table { count, entry_size, .. } = header.program_headers;
        if count != 0 && usize::from(entry_size) != crate::segment::entry_size(class) {
            return Err(Error::Malformed(Part::ProgramHeaders, "wrong entry size"));
        }
        Ok(header)
    }

    fn decode(class: Class, bytes: Span<'_>) -> Option<Self> {
        by_class!(class, Raw = FileHeader32 | FileHeader64, {
            let raw: Raw = bytes.read(0)?;
            Some(Self {
                class,
                machine: Machine(raw.e_machine.get(LE).0),
                kind: match raw.e_type.get(LE) {
                    elf::ET_REL => FileKind::Object,
                    elf::ET_EXEC => FileKind::Executable,
                    elf::ET_DYN => FileKind::Shared,
                    elf::ET_CORE => FileKind::Core,
                    other => FileKind::Other(other.0),
                },
                os_abi: raw.e_ident.os_abi.0,
                flags: raw.e_flags.get(LE).0,
                entry: Vaddr(wide(raw.e_entry.get(LE))),
                program_headers: Table {
                    offset: wide(raw.e_phoff.get(LE)),
                    count: raw.e_phnum.get(LE),
                    entry_size: raw.e_phentsize.get(LE),
                },
                section_headers: Table {
                    offset: wide(raw.e_shoff.get(LE)),
                    count: raw.e_shnum.get(LE),
                    entry_size: raw.e_shentsize.get(LE),
                },
                section_names: raw.e_shstrndx.get(LE).0,
            })
        })
    }

    /// The file offsets of the program header table, to be read and given to
    /// [`Segments::new`](crate::Segments::new).
    pub fn program_headers(&self) -> Result<Range<u64>> {
        let Table { offset, count, entry_size } = self.program_headers;
        let end = offset.checked_add(u64::from(count) * u64::from(entry_size));
        Ok(offset..end.ok_or(Error::Truncated(Part::ProgramHeaders))?)
    }
}
