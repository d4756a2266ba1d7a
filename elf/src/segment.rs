//! Program headers (gABI, "Program Header"): what a loader maps, and where the rest is.

use core::ops::Range;

use object::elf;

use crate::error::Result;
use crate::header::{LE, by_class, wide};
use crate::span::Span;
use crate::{Class, Error, Part, Vaddr};

/// What a segment describes: its `p_type`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SegmentKind(pub u32);

impl SegmentKind {
    /// Bytes to map.
    pub const LOAD: Self = Self(elf::PT_LOAD.0);
    /// The dynamic table.
    pub const DYNAMIC: Self = Self(elf::PT_DYNAMIC.0);
    /// The path of the program interpreter.
    pub const INTERPRETER: Self = Self(elf::PT_INTERP.0);
    /// Notes, the build-id among them.
    pub const NOTE: Self = Self(elf::PT_NOTE.0);
    /// The program header table itself.
    pub const PROGRAM_HEADERS: Self = Self(elf::PT_PHDR.0);
    /// The TLS template.
    pub const TLS: Self = Self(elf::PT_TLS.0);
    /// `.eh_frame_hdr`, the index of the unwind tables.
    pub const EH_FRAME_HDR: Self = Self(elf::PT_GNU_EH_FRAME.0);
    /// The permissions that the stack needs.
    pub const STACK: Self = Self(elf::PT_GNU_STACK.0);
    /// What becomes read-only after relocation.
    pub const RELRO: Self = Self(elf::PT_GNU_RELRO.0);
}

/// What may be done with a segment's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Permissions {
    /// `PF_R`.
    pub read: bool,
    /// `PF_W`.
    pub write: bool,
    /// `PF_X`.
    pub execute: bool,
}

/// One program header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Segment {
    /// What it describes.
    pub kind: SegmentKind,
    /// What may be done with it.
    pub permissions: Permissions,
    /// Where it starts in the file.
    pub offset: u64,
    /// Where it starts in the address space.
    pub vaddr: Vaddr,
    /// How many bytes the file supplies.
    pub file_size: u64,
    /// How many bytes it takes in memory; those past `file_size` are zero.
    pub mem_size: u64,
    /// Its alignment. Both 0 and 1 mean none.
    pub align: u64,
}

impl Segment {
    /// The address after its last byte in memory.
    #[inline]
    pub fn end(&self) -> Vaddr {
        Vaddr(self.vaddr.0.saturating_add(self.mem_size))
    }

    /// Whether the `len` bytes at `address` all lie in its memory.
    #[inline]
    pub fn contains(&self, address: Vaddr, len: u64) -> bool {
        self.vaddr <= address && address.0.checked_add(len).is_some_and(|end| end <= self.end().0)
    }

    fn check_shape(&self, part: Part, class: Class) -> Result<()> {
        let highest = u64::MAX >> (64 - 8 * class.word_size());
        let fault = if self.file_size > self.mem_size {
            "larger in the file than in memory"
        } else if self.align > 1 && !self.align.is_power_of_two() {
            "its alignment is not a power of two"
        } else if self.end().0 >= highest {
            "it runs past the end of the address space"
        } else {
            return Ok(());
        };
        Err(Error::Malformed(part, fault))
    }
}

/// The pattern for a module's block of thread-local storage (`PT_TLS`).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TlsTemplate {
    /// Where the initial bytes (`.tdata`) are. A block must have the same address modulo `align`,
    /// and that remainder need not be zero.
    pub vaddr: Vaddr,
    /// How many initial bytes there are.
    pub file_size: u64,
    /// The size of a block; the bytes past `file_size` (`.tbss`) are zero.
    pub mem_size: u64,
    /// A power of two.
    pub align: u64,
}

/// A program header table.
#[derive(Clone, Copy, Debug)]
pub struct Segments<'a> {
    class: Class,
    table: &'a [u8],
}

#[inline]
pub(crate) fn entry_size(class: Class) -> usize {
    by_class!(class, Raw = ProgramHeader32 | ProgramHeader64, size_of::<Raw>())
}

impl<'a> Segments<'a> {
    /// A view of a table's bytes: see [`Header::program_headers`](crate::Header::program_headers).
    #[inline]
    pub fn new(class: Class, table: &'a [u8]) -> Self {
        Self { class, table }
    }

    /// The class of the file that the table came from.
    #[inline]
    pub fn class(self) -> Class {
        self.class
    }

    /// The table as it is in the file.
    #[inline]
    pub fn as_bytes(self) -> &'a [u8] {
        self.table
    }

    /// How many segments there are.
    #[inline]
    pub fn len(self) -> usize {
        self.table.len() / entry_size(self.class)
    }

    /// Whether there are none, as in an object file.
    pub fn is_empty(self) -> bool {
        self.len() == 0
    }

    #[inline]
    fn get(self, index: usize) -> Option<Segment> {
        by_class!(self.class, Raw = ProgramHeader32 | ProgramHeader64, {
            let raw: Raw = Span::new(self.table).entry(index)?;
            let allows = |flag: elf::ProgramFlags| raw.p_flags.get(LE).0 & flag.0 != 0;
            Some(Segment {
                kind: SegmentKind(raw.p_type.get(LE).0),
                permissions: Permissions {
                    read: allows(elf::PF_R),
                    write: allows(elf::PF_W),
                    execute: allows(elf::PF_X),
                },
                offset: wide(raw.p_offset.get(LE)),
                vaddr: Vaddr(wide(raw.p_vaddr.get(LE))),
                file_size: wide(raw.p_filesz.get(LE)),
                mem_size: wide(raw.p_memsz.get(LE)),
                align: wide(raw.p_align.get(LE)),
            })
        })
    }

    /// Every segment, in the table's order.
    #[inline]
    pub fn iter(self) -> impl Iterator<Item = Segment> + Clone + 'a {
        (0..).map_while(move |index| self.get(index))
    }

    /// The segments to map.
    #[inline]
    pub fn loads(self) -> impl Iterator<Item = Segment> + Clone + 'a {
        self.iter().filter(|segment| segment.kind == SegmentKind::LOAD)
    }

    /// The first segment of a kind.
    pub fn find(self, kind: SegmentKind) -> Option<Segment> {
        self.iter().find(|segment| segment.kind == kind)
    }

    /// The mapped segment that holds all `len` bytes at `address`.
    pub fn containing(self, address: Vaddr, len: u64) -> Option<Segment> {
        self.loads().find(|segment| segment.contains(address, len))
    }

    /// From the lowest mapped address to the end of the highest; `None` with nothing to map.
    pub fn extent(self) -> Option<Range<Vaddr>> {
        let ranges = self.loads().map(|segment| segment.vaddr..segment.end());
        ranges.reduce(|all, one| all.start.min(one.start)..all.end.max(one.end))
    }

    /// Checks what mapping relies on: the segments to map ascend, do not overlap or wrap, and lie
    /// inside a file of `file_size` bytes. Touching a page mapped past its end raises `SIGBUS`.
    pub fn check(self, file_size: u64) -> Result<()> {
        let mut previous_end = Vaddr(0);
        for segment in self.loads() {
            segment.check_shape(Part::Segment, self.class)?;
            let end_in_file = segment.offset.checked_add(segment.file_size);
            if segment.file_size != 0 && end_in_file.is_none_or(|end| end > file_size) {
                return Err(Error::Truncated(Part::Segment));
            }
            if segment.vaddr < previous_end {
                return Err(Error::Malformed(Part::Segment, "it overlaps or is out of order"));
            }
            previous_end = segment.end();
        }
        Ok(())
    }

    /// The TLS template, unless there is none or it is empty. Its initial bytes are known to lie
    /// in a readable segment.
    pub fn tls_template(self) -> Result<Option<TlsTemplate>> {
        let Some(tls) = self.find(SegmentKind::TLS).filter(|tls| tls.mem_size != 0) else {
            return Ok(None);
        };
        tls.check_shape(Part::TlsTemplate, self.class)?;
        let Segment { vaddr, file_size, mem_size, align, .. } = tls;
        let holder = self.containing(vaddr, file_size);
        if file_size != 0 && !holder.is_some_and(|segment| segment.permissions.read) {
            return Err(Error::OutsideSegments(Part::TlsTemplate, vaddr));
        }
        Ok(Some(TlsTemplate { vaddr, file_size, mem_size, align: align.max(1) }))
    }
}
