//! Symbol tables (gABI, "Symbol Table"), dynamic or not.

use core::ffi::CStr;
use core::fmt;

use object::elf;

use crate::error::Result;
use crate::header::by_class;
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
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Symbol {
    /// `st_name`, `st_info`, `st_other` and `st_shndx`, as ELF64 packs them. Whole words stay in
    /// registers, where small fields would be shuffled through memory.
    head: u64,
    value: u64,
    size: u64,
}

impl Symbol {
    #[inline]
    pub(crate) fn name_offset(&self) -> u64 {
        self.head & 0xffff_ffff
    }

    #[inline]
    fn info(&self) -> u8 {
        (self.head >> 32) as u8
    }

    #[inline]
    fn section(&self) -> u16 {
        (self.head >> 48) as u16
    }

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
        self.section() != elf::SHN_UNDEF.0
    }

    /// Whether the value stays as it is wherever the object is mapped.
    #[inline]
    pub fn is_absolute(&self) -> bool {
        self.section() == elf::SHN_ABS.0
    }

    /// Whether other objects can refer to it.
    #[inline]
    pub fn is_visible(&self) -> bool {
        self.kind() != SymbolKind::Other
            && matches!(self.binding(), Binding::Global | Binding::Weak | Binding::Unique)
            && self.visibility() != Visibility::Hidden
    }

    /// Whether it is the commonest kind of export, which stands for just its address plus the bias.
    #[inline]
    pub(crate) fn is_plain(&self) -> bool {
        const KINDS: u64 = 1 << elf::STT_NOTYPE.0 | 1 << elf::STT_OBJECT.0 | 1 << elf::STT_FUNC.0;
        // A bit for each value of `st_info`.
        const PLAIN: u64 = KINDS << (16 * elf::STB_GLOBAL.0) | KINDS << (16 * elf::STB_WEAK.0);
        PLAIN.checked_shr(self.info().into()).is_some_and(|bits| bits & 1 != 0)
            && (1..elf::SHN_LORESERVE).contains(&self.section())
            && self.visibility() != Visibility::Hidden
    }

    /// What it names.
    #[inline]
    pub fn kind(&self) -> SymbolKind {
        match elf::SymbolType(self.info() & 0xf) {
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
        match elf::SymbolBind(self.info() >> 4) {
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
        match elf::SymbolVisibility((self.head >> 40) as u8 & 3) {
            elf::STV_DEFAULT => Visibility::Default,
            elf::STV_PROTECTED => Visibility::Protected,
            _ => Visibility::Hidden,
        }
    }

    /// Whether it is a function of `machine` that passes or keeps values in more registers than the
    /// usual calling convention does: `STO_AARCH64_VARIANT_PCS` or `STO_RISCV_VARIANT_CC`.
    #[inline]
    pub fn has_variant_convention(&self, machine: crate::Machine) -> bool {
        [elf::EM_AARCH64.0, elf::EM_RISCV.0].contains(&machine.0) && self.head >> 40 & 0x80 != 0
    }
}

impl fmt::Debug for Symbol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Symbol")
            .field("address", &self.address())
            .field("size", &self.size)
            .field("kind", &self.kind())
            .field("binding", &self.binding())
            .field("is_defined", &self.is_defined())
            .finish_non_exhaustive()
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
        self.entry(index).ok_or(Error::OutsideTable(Part::Symbols, index.into()))
    }

    #[inline(always)]
    pub(crate) fn entry(&self, index: u32) -> Option<Symbol> {
        let [head, value, size] = match self.class {
            Class::Elf32 => {
                let words = self.table.entry::<[u32; 4]>(index as usize)?.map(u32::from_le);
                let [name, value, size, rest] = words.map(u64::from);
                [rest << 32 | name, value, size]
            }
            Class::Elf64 => self.table.entry::<[u64; 3]>(index as usize)?.map(u64::from_le),
        };
        Some(Symbol { head, value, size })
    }

    /// The name of one of this table's symbols.
    #[inline]
    pub fn name(&self, symbol: &Symbol) -> Result<&'a CStr> {
        let offset = symbol.name_offset();
        self.strings.string(offset).ok_or(Error::OutsideTable(Part::Strings, offset))
    }

    /// The name that the compiler gave a symbol, without the `@VERSION` of a linker. `None` for a
    /// mere label: Arm's `$x` and `$d` mark code and data, and mold's `f$got` is a slot, not `f`.
    pub fn compiled_name(&self, symbol: &Symbol) -> Result<Option<&'a [u8]>> {
        const LABELS: [&str; 8] =
            ["$got", "$plt", "$pltgot", "$gottp", "$tlsgd", "$tlsdesc", "$tlsld", "$thunk"];
        let name = self.name(symbol)?.to_bytes();
        let is_label =
            symbol.size() == 0 && LABELS.iter().any(|label| name.ends_with(label.as_bytes()));
        let name = name.split(|&byte| byte == b'@').next().unwrap_or(name);
        Ok((!is_label && !matches!(name, [] | [b'$', ..])).then_some(name))
    }

    /// Every symbol with its index, the null symbol at 0 included.
    pub fn iter(&self) -> impl Iterator<Item = (u32, Symbol)> + use<'a> {
        let symbols = *self;
        (0..u32::MAX).map_while(move |index| Some((index, symbols.entry(index)?)))
    }
}
