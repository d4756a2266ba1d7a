//! The pointers that an object leaves for its loader to fill in, read without loading it.
//!
//! The answers are link-time addresses and names, so a file and its loaded image give the same ones.

use crate::error::Result;
use crate::{
    DynamicSymbols, Elf, RelativeAddresses, Relocation, RelocationKind, Relocations, Vaddr,
};

/// What a word points to once its object is loaded. The default is a null pointer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Pointee<'a> {
    /// `None` if it is in another object.
    pub address: Option<Vaddr>,
    /// The symbol that the word's relocation names.
    pub symbol: Option<&'a [u8]>,
}

impl From<Vaddr> for Pointee<'_> {
    fn from(address: Vaddr) -> Self {
        Self { address: Some(address), symbol: None }
    }
}

/// The relocations of an object's data, and where each makes its word point.
#[derive(Clone, Debug)]
pub struct Pointers<'a> {
    elf: Elf<'a>,
    /// A static program has none of these.
    tables: Option<(Relocations<'a>, RelativeAddresses<'a>)>,
    symbols: Option<DynamicSymbols<'a>>,
}

impl<'a> Elf<'a> {
    /// The pointers in the object's data. It fails if the dynamic table is damaged.
    pub fn pointers(&self) -> Result<Pointers<'a>> {
        let mut pointers = Pointers { elf: *self, tables: None, symbols: None };
        if let Some(dynamic) = self.dynamic_in_use()? {
            pointers.tables = Some((dynamic.relocations()?, dynamic.relative_addresses()?));
            pointers.symbols = Some(dynamic.symbols()?);
        }
        Ok(pointers)
    }
}

impl<'a> Pointers<'a> {
    /// The relocations of every encoding, in no order, without those of the PLT.
    pub fn relocations(&self) -> impl Iterator<Item = Relocation> + use<'a> {
        self.tables.clone().into_iter().flat_map(|(listed, packed)| {
            let kind = RelocationKind::Relative;
            let unpack = move |address| Relocation { address, kind, symbol: 0, addend: None };
            listed.filter(|it| it.kind != RelocationKind::None).chain(packed.map(unpack))
        })
    }

    /// What `relocation` makes its word point to. It fails if the word or the symbol lies outside
    /// the object.
    pub fn follow(&self, relocation: &Relocation) -> Result<Pointee<'a>> {
        let bias = self.elf.bias().map(|bias| bias as u64);
        let symbols = self.symbols.as_ref().filter(|_| relocation.symbol != 0);
        let addend = match (relocation.addend, bias) {
            (Some(addend), _) => addend.cast_unsigned(),
            // In an image, the loader has added the symbol's address, which may be another object's.
            (None, Some(_)) if symbols.is_some() => 0,
            (None, _) => self.elf.word(relocation.address)?.wrapping_sub(bias.unwrap_or(0)),
        };
        let Some(symbols) = symbols else { return Ok(Vaddr(addend).into()) };
        let symbol = symbols.get(relocation.symbol)?;
        Ok(Pointee {
            address: symbol.is_defined().then(|| symbol.address().offset(addend)),
            symbol: Some(symbols.name(&symbol)?.to_bytes()),
        })
    }
}
