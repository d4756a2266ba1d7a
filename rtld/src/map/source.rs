//! Where an object's bytes come from, and the first look at them.

use alloc::vec::Vec;
use core::ffi::CStr;

use underpin_elf::{Class, Header, Machine, Part, Segments};

use crate::error::ErrorKind;
use crate::platform::{File, FileStatus, OsError, Platform};
use crate::support::{Limit, try_filled};

/// An open file, closed when this is dropped.
pub(crate) struct OpenFile {
    platform: &'static dyn Platform,
    pub file: File,
    pub status: Option<FileStatus>,
}

impl OpenFile {
    pub fn open(platform: &'static dyn Platform, path: &CStr) -> Result<Self, ErrorKind> {
        let file = platform.open(path).map_err(unreadable)?;
        Ok(Self { platform, file, status: platform.status(file) })
    }
}

impl Drop for OpenFile {
    fn drop(&mut self) {
        self.platform.close(self.file);
    }
}

fn unreadable(error: OsError) -> ErrorKind {
    match error {
        OsError::OutOfMemory => ErrorKind::OutOfMemory,
        _ => ErrorKind::Unreadable(error),
    }
}

pub(crate) enum Source<'a> {
    File(OpenFile),
    Bytes(&'a [u8]),
}

impl Source<'_> {
    /// Fills as much of `buffer` as the source has from `offset` on, and returns how much that is.
    pub fn read(&self, offset: u64, buffer: &mut [u8]) -> Result<usize, ErrorKind> {
        let left = self.size().map_or(u64::MAX, |size| size.saturating_sub(offset));
        let wanted = buffer.len().min(usize::try_from(left).unwrap_or(usize::MAX));
        let mut filled = 0;
        while filled < wanted {
            let (at, rest) = (offset.saturating_add(filled as u64), &mut buffer[filled..wanted]);
            filled += match self {
                Self::File(open) => {
                    match open.platform.read(open.file, at, rest).map_err(unreadable)? {
                        0 => break,
                        count => count.min(rest.len()),
                    }
                }
                Self::Bytes(bytes) => {
                    rest.copy_from_slice(&bytes[at as usize..][..rest.len()]);
                    rest.len()
                }
            };
        }
        Ok(filled)
    }

    /// Fills `buffer`, which is for this `part` of the file.
    pub fn read_all(&self, offset: u64, buffer: &mut [u8], part: Part) -> Result<(), ErrorKind> {
        if self.read(offset, buffer)? < buffer.len() {
            return Err(underpin_elf::Error::Truncated(part).into());
        }
        Ok(())
    }

    pub fn size(&self) -> Option<u64> {
        match self {
            Self::File(open) => open.status.map(|status| status.size),
            Self::Bytes(bytes) => Some(bytes.len() as u64),
        }
    }

    pub fn is_file(&self) -> bool {
        matches!(self, Self::File(_))
    }

    pub fn status(&self) -> Option<FileStatus> {
        match self {
            Self::File(open) => open.status,
            Self::Bytes(_) => None,
        }
    }
}

/// A source that is ELF for this architecture, with its headers read.
pub(crate) struct Candidate<'a> {
    pub source: Source<'a>,
    pub header: Header,
    /// A private copy of the program headers, which no relocation can reach.
    pub table: Vec<u8>,
}

impl<'a> Candidate<'a> {
    pub fn identify(source: Source<'a>) -> Result<Self, ErrorKind> {
        // Enough for the program headers of nearly every file.
        let mut start = [0; 1024];
        let length = source.read(0, &mut start)?;
        let start = &start[..length];
        let header = Header::parse(start)?;
        if (header.machine, header.class) != (Machine::NATIVE, Class::NATIVE) {
            return Err(ErrorKind::WrongArchitecture(header.machine, header.class));
        }
        if !Machine::NATIVE.has_usual_calling_convention(header.flags) {
            return Err(ErrorKind::InvalidArgument("it was built for another calling convention"));
        }
        let at = header.program_headers()?;
        Limit::Segments.check((at.end - at.start) / PROGRAM_HEADER_SIZE)?;
        let mut table = try_filled(0, (at.end - at.start) as usize)?;
        match start.get(at.start as usize..at.end as usize) {
            Some(bytes) => table.copy_from_slice(bytes),
            None => source.read_all(at.start, &mut table, Part::ProgramHeaders)?,
        }
        Ok(Self { source, header, table })
    }

    pub fn segments(&self) -> Segments<'_> {
        Segments::new(Class::NATIVE, &self.table)
    }
}

const PROGRAM_HEADER_SIZE: u64 = if usize::BITS == 64 { 56 } else { 32 };
