//! Putting names to addresses, and to the pointers that a file leaves for its loader to fill in.

use std::cell::OnceCell;

use underpin_elf::{
    DynamicSymbols, Elf, Error, Relocation, RelocationKind, Symbol, SymbolKind, Vaddr,
};

/// A symbol that has an address.
#[derive(Clone, Copy)]
pub struct Named<'a> {
    pub name: &'a [u8],
    pub symbol: Symbol,
}

/// What a word will point to once the file is loaded.
#[derive(Clone, Copy)]
pub enum Pointee<'a> {
    Symbol(Named<'a>),
    Address(u64),
}

/// A file's named symbols, from the dynamic table and from the full one if it has that.
pub fn symbols_of<'a>(elf: &Elf<'a>) -> Result<Vec<(&'a [u8], Symbol)>, Error> {
    let exported = elf.dynamic()?.map(|dynamic| dynamic.all_symbols()).transpose()?;
    // A damaged section table costs only names: nothing that runs depends on it.
    let full = elf.sections().and_then(|sections| sections.symbols()).unwrap_or(None);
    let mut symbols = Vec::new();
    for table in exported.into_iter().chain(full) {
        for (_, symbol) in table.iter() {
            let name = table.name(&symbol)?.to_bytes();
            // The full table appends versions; Arm's `$x` and `$d` only mark code and data.
            let name = name.split(|&byte| byte == b'@').next().unwrap_or(name);
            symbols.extend((!matches!(name, [] | [b'$', ..])).then_some((name, symbol)));
        }
    }
    Ok(symbols)
}

/// A file's symbols and relocations, by address.
pub struct Names<'a> {
    elf: Elf<'a>,
    /// By address, with the plainest name first.
    symbols: Vec<Named<'a>>,
    dynamic_symbols: Option<DynamicSymbols<'a>>,
    /// By address. Sorted at first use, since a large library has a great many.
    relocations: OnceCell<Result<Vec<Relocation>, Error>>,
}

impl<'a> Names<'a> {
    pub fn new(elf: &Elf<'a>) -> Result<Self, Error> {
        // An import with an address is a program's PLT entry, which stands for it.
        let has_address = |(_, symbol): &(_, Symbol)| {
            symbol.value() != 0 && !matches!(symbol.kind(), SymbolKind::Other | SymbolKind::Tls)
        };
        let symbols = symbols_of(elf)?.into_iter().filter(has_address);
        let mut symbols: Vec<_> = symbols.map(|(name, symbol)| Named { name, symbol }).collect();
        symbols.sort_by_key(|named| {
            (named.symbol.value(), named.symbol.size() == 0, named.name.len(), named.name)
        });
        symbols.dedup_by_key(|named| (named.symbol.value(), named.name));
        let dynamic_symbols = elf.dynamic()?.map(|dynamic| dynamic.symbols()).transpose()?;
        Ok(Self { elf: *elf, symbols, dynamic_symbols, relocations: OnceCell::new() })
    }

    pub fn all(&self) -> impl Iterator<Item = &Named<'a>> + Clone {
        self.symbols.iter()
    }

    /// The symbol that starts at `address`.
    pub fn at(&self, address: u64) -> Option<Named<'a>> {
        let index = self.symbols.partition_point(|named| named.symbol.value() < address);
        self.symbols.get(index).filter(|named| named.symbol.value() == address).copied()
    }

    /// The symbol that covers `address`.
    pub fn around(&self, address: u64) -> Option<Named<'a>> {
        let after = self.symbols.partition_point(|named| named.symbol.value() <= address);
        let named = self.at(self.symbols[..after].last()?.symbol.value())?;
        (address - named.symbol.value() < named.symbol.size().max(1)).then_some(named)
    }

    /// What a relocation will make of the word at `slot`, if there is one.
    pub fn relocated(&self, slot: u64) -> Result<Option<Pointee<'a>>, Error> {
        let relocations = self.relocations.get_or_init(|| self.sorted_relocations());
        let relocations = relocations.as_ref().map_err(|error| *error)?;
        let found = relocations.binary_search_by_key(&Vaddr(slot), |found| found.address);
        let (Ok(index), Some(symbols)) = (found, &self.dynamic_symbols) else { return Ok(None) };
        Ok(Some(match relocations[index] {
            Relocation { kind: RelocationKind::Relative, addend: Some(addend), .. } => {
                Pointee::Address(addend as u64)
            }
            Relocation { symbol: 0, .. } => Pointee::Address(self.elf.word(Vaddr(slot))?),
            Relocation { symbol, .. } => {
                let symbol = symbols.get(symbol)?;
                Pointee::Symbol(Named { name: symbols.name(&symbol)?.to_bytes(), symbol })
            }
        }))
    }

    /// What the word at `slot` points to.
    pub fn pointee(&self, slot: u64) -> Result<Pointee<'a>, Error> {
        let in_place = || self.elf.word(Vaddr(slot)).map(Pointee::Address);
        self.relocated(slot)?.map_or_else(in_place, Ok)
    }

    /// The symbol of a pointee, where the file has one.
    pub fn name_of(&self, pointee: Pointee<'a>) -> Option<&'a [u8]> {
        match pointee {
            Pointee::Symbol(named) => Some(named.name),
            Pointee::Address(address) => self.at(address).map(|named| named.name),
        }
    }

    fn sorted_relocations(&self) -> Result<Vec<Relocation>, Error> {
        let table = self.elf.dynamic()?.map(|dynamic| dynamic.relocations()).transpose()?;
        let mut relocations: Vec<_> = table.into_iter().flatten().collect();
        relocations.sort_by_key(|relocation| relocation.address);
        Ok(relocations)
    }
}

impl Pointee<'_> {
    /// Its address in this file; 0 for an import.
    pub fn address(self) -> u64 {
        match self {
            Self::Symbol(named) => named.symbol.value(),
            Self::Address(address) => address,
        }
    }
}
