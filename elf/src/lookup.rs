//! Finding the definition of a name, in the right version, among one object's dynamic symbols.

use core::ffi::CStr;
use core::ops::Range;

use object::elf;

use crate::error::Result;
use crate::hash::HashTable;
use crate::span::Span;
use crate::{Dynamic, Error, Name, Part, Symbol, SymbolVersion, Symbols, Versions, symbol};

/// Which version of a name is wanted. An unversioned definition satisfies all but `Exactly`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Wanted<'a> {
    /// The default version, as `dlsym` wants.
    Default,
    /// What a reference with no version means. It was linked before the library had versions, so
    /// it gets the library's first version of the name, or else the default.
    Oldest,
    /// What a reference with this version means.
    Version(&'a CStr),
    /// This version, as `dlvsym` wants. Only an object with no versions at all can stand in.
    Exactly(&'a CStr),
}

/// A search for a definition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Query<'a> {
    /// The name.
    pub name: Name<'a>,
    /// Which version of it.
    pub wanted: Wanted<'a>,
    /// Whether an import with an address counts as a definition. That address is a PLT entry of a
    /// program, and stands for the function wherever pointers to it are taken (gABI, "Function
    /// Addresses").
    pub plt_entries: bool,
}

impl<'a> Query<'a> {
    /// A search for a true definition.
    #[inline]
    pub fn new(name: Name<'a>, wanted: Wanted<'a>) -> Self {
        Self { name, wanted, plt_entries: false }
    }
}

/// An object's dynamic symbols, with their hash table and versions.
#[derive(Clone, Copy, Debug)]
pub struct DynamicSymbols<'a> {
    /// Runs to the end of its segment: the count is not stated, and costs a scan to work out.
    pub(crate) symbols: Symbols<'a>,
    pub(crate) hash: HashTable<'a>,
    pub(crate) symbol_versions: Option<Span<'a>>,
    versions: Versions<'a>,
}

impl<'a> Dynamic<'a> {
    /// The symbols that the object exports and imports.
    pub fn symbols(&self) -> Result<DynamicSymbols<'a>> {
        let class = self.elf.class();
        self.expect_entry_size(Part::Symbols, elf::DT_SYMENT, symbol::entry_size(class))?;
        let table = self.open_table(Part::Symbols, elf::DT_SYMTAB)?.unwrap_or_default();
        Ok(DynamicSymbols {
            symbols: Symbols { class, table, strings: self.strings },
            hash: HashTable::read(self)?,
            symbol_versions: self.open_table(Part::Versions, elf::DT_VERSYM)?,
            versions: self.versions()?,
        })
    }

    /// Every dynamic symbol, as a table with a known end. Finding that end reads the whole hash
    /// table and the relocations.
    pub fn all_symbols(&self) -> Result<Symbols<'a>> {
        let symbols = self.symbols()?;
        // A GNU hash table with no exports in it need not account for the imports.
        let relocations = self.relocations()?.chain(self.plt_relocations()?);
        let referred = relocations.map(|relocation| relocation.symbol).max().unwrap_or(0);
        let count = u64::from(symbols.hash.symbol_count()?).max(u64::from(referred) + 1);
        let table = symbols.symbols.table.take(count * symbol::entry_size(self.elf.class()) as u64);
        let table = table.ok_or(Error::OutsideTable(Part::Symbols, count - 1))?;
        Ok(Symbols { table, ..symbols.symbols })
    }
}

impl<'a> DynamicSymbols<'a> {
    /// The symbol that a relocation refers to.
    #[inline]
    pub fn get(&self, index: u32) -> Result<Symbol> {
        self.symbols.get(index)
    }

    /// The name of one of these symbols.
    #[inline]
    pub fn name(&self, symbol: &Symbol) -> Result<&'a CStr> {
        self.symbols.name(symbol)
    }

    /// The version that a symbol has, or needs if it is an import.
    #[inline]
    pub fn version(&self, index: u32) -> Result<SymbolVersion> {
        let Some(table) = self.symbol_versions else {
            return Ok(SymbolVersion::NONE);
        };
        let raw = table.entry(index as usize).map(u16::from_le);
        raw.map(SymbolVersion).ok_or(Error::OutsideTable(Part::Versions, index.into()))
    }

    /// The index and entry of the object's exported definition of a name. A damaged table finds
    /// nothing.
    pub fn find(&self, name: &Name<'_>, wanted: Wanted<'_>) -> Option<(u32, Symbol)> {
        self.find_with(&Query::new(*name, wanted), |index| {
            Some(self.versions.get(index).ok()?.name)
        })
    }

    /// [`find`](Self::find), for a loader that has collected the object's versions:
    /// `version_name` gives the name of the one with an index.
    #[doc(hidden)]
    #[inline]
    pub fn find_with<'v>(
        &self,
        query: &Query<'_>,
        version_name: impl Fn(u16) -> Option<&'v CStr>,
    ) -> Option<(u32, Symbol)> {
        let (mut candidate, mut default) = (self.hash.first_candidate(&query.name), None);
        while let Some(found) = candidate {
            match self.fit(found.index, query, &version_name) {
                Some(Fit::Exact(symbol)) => return Some((found.index, symbol)),
                Some(Fit::FailingBetter(symbol)) => {
                    default = default.or(Some((found.index, symbol)))
                }
                None => {}
            }
            candidate = self.hash.next_candidate(&query.name, found);
        }
        default
    }

    #[inline(always)]
    pub(crate) fn fit<'v>(
        &self,
        index: u32,
        query: &Query<'_>,
        version_name: &impl Fn(u16) -> Option<&'v CStr>,
    ) -> Option<Fit> {
        let symbol = self.symbols.entry(index)?;
        let has_address = symbol.is_defined() || (query.plt_entries && symbol.value() != 0);
        if !(has_address
            && symbol.is_visible()
            && self.symbols.strings.string_is(symbol.name_offset(), query.name.as_bytes()))
        {
            return None;
        }
        let version = self.version(index).ok()?;
        let fits = match (query.wanted, version.index()) {
            (Wanted::Exactly(_), None) => self.symbol_versions.is_none(),
            (_, None) | (Wanted::Default, _) => !version.is_hidden(),
            (Wanted::Version(name) | Wanted::Exactly(name), Some(index)) => {
                version_name(index) == Some(name)
            }
            (Wanted::Oldest, Some(FIRST_VERSION)) => true,
            (Wanted::Oldest, Some(_)) => {
                return (!version.is_hidden()).then_some(Fit::FailingBetter(symbol));
            }
        };
        fits.then_some(Fit::Exact(symbol))
    }

    /// The indices of the symbols that a search can find. It reads all the buckets.
    pub fn searchable(&self) -> Result<Range<u32>> {
        let count = self.hash.symbol_count()?;
        self.get(count.saturating_sub(1)).map(|_| self.hash.first_symbol()..count)
    }
}

pub(crate) enum Fit {
    Exact(Symbol),
    FailingBetter(Symbol),
}

/// Indices 0 and 1 mean "local" and "no version".
const FIRST_VERSION: u16 = 2;
