//! An ELF object's words as the loader would leave them: numbers, or pointers with names.
//!
//! Everything is read at link-time addresses, so a file and its loaded image give the same answers.

use super::name::{is_named, plain};
use super::{Class, Error};
use underpin_elf::{self as elf, Elf, FileKind, Pointee, Pointers, Relocation, RelocationKind};
use underpin_elf::{Symbol, SymbolKind, Symbols, Vaddr};

/// The classes of one ELF object.
///
/// It allocates nothing, and so searches the relocations and symbols for each word that it reads.
/// To go through many classes, ask for an index with `indexed`, which needs the `alloc` feature.
#[derive(Clone, Debug)]
pub struct Library<'a> {
    elf: Elf<'a>,
    /// Whether pointers are plain numbers, with no relocation to mark them.
    pub(super) is_fixed: bool,
    pub(super) pointers: Pointers<'a>,
    dynamic_symbols: Option<Symbols<'a>>,
    /// `.symtab`, or else the dynamic symbols.
    symbols: Option<Symbols<'a>>,
    #[cfg(feature = "alloc")]
    pub(super) index: Option<super::index::Index<'a>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Word<'a> {
    Number(i64),
    Pointer(Pointee<'a>),
}

impl<'a> Library<'a> {
    /// Finds the symbols and relocations of a file or an image. It fails if those that a loader
    /// needs are damaged.
    pub fn new(elf: Elf<'a>) -> Result<Self, Error> {
        let dynamic_symbols = elf.dynamic_in_use()?.map(|it| it.all_symbols()).transpose()?;
        // A damaged section table costs only names: nothing that runs depends on it.
        let full = elf.sections().and_then(|sections| sections.symbols()).unwrap_or(None);
        Ok(Library {
            elf,
            is_fixed: elf.header().is_ok_and(|header| header.kind == FileKind::Executable),
            pointers: elf.pointers()?,
            dynamic_symbols,
            symbols: full.or(dynamic_symbols),
            #[cfg(feature = "alloc")]
            index: None,
        })
    }

    /// Takes names from `symbols`: the full table of a separate debug file for this very object.
    /// Call it before `indexed`.
    #[must_use]
    pub fn with_symbols(self, symbols: Symbols<'a>) -> Self {
        Library { symbols: Some(symbols), ..self }
    }

    /// The object.
    pub fn elf(&self) -> &Elf<'a> {
        &self.elf
    }

    /// Every class whose vtable has a symbol. An indexed library also has those that can be found
    /// from their RTTI alone: see [`Class::is_inferred`].
    pub fn classes(&self) -> impl Iterator<Item = Result<Class<'_, 'a>, Error>> {
        self.classes_where(|_| true)
    }

    /// The class called `name`: a path such as `std::bad_alloc`, or a mangled type. It fails if
    /// that class's vtable is malformed.
    pub fn class(&self, name: &str) -> Result<Option<Class<'_, 'a>>, Error> {
        self.classes_where(|mangled| is_named(mangled, name)).next().transpose()
    }

    fn classes_where(
        &self,
        wanted: impl Fn(&[u8]) -> bool + Copy,
    ) -> impl Iterator<Item = Result<Class<'_, 'a>, Error>> {
        let named = self.vtable_symbols().filter(move |(name, _)| wanted(name));
        let named = named.map(|(name, symbol)| Class::from_symbol(self, name, &symbol));
        #[cfg(feature = "alloc")]
        let named = named.chain(
            (self.index.iter().flat_map(|index| &index.unnamed))
                .filter(move |vtable| wanted(vtable.name))
                .map(|vtable| Ok(Class::new(self, *vtable)))
                .chain(self.index.iter().filter_map(|it| Some(Err(Error::Relative(it.relative?))))),
        );
        named
    }

    /// Each vtable's symbol, with its class's name. A program's copy of a library's vtable is left
    /// out: the file has no contents for it.
    pub(super) fn vtable_symbols(&self) -> impl Iterator<Item = (&'a [u8], Symbol)> {
        named(self.symbols).filter_map(|(name, symbol)| {
            let class = name.strip_prefix(b"_ZTV")?;
            (symbol.is_defined() && !self.is_copy(symbol.address())).then_some((class, symbol))
        })
    }

    pub(super) fn is_copy(&self, at: Vaddr) -> bool {
        self.relocation(at).is_some_and(|relocation| relocation.kind == RelocationKind::Copy)
    }

    pub(super) fn word_size(&self) -> u64 {
        self.elf.class().word_size() as u64
    }

    /// The address `words` words from `at`.
    pub(super) fn step(&self, at: Vaddr, words: i64) -> Vaddr {
        at.offset(self.word_size().wrapping_mul(words as u64))
    }

    /// The word at `at`, known to be a signed number.
    pub(super) fn number(&self, at: Vaddr) -> Result<i64, Error> {
        let word = self.elf.word(at)?;
        Ok(match self.elf.class() {
            elf::Class::Elf32 => i64::from(word as i32),
            elf::Class::Elf64 => word as i64,
        })
    }

    pub(super) fn word(&self, at: Vaddr) -> Result<Word<'a>, Error> {
        let stored = Vaddr(self.elf.word(at)?);
        if let Some(relocation) = self.relocation(at) {
            return Ok(Word::Pointer(self.pointers.follow(&relocation)?));
        }
        if self.is_fixed && stored.0 != 0 && self.elf.segments().containing(stored, 1).is_some() {
            return Ok(Word::Pointer(stored.into()));
        }
        self.number(at).map(Word::Number)
    }

    /// The names of what `pointer` points to. Functions with the same code may share an address.
    pub(super) fn names(
        &self,
        pointer: Pointee<'a>,
    ) -> impl Iterator<Item = &'a [u8]> + use<'_, 'a> {
        let unnamed = pointer.address.filter(|_| pointer.symbol.is_none());
        pointer.symbol.into_iter().chain(unnamed.into_iter().flat_map(|at| self.symbols_at(at)))
    }

    fn symbols_at(&self, at: Vaddr) -> impl Iterator<Item = &'a [u8]> + use<'_, 'a> {
        #[cfg(feature = "alloc")]
        let indexed = self.index.as_ref().map(|index| index.symbols_at(at));
        #[cfg(not(feature = "alloc"))]
        let indexed = None::<[&[u8]; 0]>;
        let searched = indexed.is_none().then(|| self.addresses_and_names(Some(at)));
        let searched = searched.into_iter().flatten().map(|(_, name)| name);
        indexed.into_iter().flatten().chain(searched)
    }

    /// The symbols that have an address, or `only` that one. An import's is its PLT entry, which
    /// only the dynamic symbols may record.
    pub(super) fn addresses_and_names(
        &self,
        only: Option<Vaddr>,
    ) -> impl Iterator<Item = (Vaddr, &'a [u8])> + use<'a> {
        let table = move |symbols: Option<Symbols<'a>>, defined: bool| {
            symbols.into_iter().flat_map(move |symbols| {
                symbols.iter().filter_map(move |(_, symbol)| {
                    let wanted = only.is_none_or(|at| at == symbol.address())
                        && symbol.value() != 0
                        && symbol.is_defined() == defined
                        && matches!(symbol.kind(), SymbolKind::Function | SymbolKind::Object);
                    let name = wanted.then(|| symbols.compiled_name(&symbol).ok()?)??;
                    Some((symbol.address(), plain(name)))
                })
            })
        };
        table(self.symbols, true).chain(table(self.dynamic_symbols, false))
    }

    fn relocation(&self, at: Vaddr) -> Option<Relocation> {
        #[cfg(feature = "alloc")]
        if let Some(index) = &self.index {
            return index.relocation(at);
        }
        self.pointers.relocations().find(|relocation| relocation.address == at)
    }
}

fn named(symbols: Option<Symbols<'_>>) -> impl Iterator<Item = (&[u8], Symbol)> {
    symbols.into_iter().flat_map(|symbols| {
        let name = move |symbol| symbols.compiled_name(&symbol).ok()?.map(plain);
        symbols.iter().filter_map(move |(_, symbol)| Some((name(symbol)?, symbol)))
    })
}
