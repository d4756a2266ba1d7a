//! Section headers (gABI, "Sections"). Loading never needs them; inspecting gains the full symbol
//! table and the place of `.eh_frame` from them.

use core::ffi::CStr;

use object::elf;

use crate::elf::Source;
use crate::error::Result;
use crate::header::{LE, by_class, wide};
use crate::span::Span;
use crate::{Class, Elf, Error, Header, Part, Symbols, Vaddr, note, symbol};

/// A file's section header table.
#[derive(Clone, Copy, Debug)]
pub struct Sections<'a> {
    class: Class,
    file: Span<'a>,
    table: Span<'a>,
    names: Span<'a>,
}

/// A named part of a file.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Section<'a> {
    /// Its name, such as `.text`.
    pub name: &'a CStr,
    /// Where it is in the address space; 0 if it is not loaded.
    pub address: Vaddr,
    /// Where it is in the file.
    pub offset: u64,
    /// Its contents; empty for a section that takes no room in the file, such as `.bss`.
    pub bytes: &'a [u8],
}

/// The fields of a section header that this module uses.
#[derive(Clone, Copy)]
struct Entry {
    name: u32,
    kind: elf::SectionType,
    address: u64,
    offset: u64,
    size: u64,
    link: u32,
    align: u64,
}

/// Names the separate file that holds an object's debugging information.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct DebugLink<'a> {
    /// That file's name, without a folder.
    pub name: &'a CStr,
    /// The CRC-32 of its contents.
    pub checksum: u32,
}

impl<'a> Elf<'a> {
    /// The sections. There are none in an image, or in a file whose table was stripped.
    pub fn sections(&self) -> Result<Sections<'a>> {
        match self.source {
            Source::File(file) => Sections::parse(file.bytes()),
            Source::Image(_) => Ok(Sections::none(self.class())),
        }
    }
}

impl<'a> Sections<'a> {
    fn none(class: Class) -> Self {
        let none = Span::default();
        Sections { class, file: none, table: none, names: none }
    }

    /// The sections of a whole file, whatever its program headers say. Those of a separate debug
    /// file may describe contents that it does not have.
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        let (header, file) = (Header::parse(bytes)?, Span::new(bytes));
        let class = header.class;
        let mut sections = Sections::none(class);
        let at = header.section_headers;
        if at.offset == 0 {
            return Ok(sections);
        }
        let entry_size =
            by_class!(class, Raw = SectionHeader32 | SectionHeader64, size_of::<Raw>());
        if usize::from(at.entry_size) != entry_size {
            return Err(Error::Malformed(Part::SectionHeaders, "wrong entry size"));
        }
        let truncated = Error::Truncated(Part::SectionHeaders);
        sections.file = file;
        sections.table = file.skip(at.offset).ok_or(truncated)?;
        // Numbers too large for the ELF header's 16 bits are kept in the first entry.
        let first = sections.entry(0).ok_or(truncated)?;
        let count = if at.count == 0 { first.size } else { at.count.into() };
        let size = count.checked_mul(entry_size as u64);
        sections.table = size.and_then(|size| sections.table.take(size)).ok_or(truncated)?;
        sections.names = match elf::SymbolSection(header.section_names) {
            elf::SHN_UNDEF => Span::new(b"\0"),
            elf::SHN_XINDEX => sections.linked(first.link)?,
            index => sections.linked(index.0.into())?,
        };
        Ok(sections)
    }

    fn entry(&self, index: usize) -> Option<Entry> {
        by_class!(self.class, Raw = SectionHeader32 | SectionHeader64, {
            let raw: Raw = self.table.entry(index)?;
            Some(Entry {
                name: raw.sh_name.get(LE),
                kind: raw.sh_type.get(LE),
                address: wide(raw.sh_addr.get(LE)),
                offset: wide(raw.sh_offset.get(LE)),
                size: wide(raw.sh_size.get(LE)),
                link: raw.sh_link.get(LE),
                align: wide(raw.sh_addralign.get(LE)),
            })
        })
    }

    fn entries(&self) -> impl Iterator<Item = Entry> {
        (1..).map_while(|index| self.entry(index))
    }

    fn contents(&self, entry: &Entry) -> Result<Span<'a>> {
        match entry.kind {
            elf::SHT_NOBITS | elf::SHT_NULL => Ok(Span::default()),
            _ => self.file.range(entry.offset, entry.size).ok_or(Error::Truncated(Part::Section)),
        }
    }

    fn linked(&self, index: u32) -> Result<Span<'a>> {
        let entry = self.entry(index as usize);
        self.contents(&entry.ok_or(Error::OutsideTable(Part::SectionHeaders, index.into()))?)
    }

    /// Every section but the null one.
    pub fn iter(&self) -> impl Iterator<Item = Result<Section<'a>>> {
        self.entries().map(|entry| {
            let name = entry.name.into();
            Ok(Section {
                name: self.names.string(name).ok_or(Error::OutsideTable(Part::Strings, name))?,
                address: Vaddr(entry.address),
                offset: entry.offset,
                bytes: self.contents(&entry)?.bytes(),
            })
        })
    }

    /// The first section with a name.
    pub fn find(&self, name: &str) -> Result<Option<Section<'a>>> {
        let named = |section: &Section<'_>| section.name.to_bytes() == name.as_bytes();
        self.iter().find(|section| section.as_ref().map_or(true, named)).transpose()
    }

    /// What `.gnu_debuglink` says, if there is one.
    pub fn debug_link(&self) -> Result<Option<DebugLink<'a>>> {
        let Some(section) = self.find(".gnu_debuglink")? else { return Ok(None) };
        let read = || {
            let name = CStr::from_bytes_until_nul(section.bytes).ok()?;
            let rest = section.bytes.get((name.count_bytes() + 1).next_multiple_of(4)..)?;
            Some(DebugLink { name, checksum: u32::from_le_bytes(*rest.first_chunk()?) })
        };
        read().map(Some).ok_or(Error::Malformed(Part::Section, "the debug link is cut short"))
    }

    /// As [`Elf::build_id`], for a debug file, whose segments cannot be relied on.
    pub fn build_id(&self) -> Result<Option<&'a [u8]>> {
        for entry in self.entries().filter(|entry| entry.kind == elf::SHT_NOTE) {
            let notes = note::notes_in(self.contents(&entry), entry.align);
            if let Some(id) = note::build_id_among(notes)? {
                return Ok(Some(id));
            }
        }
        Ok(None)
    }

    /// The full symbol table (`.symtab`), which `strip` removes.
    pub fn symbols(&self) -> Result<Option<Symbols<'a>>> {
        let Some(entry) = self.entries().find(|entry| entry.kind == elf::SHT_SYMTAB) else {
            return Ok(None);
        };
        let (table, strings) = (self.contents(&entry)?, self.linked(entry.link)?);
        if table.len() % symbol::entry_size(self.class) != 0 {
            return Err(Error::Malformed(Part::Symbols, "it ends inside an entry"));
        }
        Ok(Some(Symbols { class: self.class, table, strings }))
    }
}
