//! The dynamic table (gABI, "Dynamic Section"): the directory of all that a loader needs.

use core::ffi::CStr;

use object::elf::{self, DynamicTag};

use crate::error::Result;
use crate::span::Span;
use crate::{Class, Elf, Error, Part, SegmentKind, Vaddr};

/// An object's dynamic table.
#[derive(Clone, Copy, Debug)]
pub struct Dynamic<'a> {
    pub(crate) elf: Elf<'a>,
    pub(crate) strings: Span<'a>,
    address: Vaddr,
    /// The entries before `DT_NULL`.
    entries: Span<'a>,
    /// For each tag that has a slot, one more than the index of its entry; 0 if it is absent.
    index: [u16; SLOTS],
    /// What another loader has added to the tags in `REBASED`.
    rebased_by: u64,
}

/// The gABI's tags up to `DT_RELRENT`, then GNU's sixteen from `DT_VERSYM`, then `DT_GNU_HASH`.
const STANDARD_TAGS: usize = 38;
const SLOTS: usize = STANDARD_TAGS + 16 + 1;

#[inline]
fn slot(tag: DynamicTag) -> Option<usize> {
    match tag.0 {
        standard @ 0..38 => Some(standard as usize),
        gnu @ 0x6fff_fff0..=0x6fff_ffff => Some(STANDARD_TAGS + (gnu & 15) as usize),
        _ => (tag == elf::DT_GNU_HASH).then_some(SLOTS - 1),
    }
}

/// The entries that glibc overwrites with run-time addresses in the objects it loads.
const REBASED: [DynamicTag; 10] = [
    elf::DT_HASH,
    elf::DT_GNU_HASH,
    elf::DT_PLTGOT,
    elf::DT_STRTAB,
    elf::DT_SYMTAB,
    elf::DT_REL,
    elf::DT_RELA,
    elf::DT_RELR,
    elf::DT_JMPREL,
    elf::DT_VERSYM,
];

/// What an object asks of its loader, from `DT_FLAGS`, `DT_FLAGS_1` and their older spellings.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct DynamicFlags {
    /// Resolve every symbol at load time.
    pub bind_now: bool,
    /// Look in the object itself before the usual scope.
    pub symbolic: bool,
    /// Relocations write to read-only segments.
    pub text_relocations: bool,
    /// The object uses the initial-exec TLS model.
    pub static_tls: bool,
    /// Never unload the object.
    pub no_delete: bool,
    /// Refuse to `dlopen` the object.
    pub no_open: bool,
    /// Do not search the default directories for its dependencies.
    pub no_default_paths: bool,
    /// Initialise the object before the others.
    pub init_first: bool,
    /// The object is a position-independent program, not a library.
    pub pie: bool,
}

/// An array of function pointers. They are valid once the object is relocated.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct FunctionArray {
    /// Where the array is. It lies whole in a readable segment.
    pub address: Vaddr,
    /// How many pointers it has.
    pub count: usize,
}

impl<'a> Elf<'a> {
    /// The dynamic table, which static programs and object files lack.
    pub fn dynamic(&self) -> Result<Option<Dynamic<'a>>> {
        Dynamic::read(self, false)
    }

    /// The dynamic table of an image that another loader may have mapped. glibc overwrites some
    /// of the table's addresses with run-time ones; this undoes that where it has happened.
    pub fn dynamic_in_use(&self) -> Result<Option<Dynamic<'a>>> {
        Dynamic::read(self, true)
    }
}

impl<'a> Dynamic<'a> {
    fn read(elf: &Elf<'a>, maybe_rebased: bool) -> Result<Option<Self>> {
        let Some(segment) = elf.segments.find(SegmentKind::DYNAMIC) else {
            return Ok(None);
        };
        let mut dynamic = Self {
            elf: *elf,
            strings: Span::default(),
            address: segment.vaddr,
            entries: elf.span(Part::DynamicTable, segment.vaddr, segment.file_size)?,
            index: [0; SLOTS],
            rebased_by: 0,
        };
        dynamic.index_entries()?;
        if let (true, Some(bias), Some(strings)) =
            (maybe_rebased, elf.bias(), dynamic.value(elf::DT_STRTAB))
            && elf.segments.containing(Vaddr(strings.wrapping_sub(bias as u64)), 1).is_some()
        {
            dynamic.rebased_by = bias as u64;
        }
        dynamic.strings = dynamic.table(Part::Strings, elf::DT_STRTAB, elf::DT_STRSZ)?;
        Ok(Some(dynamic))
    }

    fn index_entries(&mut self) -> Result<()> {
        let unterminated = Error::Malformed(Part::DynamicTable, "it has no terminator");
        for position in 0..u16::MAX {
            let (tag, _) = self.entry(position.into()).ok_or(unterminated)?;
            if tag == elf::DT_NULL {
                let len = u64::from(position) * self.entry_size();
                self.entries = self.entries.take(len).ok_or(unterminated)?;
                return Ok(());
            }
            if let Some(slot) = slot(tag) {
                self.index[slot] = position + 1;
            }
        }
        Err(Error::Malformed(Part::DynamicTable, "it has more than 65534 entries"))
    }

    fn entry_size(&self) -> u64 {
        2 * self.elf.class().word_size() as u64
    }

    #[inline]
    fn entry(&self, position: usize) -> Option<(DynamicTag, u64)> {
        let [tag, value] = match self.elf.class() {
            Class::Elf32 => {
                self.entries.entry::<[u32; 2]>(position)?.map(u32::from_le).map(u64::from)
            }
            Class::Elf64 => self.entries.entry::<[u64; 2]>(position)?.map(u64::from_le),
        };
        Some((DynamicTag(tag as i64), value))
    }

    #[inline]
    fn position(&self, tag: DynamicTag) -> Option<usize> {
        usize::from(self.index[slot(tag)?]).checked_sub(1)
    }

    pub(crate) fn value(&self, tag: DynamicTag) -> Option<u64> {
        Some(self.entry(self.position(tag)?)?.1)
    }

    pub(crate) fn pointer(&self, tag: DynamicTag) -> Option<Vaddr> {
        let added = if REBASED.contains(&tag) { self.rebased_by } else { 0 };
        Some(Vaddr(self.value(tag)?.wrapping_sub(added)))
    }

    /// A table whose address and size are two entries. It is empty if both are absent.
    pub(crate) fn table(&self, part: Part, at: DynamicTag, size: DynamicTag) -> Result<Span<'a>> {
        match (self.pointer(at), self.value(size)) {
            (Some(address), Some(size)) => self.elf.span(part, address, size),
            (None, None | Some(0)) => Ok(Span::default()),
            _ => Err(Error::Malformed(part, "it has only one of an address and a size")),
        }
    }

    /// A table with no stated size, up to the end of its segment.
    pub(crate) fn open_table(&self, part: Part, at: DynamicTag) -> Result<Option<Span<'a>>> {
        self.pointer(at).map(|address| self.elf.span_from(part, address)).transpose()
    }

    /// Checks the entry size that the table declares, if it declares one.
    pub(crate) fn expect_entry_size(&self, part: Part, tag: DynamicTag, size: usize) -> Result<()> {
        match self.value(tag) {
            Some(found) if found != size as u64 => Err(Error::Malformed(part, "wrong entry size")),
            _ => Ok(()),
        }
    }

    fn string(&self, offset: u64) -> Result<&'a CStr> {
        self.strings.string(offset).ok_or(Error::OutsideTable(Part::Strings, offset))
    }

    fn string_of(&self, tag: DynamicTag) -> Result<Option<&'a CStr>> {
        self.value(tag).map(|offset| self.string(offset)).transpose()
    }

    /// The object that the table belongs to.
    pub fn elf(&self) -> &Elf<'a> {
        &self.elf
    }

    /// Where the table is.
    pub fn address(&self) -> Vaddr {
        self.address
    }

    /// Every entry before the terminator as its tag and value, uninterpreted.
    pub fn entries(&self) -> impl Iterator<Item = (i64, u64)> {
        (0..).map_while(|position| self.entry(position)).map(|(tag, value)| (tag.0, value))
    }

    /// The libraries that the object depends on, in order.
    pub fn needed(&self) -> impl Iterator<Item = Result<&'a CStr>> {
        self.entries().filter(|entry| entry.0 == elf::DT_NEEDED.0).map(|entry| self.string(entry.1))
    }

    /// The name by which others ask for this library.
    pub fn soname(&self) -> Result<Option<&'a CStr>> {
        self.string_of(elf::DT_SONAME)
    }

    /// `DT_RPATH`. It is `None` beside a `DT_RUNPATH`, which the gABI says supersedes it.
    pub fn rpath(&self) -> Result<Option<&'a CStr>> {
        match self.value(elf::DT_RUNPATH) {
            Some(_) => Ok(None),
            None => self.string_of(elf::DT_RPATH),
        }
    }

    /// `DT_RUNPATH`.
    pub fn runpath(&self) -> Result<Option<&'a CStr>> {
        self.string_of(elf::DT_RUNPATH)
    }

    /// What the object asks of its loader.
    pub fn flags(&self) -> DynamicFlags {
        let flags = self.value(elf::DT_FLAGS).unwrap_or(0);
        let flags_1 = self.value(elf::DT_FLAGS_1).unwrap_or(0);
        let flag = |flag: elf::DynamicFlags| flags & flag.0 != 0;
        let flag_1 = |flag: elf::DynamicFlags1| flags_1 & flag.0 != 0;
        let has = |tag| self.position(tag).is_some();
        DynamicFlags {
            bind_now: flag(elf::DF_BIND_NOW) || flag_1(elf::DF_1_NOW) || has(elf::DT_BIND_NOW),
            symbolic: flag(elf::DF_SYMBOLIC) || has(elf::DT_SYMBOLIC),
            text_relocations: flag(elf::DF_TEXTREL) || has(elf::DT_TEXTREL),
            static_tls: flag(elf::DF_STATIC_TLS),
            no_delete: flag_1(elf::DF_1_NODELETE),
            no_open: flag_1(elf::DF_1_NOOPEN),
            no_default_paths: flag_1(elf::DF_1_NODEFLIB),
            init_first: flag_1(elf::DF_1_INITFIRST),
            pie: flag_1(elf::DF_1_PIE),
        }
    }

    /// `DT_INIT`, the function to call before those of [`Self::init_array`].
    pub fn init(&self) -> Option<Vaddr> {
        self.pointer(elf::DT_INIT)
    }

    /// `DT_FINI`, the function to call after those of [`Self::fini_array`].
    pub fn fini(&self) -> Option<Vaddr> {
        self.pointer(elf::DT_FINI)
    }

    /// The functions that a program runs before any library's initialisers.
    pub fn preinit_array(&self) -> Result<FunctionArray> {
        self.functions(elf::DT_PREINIT_ARRAY, elf::DT_PREINIT_ARRAYSZ)
    }

    /// The initialisers, to be called first to last.
    pub fn init_array(&self) -> Result<FunctionArray> {
        self.functions(elf::DT_INIT_ARRAY, elf::DT_INIT_ARRAYSZ)
    }

    /// The finalisers, to be called last to first.
    pub fn fini_array(&self) -> Result<FunctionArray> {
        self.functions(elf::DT_FINI_ARRAY, elf::DT_FINI_ARRAYSZ)
    }

    fn functions(&self, at: DynamicTag, size: DynamicTag) -> Result<FunctionArray> {
        let count = self.table(Part::FunctionArray, at, size)?.len() / self.elf.class().word_size();
        Ok(FunctionArray { address: self.pointer(at).unwrap_or_default(), count })
    }

    /// The words that glibc adds the bias to, in the dynamic table of each object that it loads.
    /// Read a table that has been treated so with [`Elf::dynamic_in_use`].
    #[doc(hidden)]
    pub fn rebased_slots(&self) -> impl Iterator<Item = Vaddr> {
        REBASED.iter().filter_map(|&tag| self.slot_of(tag))
    }

    fn slot_of(&self, tag: DynamicTag) -> Option<Vaddr> {
        let entry = self.position(tag)? as u64 * self.entry_size();
        Some(self.address.offset(entry + self.entry_size() / 2))
    }

    /// Whether the object has a `DT_FILTER`: its symbols are stubs for another library's.
    pub fn is_filter(&self) -> bool {
        self.entries().any(|entry| entry.0 == elf::DT_FILTER.0)
    }

    /// The libraries whose definitions replace the object's own, in order. Each comes with whether
    /// it is required (`DT_FILTER`) or used only if it exists (`DT_AUXILIARY`).
    pub fn filtees(&self) -> impl Iterator<Item = (Result<&'a CStr>, bool)> {
        let is_filtee =
            |entry: &(i64, u64)| [elf::DT_FILTER.0, elf::DT_AUXILIARY.0].contains(&entry.0);
        self.entries()
            .filter(is_filtee)
            .map(|(tag, name)| (self.string(name), tag == elf::DT_FILTER.0))
    }

    /// `DT_PLTGOT`, the table through which the PLT jumps.
    pub fn plt_got(&self) -> Option<Vaddr> {
        self.pointer(elf::DT_PLTGOT)
    }

    /// The word in which a debugger expects the address of `r_debug`: the value of `DT_DEBUG`.
    pub fn debug_slot(&self) -> Option<Vaddr> {
        self.slot_of(elf::DT_DEBUG)
    }
}
