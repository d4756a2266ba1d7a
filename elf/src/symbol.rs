//! Symbol tables (gABI, "Symbol Table"), dynamic or not.

use core::ffi::CStr;

use object::elf;

use crate::error::Result;
use crate::header::{LE, by_class, wide};
use crate::span::Span;
use crate::{Class, Error, Part, Vaddr};

/// What a symbol names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SymbolKind {
    /// It does not say.
    Untyped,
    /// A variable, common ones included.
    Object,
    /// A function.
    Function,
    /// A function that returns the address of the real one (`STT_GNU_IFUNC`).
    Indirect,
    /// A thread-local variable. The symbol's value is its offset in the module's block.
    Tls,
    /// A section, a source file or something unknown.
    Other,
}

/// Who can refer to a symbol, and who wins among its definitions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Binding {
    /// Only its own object.
    Local,
    /// Everyone.
    Global,
    /// Everyone; as a reference, it may stay unresolved.
    Weak,
    /// Everyone, with one definition in the whole process (`STB_GNU_UNIQUE`).
    Unique,
    /// Something unknown.
    Other,
}

/// How far outside its object a symbol shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Visibility {
    /// As its binding says; another object's definition can take its place.
    Default,
    /// Not at all. `STV_INTERNAL` counts as this.
    Hidden,
    /// To everyone, but its own object always uses its own definition.
    Protected,
}

/// One entry of a symbol table. Its name comes from [`Symbols::name`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Symbol {
    value: u64,
    size: u64,
    pub(crate) name: u32,
    section: u16,
    info: u8,
    other: u8,
}

impl Symbol {
    /// `st_value` as it stands: an address, an offset in a TLS block or an absolute number.
    #[inline]
    pub fn value(&self) -> u64 {
        self.value
    }

    /// `st_value` as a link-time address.
    #[inline]
    pub fn address(&self) -> Vaddr {
        Vaddr(self.value)
    }

    /// The size of the variable or function; 0 if unknown.
    #[inline]
    pub fn size(&self) -> u64 {
        self.size
    }

    /// Whether this object defines the symbol, rather than imports it.
    #[inline]
    pub fn is_defined(&self) -> bool {
        self.section != elf::SHN_UNDEF.0
    }

    /// Whether the value stays as it is wherever the object is mapped.
    #[inline]
    pub fn is_absolute(&self) -> bool {
        self.section == elf::SHN_ABS.0
    }

    /// Whether other objects can refer to it.
    #[inline]
    pub fn is_visible(&self) -> bool {
        self.kind() != SymbolKind::Other
            && matches!(self.binding(), Binding::Global | Binding::Weak | Binding::Unique)
            && self.visibility() != Visibility::Hidden
    }

    /// What it names.
    #[inline]
    pub fn kind(&self) -> SymbolKind {
        match elf::SymbolType(self.info & 0xf) {
            elf::STT_NOTYPE => SymbolKind::Untyped,
            elf::STT_OBJECT | elf::STT_COMMON => SymbolKind::Object,
            elf::STT_FUNC => SymbolKind::Function,
            elf::STT_GNU_IFUNC => SymbolKind::Indirect,
            elf::STT_TLS => SymbolKind::Tls,
            _ => SymbolKind::Other,
        }
    }

    /// Who can refer to it.
    #[inline]
    pub fn binding(&self) -> Binding {
        match elf::SymbolBind(self.info >> 4) {
            elf::STB_LOCAL => Binding::Local,
            elf::STB_GLOBAL => Binding::Global,
            elf::STB_WEAK => Binding::Weak,
            elf::STB_GNU_UNIQUE => Binding::Unique,
            _ => Binding::Other,
        }
    }

    /// How far outside its object it shows.
    #[inline]
    pub fn visibility(&self) -> Visibility {
        match elf::SymbolVisibility(self.other & 3) {
            elf::STV_DEFAULT => Visibility::Default,
            elf::STV_PROTECTED => Visibility::Protected,
            _ => Visibility::Hidden,
        }
    }
}

/// A symbol table with its strings.
#[derive(Clone, Copy, Debug)]
pub struct Symbols<'a> {
    pub(crate) class: Class,
    pub(crate) table: Span<'a>,
    pub(crate) strings: Span<'a>,
}

#[inline]
pub(crate) fn entry_size(class: Class) -> usize {
    by_class!(class, Raw = Sym32 | Sym64, size_of::<Raw>())
}

impl<'a> Symbols<'a> {
    /// The symbol at an index.
    #[inline]
    pub fn get(&self, index: u32) -> Result<Symbol> {
        let missing = Error::OutsideTable(Part::Symbols, index.into());
        by_class!(self.class, Raw = Sym32 | Sym64, {
            let raw: Raw = self.table.entry(index as usize).ok_or(missing)?;
            Ok(Symbol {
                value: wide(raw.st_value.get(LE)),
                size: wide(raw.st_size.get(LE)),
                name: raw.st_name.get(LE),
                section: raw.st_shndx.get(LE).0,
                info: raw.st_info.0,
                other: raw.st_other.0,
            })
        })
    }

    /// The name of one of this table's symbols.
    #[inline]
    pub fn name(&self, symbol: &Symbol) -> Result<&'a CStr> {
        let offset = symbol.name.into();
        self.strings.string(offset).ok_or(Error::OutsideTable(Part::Strings, offset))
    }

    /// Every symbol with its index, the null symbol at 0 included.
    pub fn iter(&self) -> impl Iterator<Item = (u32, Symbol)> + use<'a> {
        let symbols = *self;
        (0..u32::MAX).map_while(move |index| Some((index, symbols.get(index).ok()?)))
    }
}
