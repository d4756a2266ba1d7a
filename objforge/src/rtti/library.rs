//! An ELF object's words as the loader would leave them: numbers, or pointers with names.
//!
//! Everything is read at link-time addresses, so a file and its loaded image give the same answers.

use super::name::{is_named, plain};
use super::{Class, Error};
use underpin_elf::{self as elf, Dynamic, Elf, FileKind, RelocationKind, Symbol, SymbolKind};
use underpin_elf::{RelativeAddresses, Relocations, Symbols, Vaddr};

/// The classes of one ELF object.
///
/// It allocates nothing, and so searches the relocations and symbols for each word that it reads.
/// To go through many classes, ask for an index with `indexed`, which needs the `alloc` feature.
#[derive(Clone, Debug)]
pub struct Library<'a> {
    elf: Elf<'a>,
    /// Whether pointers are plain numbers, with no relocation to mark them.
    pub(super) is_fixed: bool,
    relocations: Option<(Relocations<'a>, RelativeAddresses<'a>)>,
    dynamic_symbols: Option<Symbols<'a>>,
    /// `.symtab`, or else the dynamic symbols.
    symbols: Option<Symbols<'a>>,
    #[cfg(feature = "alloc")]
    pub(super) index: Option<super::index::Index<'a>>,
}

/// A relocation, from whichever table.
#[derive(Clone, Copy, Debug)]
pub(super) struct Fixup {
    pub address: Vaddr,
    kind: RelocationKind,
    symbol: u32,
    addend: Option<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Word<'a> {
    Number(i64),
    Pointer(Pointer<'a>),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Pointer<'a> {
    /// `None` if the target is in another object.
    pub address: Option<Vaddr>,
    /// The symbol that a relocation names.
    pub symbol: Option<&'a [u8]>,
}

impl<'a> Library<'a> {
    /// Finds the symbols and relocations of a file or an image.
    pub fn new(elf: Elf<'a>) -> Result<Self, Error> {
        let dynamic = elf.dynamic_in_use()?;
        let tables = |it: &Dynamic<'a>| Ok((it.relocations()?, it.relative_addresses()?));
        let relocations = dynamic.as_ref().map(tables).transpose().map_err(Error::Elf)?;
        let dynamic_symbols = dynamic.as_ref().map(Dynamic::all_symbols).transpose()?;
        Ok(Library {
            elf,
            is_fixed: elf.header().is_ok_and(|header| header.kind == FileKind::Executable),
            relocations,
            dynamic_symbols,
            symbols: elf.sections()?.symbols()?.or(dynamic_symbols),
            #[cfg(feature = "alloc")]
            index: None,
        })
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

    /// The class called `name`: a path such as `std::bad_alloc`, or a mangled type.
    pub fn class(&self, name: &str) -> Option<Result<Class<'_, 'a>, Error>> {
        self.classes_where(|mangled| is_named(mangled, name)).next()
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
                .map(|vtable| Ok(Class::new(self, *vtable))),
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
        self.fixup(at).is_some_and(|fixup| fixup.kind == RelocationKind::Copy)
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
        let stored = self.elf.word(at)?;
        let local = |address| Word::Pointer(Pointer { address: Some(address), symbol: None });
        let Some(fixup) = self.fixup(at) else {
            let is_address = self.is_fixed
                && stored != 0
                && self.elf.segments().containing(Vaddr(stored), 1).is_some();
            return Ok(if is_address {
                local(Vaddr(stored))
            } else {
                Word::Number(self.number(at)?)
            });
        };
        let explicit = fixup.addend.map(i64::cast_unsigned);
        let bias = self.elf.bias().map(|bias| bias as u64);
        let (Some(symbols), 1..) = (self.dynamic_symbols, fixup.symbol) else {
            return Ok(local(Vaddr(explicit.unwrap_or(stored.wrapping_sub(bias.unwrap_or(0))))));
        };
        // In an image, the loader has overwritten an addend that was stored in place.
        let addend = explicit.unwrap_or(if bias.is_some() { 0 } else { stored });
        let symbol = symbols.get(fixup.symbol)?;
        Ok(Word::Pointer(Pointer {
            address: symbol.is_defined().then(|| symbol.address().offset(addend)),
            symbol: Some(symbols.name(&symbol)?.to_bytes()),
        }))
    }

    /// The names of what `pointer` points to. Functions with the same code may share an address.
    pub(super) fn names(
        &self,
        pointer: Pointer<'a>,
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
                    let name = wanted.then(|| symbols.name(&symbol).ok())??;
                    Some((symbol.address(), plain(name.to_bytes())))
                })
            })
        };
        table(self.symbols, true).chain(table(self.dynamic_symbols, false))
    }

    fn fixup(&self, at: Vaddr) -> Option<Fixup> {
        #[cfg(feature = "alloc")]
        if let Some(index) = &self.index {
            return index.fixup(at);
        }
        self.fixups().find(|fixup| fixup.address == at)
    }

    pub(super) fn fixups(&self) -> impl Iterator<Item = Fixup> + use<'a> {
        self.relocations.clone().into_iter().flat_map(|(explicit, packed)| {
            let explicit = explicit.filter(|it| it.kind != RelocationKind::None).map(|it| Fixup {
                address: it.address,
                kind: it.kind,
                symbol: it.symbol,
                addend: it.addend,
            });
            let kind = RelocationKind::Relative;
            explicit.chain(packed.map(move |address| Fixup {
                address,
                kind,
                symbol: 0,
                addend: None,
            }))
        })
    }
}

fn named(symbols: Option<Symbols<'_>>) -> impl Iterator<Item = (&[u8], Symbol)> {
    symbols.into_iter().flat_map(|symbols| {
        let name = move |symbol| symbols.name(&symbol).ok().map(|name| plain(name.to_bytes()));
        symbols.iter().filter_map(move |(_, symbol)| Some((name(symbol)?, symbol)))
    })
}
