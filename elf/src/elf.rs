//! An ELF object, in a file or in memory, and checked reads from it by link-time address.

use core::ffi::CStr;

use crate::error::Result;
use crate::image::Image;
use crate::span::Span;
use crate::{Class, Error, Header, Machine, Part, SegmentKind, Segments, TlsTemplate, Vaddr};

/// An ELF object: a file's bytes ([`Elf::parse`]) or a mapped image ([`Elf::from_image`]).
#[derive(Clone, Copy, Debug)]
pub struct Elf<'a> {
    pub(crate) source: Source<'a>,
    pub(crate) machine: Machine,
    pub(crate) segments: Segments<'a>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Source<'a> {
    File(Span<'a>),
    Image(Image<'a>),
}

impl<'a> Elf<'a> {
    /// Reads a whole file's header and checks its segments. The other tables are checked when they
    /// are asked for.
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        let header = Header::parse(bytes)?;
        let file = Span::new(bytes);
        let at = header.program_headers()?;
        let table = file.range(at.start, at.end - at.start);
        let table = table.ok_or(Error::Truncated(Part::ProgramHeaders))?;
        let segments = Segments::new(header.class, table.bytes());
        segments.check(bytes.len() as u64)?;
        Ok(Self { source: Source::File(file), machine: header.machine, segments })
    }

    /// The size of addresses.
    #[inline]
    pub fn class(&self) -> Class {
        self.segments.class()
    }

    /// The architecture.
    #[inline]
    pub fn machine(&self) -> Machine {
        self.machine
    }

    /// The program headers.
    #[inline]
    pub fn segments(&self) -> Segments<'a> {
        self.segments
    }

    /// For an image, how far above its link-time addresses it was mapped. `None` for a file.
    #[inline]
    pub fn bias(&self) -> Option<usize> {
        match self.source {
            Source::File(_) => None,
            Source::Image(image) => Some(image.bias()),
        }
    }

    /// The ELF header. An image has it only if a segment maps the start of the file.
    pub fn header(&self) -> Result<Header> {
        let start = match self.source {
            Source::File(file) => file,
            Source::Image(_) => {
                let first = self.segments.loads().find(|segment| segment.offset == 0);
                let first = first.ok_or(Error::Malformed(Part::Header, "it is not mapped"))?;
                self.span_from(Part::Header, first.vaddr)?
            }
        };
        Header::parse(start.take(Header::MAX_SIZE as u64).unwrap_or(start).bytes())
    }

    /// The `len` bytes at an address. They must lie in one readable segment and, for a file, in
    /// the part of it that the file supplies.
    pub fn bytes(&self, address: Vaddr, len: u64) -> Result<&'a [u8]> {
        self.span(Part::Data, address, len).map(Span::bytes)
    }

    /// The bytes from an address to the end of its segment, for tables with no stated length.
    pub fn bytes_from(&self, address: Vaddr) -> Result<&'a [u8]> {
        self.span_from(Part::Data, address).map(Span::bytes)
    }

    /// The address-sized word at an address. In a file, no relocation has been applied to it.
    pub fn word(&self, address: Vaddr) -> Result<u64> {
        let word = self.span_from(Part::Data, address)?.word(self.class(), 0);
        word.ok_or(Error::OutsideSegments(Part::Data, address))
    }

    /// The string at an address.
    pub fn string(&self, address: Vaddr) -> Result<&'a CStr> {
        let rest = self.span_from(Part::Data, address)?;
        let nul = (0..rest.len()).find(|&index| rest.entry(index) == Some(0_u8));
        nul.and_then(|nul| rest.take(nul as u64 + 1)?.string(0))
            .ok_or(Error::OutsideSegments(Part::Data, address))
    }

    /// The path of the program interpreter, which only dynamically linked programs name.
    pub fn interpreter(&self) -> Result<Option<&'a CStr>> {
        let Some(segment) = self.segments.find(SegmentKind::INTERPRETER) else {
            return Ok(None);
        };
        let path = self.span(Part::Interpreter, segment.vaddr, segment.file_size)?.string(0);
        path.map(Some).ok_or(Error::Malformed(Part::Interpreter, "it has no terminator"))
    }

    /// Whether its code may run on the stack. On x86, an object that does not say is taken to need that.
    pub fn needs_executable_stack(&self) -> bool {
        let by_default = [Machine::X86_64, Machine::I386].contains(&self.machine());
        self.segments.find(SegmentKind::STACK).map_or(by_default, |stack| stack.permissions.execute)
    }

    /// Whether it is aarch64 code that marks each target of an indirect branch, as BTI needs.
    pub fn marks_branch_targets(&self) -> bool {
        const FEATURES: u32 = 0xc000_0000;
        const BTI: u32 = 1;
        self.machine() == Machine::AARCH64
            && self.gnu_property(FEATURES).is_some_and(|features| features & BTI != 0)
    }

    /// The TLS template: see [`Segments::tls_template`].
    pub fn tls_template(&self) -> Result<Option<TlsTemplate>> {
        self.segments.tls_template()
    }

    /// The address and bytes of `.eh_frame_hdr`.
    pub fn eh_frame_hdr(&self) -> Result<Option<(Vaddr, &'a [u8])>> {
        // `objcopy --remove-section` leaves the program header behind, empty.
        let index = self.segments.find(SegmentKind::EH_FRAME_HDR).filter(|s| s.mem_size != 0);
        index.map(|index| Ok((index.vaddr, self.bytes(index.vaddr, index.mem_size)?))).transpose()
    }

    pub(crate) fn span(&self, part: Part, address: Vaddr, len: u64) -> Result<Span<'a>> {
        if len == 0 {
            return Ok(Span::default());
        }
        self.span_from(part, address)?.take(len).ok_or(Error::OutsideSegments(part, address))
    }

    pub(crate) fn span_from(&self, part: Part, address: Vaddr) -> Result<Span<'a>> {
        let rest = || {
            let segment = self.segments.containing(address, 1)?;
            let whole = match self.source {
                _ if !segment.permissions.read => return None,
                Source::File(file) => file.range(segment.offset, segment.file_size)?,
                Source::Image(image) if part == Part::Data => image.span(&segment)?,
                // No table is in the zeroed part, where a small file could claim an endless one.
                Source::Image(image) => {
                    image.span(&segment)?.take(segment.file_size.min(segment.mem_size))?
                }
            };
            whole.skip(address.0 - segment.vaddr.0)
        };
        rest().ok_or(Error::OutsideSegments(part, address))
    }
}
