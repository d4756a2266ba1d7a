//! Short cuts through an object's symbols, for Underpin's own loader. They are no part of the API.

use core::ffi::CStr;

use crate::error::Result;
use crate::hash::Filter;
use crate::lookup::{Fit, Query};
use crate::name::PartialHash;
use crate::span::Span;
use crate::{DynamicSymbols, Error, Name, Part, Symbol, Vaddr, symbol};

/// What the first symbol with a name's hash says about that name.
#[derive(Clone, Copy, Debug)]
pub enum Glance {
    /// There is no such symbol, so the object does not define the name.
    Absent,
    /// It is the name's default version, and a plain export at this address.
    Plain(Vaddr),
    /// Only a full search can tell.
    Unsure,
}

#[doc(hidden)]
impl<'a> DynamicSymbols<'a> {
    /// The name of one of these symbols, with its hash.
    #[inline(always)]
    pub fn hashed_name(&self, symbol: &Symbol) -> Result<Name<'a>> {
        let offset = symbol.name_offset();
        let name = self.symbols.strings.skip(offset).and_then(Name::at_start_of);
        name.ok_or(Error::OutsideTable(Part::Strings, offset))
    }

    /// Whether one of these symbols has this name. It need not find the end of another name.
    #[inline]
    pub fn name_is(&self, symbol: &Symbol, name: &[u8]) -> bool {
        self.symbols.strings.string_is(symbol.name_offset(), name)
    }

    /// The first symbol that a search for `name` would look at. It reads only the hash table.
    #[inline]
    pub fn first_candidate(&self, name: &Name<'_>) -> Option<u32> {
        Some(self.hash.first_candidate(name)?.index)
    }

    /// Settles most searches for a name that has passed the [`filter`](Self::filter).
    #[inline(always)]
    pub fn glance(&self, name: &Name<'_>) -> Glance {
        let Some(index) = self.hash.first_in_bucket(name) else { return Glance::Absent };
        match self.plain(index) {
            Some(symbol)
                if self.version(index).is_ok_and(|version| !version.is_hidden())
                    && self.name_is(&symbol, name.as_bytes()) =>
            {
                Glance::Plain(symbol.address())
            }
            _ => Glance::Unsure,
        }
    }

    /// The symbol at `index`, if it is a plain export: one that stands for just its address.
    #[inline(always)]
    pub fn plain(&self, index: u32) -> Option<Symbol> {
        self.symbols.entry(index).filter(Symbol::is_plain)
    }

    /// The symbol at `index`, if [`find_with`](Self::find_with) would stop there. For a loader
    /// that keeps its own index of many objects' symbols.
    #[inline]
    pub fn confirm<'v>(
        &self,
        index: u32,
        query: &Query<'_>,
        version_name: impl Fn(u16) -> Option<&'v CStr>,
    ) -> Option<Symbol> {
        match self.fit(index, query, &version_name)? {
            Fit::Exact(symbol) => Some(symbol),
            Fit::FailingBetter(_) => None,
        }
    }

    /// The hash that a GNU hash table stores for one of the object's own definitions.
    #[inline]
    pub fn stored_hash(&self, index: u32) -> Option<PartialHash> {
        self.hash.stored_hash(index)
    }

    /// False if the object certainly defines no name with this hash.
    #[inline]
    pub fn may_define(&self, hash: PartialHash) -> bool {
        self.hash.may_have(hash)
    }

    /// Rules most names out more cheaply than a search can.
    pub fn filter(&self) -> Filter<'a> {
        self.hash.filter()
    }

    /// The [hash](Name::hash) of each of the [`searchable`](Self::searchable) symbols below `end`,
    /// if the table can tell that without their names.
    #[inline]
    pub fn stored_hashes(&self, end: u32) -> Option<impl Iterator<Item = u32> + use<'a>> {
        self.hash.whole_hashes(end)
    }

    /// The start of [`searchable`](Self::searchable), at no cost.
    pub fn first_searchable(&self) -> u32 {
        self.hash.first_symbol()
    }

    /// About how many symbols a search can find, at no cost.
    pub fn estimated_count(&self) -> usize {
        2 * self.hash.bucket_count()
    }

    /// Where the entry and the version of a symbol would be, to prefetch them and nothing else.
    #[inline]
    pub fn entry_locations(&self, index: u32) -> [*const u8; 2] {
        let entry = u64::from(index) * symbol::entry_size(self.symbols.class) as u64;
        let version = self.symbol_versions.unwrap_or_default();
        [location(self.symbols.table, entry), location(version, u64::from(index) * 2)]
    }

    /// Where the name of a symbol would be, to prefetch it and nothing else.
    #[inline]
    pub fn name_location(&self, symbol: &Symbol) -> *const u8 {
        location(self.symbols.strings, symbol.name_offset())
    }
}

#[inline]
fn location(table: Span<'_>, offset: u64) -> *const u8 {
    table.range(offset, 0).unwrap_or_default().bytes().as_ptr()
}
