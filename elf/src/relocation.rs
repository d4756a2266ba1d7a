//! Dynamic relocations (gABI, "Relocation"), in their three encodings: REL, RELA and RELR.

use object::elf::{self, DynamicTag};

use crate::error::Result;
use crate::span::Span;
use crate::{Class, Dynamic, Error, Machine, Part, Vaddr};

/// What a relocation stores, on any architecture. `B` is the bias, `S` the symbol's address, `A`
/// the addend and `P` the address written to. It stores a whole word unless its name says 32.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RelocationKind {
    /// Nothing.
    None,
    /// `B + A`.
    Relative,
    /// What the function at `B + A` returns.
    IndirectRelative,
    /// `S + A`.
    Absolute,
    /// `S + A`, in 32 bits.
    Absolute32,
    /// `S + A - P`, in 32 bits.
    PcRelative32,
    /// `S`, in the global offset table.
    GlobalData,
    /// `S`, for a call through the PLT.
    JumpSlot,
    /// A copy of another object's variable.
    Copy,
    /// The symbol's size, plus `A`.
    Size,
    /// The same in 32 bits, where a word has 64.
    Size32,
    /// The distance from the place to the symbol, plus `A`, in 64 bits.
    PcRelative64,
    /// The id of the TLS module that defines the symbol.
    TlsModule,
    /// The symbol's offset in its module's TLS block, plus `A`.
    TlsOffset,
    /// The symbol's offset from the thread pointer, plus `A`: the initial-exec model.
    TlsStatic,
    /// The same with the opposite sign, which only i386 has.
    TlsStaticNegated,
    /// Two words: a function that gives the offset from the thread pointer, and its argument.
    TlsDescriptor,
    /// A type number with no neutral kind.
    Other(u32),
}

/// One word to fill in at load time. Nothing has checked `address` or `symbol` yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Relocation {
    /// Where to write.
    pub address: Vaddr,
    /// What to write.
    pub kind: RelocationKind,
    /// The index of a dynamic symbol; 0 for none.
    pub symbol: u32,
    /// `None` in a REL table, where the addend is the value already at `address`.
    pub addend: Option<i64>,
}

/// The entries of a REL or RELA table.
#[derive(Clone, Debug)]
pub struct Relocations<'a> {
    rest: Span<'a>,
    class: Class,
    machine: Machine,
    has_addends: bool,
}

/// The addresses in a RELR table. Each is to have the bias added to the word that it holds.
#[derive(Clone, Debug)]
pub struct RelativeAddresses<'a> {
    rest: Span<'a>,
    class: Class,
    /// The bits yet to be yielded from the current entry; bit `n` means word `n` from `base`.
    bitmap: u64,
    base: Vaddr,
    /// The address after the last one that the current entry covers.
    next: Vaddr,
}

impl<'a> Dynamic<'a> {
    /// The relocations of `DT_RELA` or `DT_REL`, without those of the PLT.
    pub fn relocations(&self) -> Result<Relocations<'a>> {
        let has_addends = self.value(elf::DT_RELA).is_some();
        if has_addends && self.value(elf::DT_RELSZ).is_some_and(|size| size != 0) {
            return Err(Error::Malformed(Part::Relocations, "both REL and RELA are present"));
        }
        let [at, size] = match has_addends {
            true => [elf::DT_RELA, elf::DT_RELASZ],
            false => [elf::DT_REL, elf::DT_RELSZ],
        };
        let mut table = self.relocation_table(at, size, has_addends)?;
        // The gABI lets the size cover the PLT's relocations too, where they come last.
        if let (Some(start), Some(plt)) = (self.pointer(at), self.pointer(elf::DT_JMPREL))
            && let Some(before) = plt.0.checked_sub(start.0)
            && before.checked_add(self.value(elf::DT_PLTRELSZ).unwrap_or(0)) == self.value(size)
        {
            table.rest = table.rest.take(before).unwrap_or(table.rest);
        }
        Ok(table)
    }

    /// How many of [`Self::relocations`] the linker says are relative. It is only a hint.
    pub fn relative_count(&self) -> u64 {
        self.value(elf::DT_RELACOUNT).or(self.value(elf::DT_RELCOUNT)).unwrap_or(0)
    }

    /// The relocations of `DT_JMPREL`.
    pub fn plt_relocations(&self) -> Result<Relocations<'a>> {
        let has_addends = match self.value(elf::DT_PLTREL).map(|tag| DynamicTag(tag as i64)) {
            Some(elf::DT_RELA) => true,
            Some(elf::DT_REL) => false,
            None if self.value(elf::DT_JMPREL).is_none() => false,
            _ => {
                return Err(Error::Malformed(Part::Relocations, "DT_PLTREL is not REL or RELA"));
            }
        };
        self.relocation_table(elf::DT_JMPREL, elf::DT_PLTRELSZ, has_addends)
    }

    /// The packed relative relocations of `DT_RELR`.
    pub fn relative_addresses(&self) -> Result<RelativeAddresses<'a>> {
        let class = self.elf.class();
        self.expect_entry_size(Part::Relocations, elf::DT_RELRENT, class.word_size())?;
        let rest = self.whole_entries(elf::DT_RELR, elf::DT_RELRSZ, class.word_size())?;
        if rest.word(class, 0).is_some_and(|first| first & 1 != 0) {
            return Err(Error::Malformed(Part::Relocations, "RELR starts with a bitmap"));
        }
        Ok(RelativeAddresses { rest, class, bitmap: 0, base: Vaddr(0), next: Vaddr(0) })
    }

    fn relocation_table(
        &self,
        at: DynamicTag,
        size: DynamicTag,
        has_addends: bool,
    ) -> Result<Relocations<'a>> {
        let (class, machine) = (self.elf.class(), self.elf.machine());
        let entry_size = entry_size(class, has_addends);
        let declared = if has_addends { elf::DT_RELAENT } else { elf::DT_RELENT };
        self.expect_entry_size(Part::Relocations, declared, entry_size)?;
        let rest = self.whole_entries(at, size, entry_size)?;
        Ok(Relocations { rest, class, machine, has_addends })
    }

    fn whole_entries(&self, at: DynamicTag, size: DynamicTag, entry: usize) -> Result<Span<'a>> {
        let table = self.table(Part::Relocations, at, size)?;
        match table.len() % entry {
            0 => Ok(table),
            _ => Err(Error::Malformed(Part::Relocations, "it ends inside an entry")),
        }
    }
}

#[inline]
fn entry_size(class: Class, has_addends: bool) -> usize {
    class.word_size() * (2 + usize::from(has_addends))
}

#[doc(hidden)]
impl Relocations<'_> {
    /// The same table, if it is for this processor. The compiler then knows that too, and leaves the
    /// other formats out of a loop over the result.
    #[inline(always)]
    pub fn if_native(self) -> Option<Self> {
        let native = Self { class: Class::NATIVE, machine: Machine::NATIVE, ..self };
        ((self.class, self.machine) == (native.class, native.machine)).then_some(native)
    }

    /// Hands the relative relocations at the front to `apply`, as address and addend, for as long
    /// as it returns true. The first that it declines stays in the table, and so do all those of a
    /// table that is not 64-bit RELA.
    ///
    /// Linkers put these first, and they are most of a table: this is several times faster than
    /// iterating.
    #[inline(always)]
    pub fn take_relative(&mut self, mut apply: impl FnMut(Vaddr, i64) -> bool) {
        let starts_relative =
            self.clone().next().is_some_and(|first| first.kind == RelocationKind::Relative);
        if !(starts_relative && self.has_addends && self.class == Class::Elf64) {
            return;
        }
        let (mut rest, relative) = (self.rest, self.rest.word(Class::Elf64, 1));
        while let Some([address, info, addend]) =
            rest.read(0).map(|raw: [u64; 3]| raw.map(u64::from_le))
            && Some(info) == relative
            && apply(Vaddr(address), addend as i64)
        {
            rest = rest.skip(24).unwrap_or_default();
        }
        self.rest = rest;
    }
}

impl Iterator for Relocations<'_> {
    type Item = Relocation;

    #[inline(always)]
    fn next(&mut self) -> Option<Relocation> {
        let (entry, class) = (self.rest, self.class);
        self.rest = entry.skip(entry_size(class, self.has_addends) as u64)?;
        let info = entry.word(class, 1)?;
        let addend = if self.has_addends { entry.word(class, 2) } else { None };
        let (symbol, number, addend) = match class {
            Class::Elf32 => (info >> 8, info & 0xff, addend.map(|addend| addend as i32 as i64)),
            Class::Elf64 => (info >> 32, info & 0xffff_ffff, addend.map(|addend| addend as i64)),
        };
        Some(Relocation {
            address: Vaddr(entry.word(class, 0)?),
            kind: self.machine.relocation_kind(number as u32),
            symbol: symbol as u32,
            addend,
        })
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        let len = self.rest.len() / entry_size(self.class, self.has_addends);
        (len, Some(len))
    }

    fn nth(&mut self, n: usize) -> Option<Relocation> {
        let skipped = n.saturating_mul(entry_size(self.class, self.has_addends));
        self.rest = self.rest.skip(skipped as u64).unwrap_or_default();
        self.next()
    }
}

impl ExactSizeIterator for Relocations<'_> {}

impl Iterator for RelativeAddresses<'_> {
    type Item = Vaddr;

    #[inline]
    fn next(&mut self) -> Option<Vaddr> {
        let word = self.class.word_size() as u64;
        while self.bitmap == 0 {
            let entry = self.rest.word(self.class, 0)?;
            self.rest = self.rest.skip(word)?;
            // An even entry is one address. An odd one is a bitmap of the words that follow.
            let covered;
            (self.base, self.bitmap, covered) = match entry & 1 {
                0 => (Vaddr(entry), 1, 1),
                _ => (self.next, entry >> 1, 8 * word - 1),
            };
            self.next = self.base.offset(covered * word);
        }
        let bit = self.bitmap.trailing_zeros();
        self.bitmap &= self.bitmap - 1;
        Some(self.base.offset(u64::from(bit) * word))
    }
}
