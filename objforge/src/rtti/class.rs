//! A class, found by its group of vtables (Itanium C++ ABI, 2.5.2). Each table in the group is
//!
//! ```text
//! | offsets for virtual bases and calls ... | offset to top | type_info | slots ...
//!                                                                       ^ a vtable pointer
//! ```
//!
//! Nothing records where one table ends and the next begins, but only the `type_info` word points
//! to something other than code, and the offsets are numbers.

use super::bases::Bases;
use super::library::Word;
use super::{Base, Error, Library, Table, name, relative};
use core::{fmt, iter};
use underpin_elf::{Pointee, Symbol, Text, Vaddr};

/// Where a group of vtables is.
#[derive(Clone, Copy, Debug)]
pub(super) struct Vtable<'a> {
    pub name: &'a [u8],
    /// `None` in code built without RTTI, where the word is zero.
    pub type_info: Option<Pointee<'a>>,
    /// The first slot of the first table.
    pub first: Vaddr,
    pub end: Vaddr,
    /// False if the class is known to have no virtual base.
    pub may_have_offsets: bool,
    pub is_inferred: bool,
    pub may_be_construction: bool,
}

/// A C++ class with a vtable, in a [`Library`].
#[derive(Clone, Copy)]
pub struct Class<'l, 'a> {
    library: &'l Library<'a>,
    pub(super) vtable: Vtable<'a>,
}

impl<'l, 'a> Class<'l, 'a> {
    pub(super) fn new(library: &'l Library<'a>, vtable: Vtable<'a>) -> Self {
        Class { library, vtable }
    }

    pub(super) fn from_symbol(
        library: &'l Library<'a>,
        name: &'a [u8],
        symbol: &Symbol,
    ) -> Result<Self, Error> {
        let (start, words) = (symbol.address(), symbol.size() / library.word_size());
        if library.elf().segments().containing(start, symbol.size()).is_none() {
            return Err(Error::Vtable(start));
        }
        if relative::is_vtable(library, start, symbol.size()) {
            return Err(Error::Relative(start));
        }
        let at = |index: u64| library.step(start, index as i64);
        // The first table's offset to the top is zero, and with RTTI the first pointer follows it.
        // Without, that word is zero too, and only virtual bases put anything before the two.
        let (mut first, mut type_info) = (None, None);
        for index in 1..words {
            let follows_zero = library.number(at(index - 1))? == 0;
            match library.word(at(index))? {
                Word::Pointer(pointer) if follows_zero && is_type_info(library, pointer) => {
                    (first, type_info) = (Some(index + 1), Some(pointer));
                    break;
                }
                Word::Pointer(_) => break,
                Word::Number(0) if follows_zero && first != Some(2) => first = Some(index + 1),
                Word::Number(_) => {}
            }
        }
        let first = first.ok_or(Error::Vtable(start))?;
        let vtable = Vtable {
            name,
            type_info,
            first: at(first),
            end: at(words),
            may_have_offsets: first > 2,
            is_inferred: false,
            may_be_construction: false,
        };
        Ok(Class::new(library, vtable))
    }

    /// Its mangled name, such as `St9bad_alloc`. After `_ZTS`, a demangler takes it.
    pub fn name(&self) -> &'a [u8] {
        self.vtable.name
    }

    /// The library that it is in.
    pub fn library(&self) -> &'l Library<'a> {
        self.library
    }

    /// Whether it was built with RTTI. If not, its [`bases`](Self::bases) are unknown.
    pub fn has_type_info(&self) -> bool {
        self.vtable.type_info.is_some()
    }

    /// Whether its vtable has no symbol, so that where it ends was inferred from its contents.
    pub fn is_inferred(&self) -> bool {
        self.vtable.is_inferred
    }

    /// Whether its vtable has no symbol, and cannot be told from a *construction vtable*: one that
    /// a derived class uses while this base of it is being built, and that has the same RTTI.
    pub fn may_be_construction_vtable(&self) -> bool {
        self.vtable.may_be_construction
    }

    /// Whether the function called `symbol` could be in one of its slots by right. If not, that is
    /// the name of another function with the same code, which was given the same address.
    pub fn may_declare(&self, symbol: &[u8]) -> bool {
        let may_be_in = |class| name::may_be_member(symbol, class);
        !self.has_type_info()
            || symbol.starts_with(b"__cxa_")
            || may_be_in(self.name())
            || self.bases().any(|base| base.map_or(true, |it| it.is_imported || may_be_in(it.name)))
    }

    /// Its bases, each followed by its own. A virtual base comes once for each path to it.
    pub fn bases(&self) -> impl Iterator<Item = Result<Base<'a>, Error>> + use<'l, 'a> {
        Bases::new(*self)
    }

    /// Its vtables: one for each vtable pointer in an object, the primary one first.
    pub fn tables(&self) -> impl Iterator<Item = Result<Table<'l, 'a>, Error>> + use<'l, 'a> {
        let (class, mut next) = (*self, Some(self.vtable.first));
        iter::from_fn(move || {
            let read = class.read_table(next.take()?);
            Some(read.map(|(table, following)| {
                next = following;
                table
            }))
        })
    }

    /// The table for the vtable pointer at `offset` in an object. It fails if that table or an
    /// earlier one is malformed.
    pub fn table_at(&self, offset: u64) -> Result<Option<Table<'l, 'a>>, Error> {
        let wanted = |table: &Result<Table, _>| !matches!(table, Ok(it) if it.offset() != offset);
        self.tables().find(wanted).transpose()
    }

    /// The table whose first slot is at `first`, and the first slot of the next.
    fn read_table(&self, first: Vaddr) -> Result<(Table<'l, 'a>, Option<Vaddr>), Error> {
        let (library, vtable) = (self.library, &self.vtable);
        let to_top = library.number(library.step(first, -2))?;
        let offset = to_top.checked_neg().and_then(|offset| u64::try_from(offset).ok());
        let offset = offset.ok_or(Error::Vtable(first))?;

        let remaining = (vtable.end.0.saturating_sub(first.0) / library.word_size()) as i64;
        let mut after_last_pointer = 0;
        for index in 0..remaining {
            let at = library.step(first, index);
            let word = library.word(at)?;
            if index > 0 && self.starts_table(at, word)? {
                // A null slot cannot be told from an offset of zero, and the offset is likelier.
                let slots = if vtable.may_have_offsets { after_last_pointer } else { index - 1 };
                let table =
                    Table::new(library, offset, first, slots as usize, vtable.may_have_offsets);
                return Ok((table, Some(library.step(at, 1))));
            }
            if matches!(word, Word::Pointer(_)) {
                after_last_pointer = index + 1;
            }
        }
        Ok((Table::new(library, offset, first, remaining as usize, vtable.is_inferred), None))
    }

    /// Whether `word`, at `at`, is the `type_info` word of a secondary table.
    fn starts_table(&self, at: Vaddr, word: Word<'a>) -> Result<bool, Error> {
        let library = self.library;
        if let Some(type_info) = self.vtable.type_info {
            return Ok(word == Word::Pointer(type_info));
        }
        let near = |words| library.word(library.step(at, words));
        Ok(word == Word::Number(0)
            && matches!(near(-1)?, Word::Number(..0))
            && (library.step(at, 1) == self.vtable.end
                || matches!(near(1)?, Word::Pointer(_) | Word::Number(0))))
    }
}

fn is_type_info(library: &Library, pointer: Pointee) -> bool {
    match library.names(pointer).next() {
        Some(name) => name.starts_with(b"_ZTI"),
        None => super::bases::TypeInfo::read(library, pointer).is_ok(),
    }
}

impl fmt::Debug for Class<'_, '_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Class({} at {})", Text(self.name()), self.vtable.first)
    }
}
