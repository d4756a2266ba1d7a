//! Putting names to addresses, and to the pointers that a file leaves for its loader to fill in.

use std::cell::OnceCell;

use underpin_elf::{Elf, Error, Pointee, Pointers, Relocation, Symbol, SymbolKind, Symbols, Vaddr};

/// A symbol that has an address.
#[derive(Clone, Copy)]
pub struct Named<'a> {
    pub name: &'a [u8],
    pub symbol: Symbol,
}

/// A file's named symbols, from the dynamic table and from the full one if it has that.
pub fn symbols_of<'a>(elf: &Elf<'a>) -> Result<Vec<(&'a [u8], Symbol)>, Error> {
    symbols_with(elf, own_table(elf))
}

/// A damaged section table costs only names: nothing that runs depends on it.
fn own_table<'a>(elf: &Elf<'a>) -> Option<Symbols<'a>> {
    elf.sections().and_then(|sections| sections.symbols()).unwrap_or(None)
}

/// The same, given the `full` table, which may be a debug file's.
pub fn symbols_with<'a>(
    elf: &Elf<'a>,
    full: Option<Symbols<'a>>,
) -> Result<Vec<(&'a [u8], Symbol)>, Error> {
    let exported = elf.dynamic()?.map(|dynamic| dynamic.all_symbols()).transpose()?;
    let mut symbols = Vec::new();
    for table in exported.into_iter().chain(full) {
        for (_, symbol) in table.iter() {
            symbols.extend(table.compiled_name(&symbol)?.map(|name| (name, symbol)));
        }
    }
    Ok(symbols)
}

/// A file's symbols and relocations, by address.
pub struct Names<'a> {
    elf: Elf<'a>,
    /// By address, with the plainest name first.
    symbols: Vec<Named<'a>>,
    pointers: Pointers<'a>,
    /// By address. Sorted at first use, since a large library has a great many.
    relocations: OnceCell<Vec<Relocation>>,
}

impl<'a> Names<'a> {
    pub fn new(elf: &Elf<'a>) -> Result<Self, Error> {
        Self::with(elf, own_table(elf))
    }

    /// The names of a file whose `full` symbol table may be a debug file's.
    pub fn with(elf: &Elf<'a>, full: Option<Symbols<'a>>) -> Result<Self, Error> {
        // An import with an address is a program's PLT entry, which stands for it.
        let has_address = |(_, symbol): &(_, Symbol)| {
            symbol.value() != 0 && !matches!(symbol.kind(), SymbolKind::Other | SymbolKind::Tls)
        };
        let symbols = symbols_with(elf, full)?.into_iter().filter(has_address);
        let mut symbols: Vec<_> = symbols.map(|(name, symbol)| Named { name, symbol }).collect();
        symbols.sort_by_key(|named| {
            (named.symbol.value(), named.symbol.size() == 0, named.name.len(), named.name)
        });
        symbols.dedup_by_key(|named| (named.symbol.value(), named.name));
        Ok(Self { elf: *elf, symbols, pointers: elf.pointers()?, relocations: OnceCell::new() })
    }

    pub fn all(&self) -> impl Iterator<Item = &Named<'a>> + Clone {
        self.symbols.iter()
    }

    /// The symbol that starts at `address`.
    pub fn at(&self, address: u64) -> Option<Named<'a>> {
        self.all_at(address).next().copied()
    }

    /// Every symbol that starts at `address`, the one that [`at`](Self::at) gives first.
    pub fn all_at(&self, address: u64) -> impl Iterator<Item = &Named<'a>> {
        let index = self.symbols.partition_point(|named| named.symbol.value() < address);
        self.symbols[index..].iter().take_while(move |named| named.symbol.value() == address)
    }

    /// The symbol that covers `address`.
    pub fn around(&self, address: u64) -> Option<Named<'a>> {
        let after = self.symbols.partition_point(|named| named.symbol.value() <= address);
        let named = self.at(self.symbols[..after].last()?.symbol.value())?;
        (address - named.symbol.value() < named.symbol.size().max(1)).then_some(named)
    }

    /// What a relocation will make of the word at `slot`, if there is one.
    pub fn relocated(&self, slot: Vaddr) -> Result<Option<Pointee<'a>>, Error> {
        let relocations = self.relocations.get_or_init(|| {
            let mut relocations: Vec<_> = self.pointers.relocations().collect();
            relocations.sort_by_key(|relocation| relocation.address);
            relocations
        });
        let found = relocations.binary_search_by_key(&slot, |relocation| relocation.address);
        found.ok().map(|index| self.pointers.follow(&relocations[index])).transpose()
    }

    /// What the word at `slot` points to.
    pub fn pointee(&self, slot: Vaddr) -> Result<Pointee<'a>, Error> {
        let in_place = || Ok(Vaddr(self.elf.word(slot)?).into());
        self.relocated(slot)?.map_or_else(in_place, Ok)
    }

    /// The symbol of a pointee, where the file has one.
    pub fn name_of(&self, pointee: Pointee<'a>) -> Option<&'a [u8]> {
        pointee.symbol.or_else(|| Some(self.at(pointee.address?.0)?.name))
    }
}
