//! Sorted copies of the relocations and symbols, which turn each search into a bisection.

use super::class::Vtable;
use super::{Library, relative, unnamed};
use alloc::vec::Vec;
use underpin_elf::{Relocation, Vaddr};

#[derive(Clone, Debug)]
pub(super) struct Index<'a> {
    relocations: Vec<Relocation>,
    symbols: Vec<(Vaddr, &'a [u8])>,
    /// The vtables that have no symbol.
    pub unnamed: Vec<Vtable<'a>>,
    /// A sign that there are relative vtables, which the search for those cannot find.
    pub relative: Option<Vaddr>,
}

impl Library<'_> {
    /// Builds an index, after which reading a word takes logarithmic time, and looks for the
    /// vtables whose symbols were stripped.
    #[must_use]
    pub fn indexed(mut self) -> Self {
        let mut relocations: Vec<_> = self.pointers.relocations().collect();
        relocations.sort_by_key(|relocation| relocation.address);
        let mut symbols: Vec<_> = self.addresses_and_names(None).collect();
        symbols.sort_by_key(|&(address, _)| address);
        let relative = relative::type_info(&self);
        self.index = Some(Index { relocations, symbols, unnamed: Vec::new(), relative });

        let unnamed = unnamed::vtables(&self);
        self.index = self.index.map(|index| Index { unnamed, ..index });
        self
    }
}

impl<'a> Index<'a> {
    pub fn relocation(&self, at: Vaddr) -> Option<Relocation> {
        let first = self.relocations.partition_point(|relocation| relocation.address < at);
        self.relocations.get(first).copied().filter(|relocation| relocation.address == at)
    }

    pub fn symbols_at(&self, at: Vaddr) -> impl Iterator<Item = &'a [u8]> + use<'_, 'a> {
        let first = self.symbols.partition_point(|&(address, _)| address < at);
        self.symbols[first..]
            .iter()
            .map_while(move |&(address, name)| (address == at).then_some(name))
    }
}
