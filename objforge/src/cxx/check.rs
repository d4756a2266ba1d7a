//! Where a Rust declaration meets a library's class: checking one against the other, and forging an
//! instance with the library's vtables.

use super::declaration::Declaration;
use super::verdict::{Pairing, SlotCheck, Verdict};
use super::{Interface, Ref};
use crate::rtti::{self, Class, Table};
use core::fmt;
use core::ptr::{self, NonNull};
use underpin_elf::Text;

/// Why a class does not agree with a declaration, or cannot be forged. `class` is the mangled name
/// of the declared class that is at fault. It borrows a symbol from the library: to keep it
/// longer, keep its text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's line explains its fields")]
pub enum Error<'a> {
    /// The library's tables could not be read.
    Read(rtti::Error),
    /// The library's class has no such base, or not where the declaration puts it.
    #[non_exhaustive]
    NoBase { class: &'static str },
    /// The vtable has `found` slots, and the trait has `declared`.
    #[non_exhaustive]
    SlotCount { class: &'static str, declared: usize, found: usize },
    /// The `slot` that is `declared` as one function holds the symbol `found`.
    #[non_exhaustive]
    WrongSlot { class: &'static str, slot: usize, declared: &'static str, found: Text<'a> },
    /// The `slot` is pure or its symbol was stripped, so nothing says that it is as `declared`.
    #[non_exhaustive]
    UnnamedSlot { class: &'static str, slot: usize, declared: &'static str },
    /// The function `declared` for `slot` fits another slot too.
    #[non_exhaustive]
    Overloaded { class: &'static str, slot: usize, declared: &'static str },
    /// The library is a file's bytes, not a loaded image.
    NotLoaded,
    /// The storage is misaligned, or has fewer than the `needed` bytes.
    #[non_exhaustive]
    Storage { needed: usize },
}

impl Error<'_> {
    /// Whether the declaration was shown to be wrong. If not, it may well be right.
    pub fn is_difference(&self) -> bool {
        matches!(self, Self::NoBase { .. } | Self::SlotCount { .. } | Self::WrongSlot { .. })
    }
}

impl From<rtti::Error> for Error<'_> {
    fn from(error: rtti::Error) -> Self {
        Error::Read(error)
    }
}

impl fmt::Display for Error<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Read(error) => error.fmt(f),
            Self::NoBase { class } => write!(f, "{class} is not a base, or not where declared"),
            Self::SlotCount { class, declared, found } => {
                write!(f, "{class} is declared with {declared} slots, but has {found}")
            }
            Self::WrongSlot { class, slot, declared, found } => {
                write!(f, "slot {slot} of {class} is declared as {declared}, but holds {found}")
            }
            Self::UnnamedSlot { class, slot, declared } => write!(
                f,
                "slot {slot} of {class}, declared as {declared}, is pure or has no symbol: \
                 check against a concrete class, in a file that is not stripped"
            ),
            Self::Overloaded { class, slot, declared } => write!(
                f,
                "slot {slot} of {class}, declared as {declared}, could be another overload: \
                 add #[cxx(symbol = \"...\")]"
            ),
            Self::NotLoaded => write!(f, "the library is not loaded"),
            Self::Storage { needed } => {
                write!(f, "the object needs at least {needed} bytes, aligned to a pointer")
            }
        }
    }
}

impl core::error::Error for Error<'_> {}

impl<'l, 'a> Class<'l, 'a> {
    /// Checks the trait of `I`, which declares this class or one of its bases, and returns `I`'s
    /// offset in the object.
    ///
    /// It compares the bases and their offsets, the number of slots, and each slot's name and
    /// builtin parameter types. Symbols do not record result types or data members. It fails on the
    /// first difference, or else on the first slot that cannot be shown to agree:
    /// [`Error::is_difference`] says which. Slots that hold the same code may be in either order.
    pub fn check<I: Interface + ?Sized>(&self) -> Result<usize, Error<'a>> {
        let (offset, mut doubt) = (self.place_of(I::DECLARATION)?, None);
        for slot in self.check_slots::<I>()? {
            match slot.error() {
                Some(error) if slot.verdict == Verdict::Differs => return Err(error),
                error => doubt = doubt.or(error),
            }
        }
        doubt.map_or(Ok(offset as usize), Err)
    }

    /// As [`check`](Self::check), but with a verdict on every slot of `I` and of its bases. It fails
    /// only if the bases differ, or the tables cannot be read.
    pub fn check_slots<I: Interface + ?Sized>(
        &self,
    ) -> Result<impl Iterator<Item = SlotCheck<'a>> + use<'l, 'a, I>, Error<'a>> {
        let (class, declared) = (*self, I::DECLARATION);
        let offset = self.place_of(declared)?;
        self.check_bases(declared, offset)?;
        let tables = (0..).map_while(move |index| declared.table(index));
        let pairings =
            tables.map(move |(base, at)| class.pair(base, offset.saturating_add(at as u64)));
        pairings.clone().try_for_each(|pairing| pairing.map(drop))?;
        Ok(pairings.flatten().flat_map(Pairing::slots))
    }

    /// Makes `storage` an instance of this class, by writing its vtable pointers and nothing else,
    /// and returns its base `I`. It [checks](Self::check) `I` first. No constructor runs, and no
    /// destructor will unless you call [`Ref::destroy`].
    ///
    /// It fails, having written nothing, if the check does, if the library is not a loaded image,
    /// or if the storage cannot hold the vtable pointers.
    ///
    /// # Safety
    /// - `S` is at least as large and as aligned as the class, and may hold any address in the
    ///   words that are the class's vtable pointers.
    /// - Its other bytes are what a constructor could have left there, and it stays a valid `S`
    ///   whatever the methods that you call write.
    /// - The library stays loaded and initialised for `'s`.
    /// - The result meets the contract of [`Ref::from_raw`].
    pub unsafe fn forge<'s, I: Interface + ?Sized, S>(
        &self,
        storage: &'s mut S,
    ) -> Result<Ref<'s, I>, Error<'a>> {
        let bias = self.library().elf().bias().ok_or(Error::NotLoaded)?;
        let base = self.check::<I>()?;
        let mut needed = base.saturating_add(I::DECLARATION.size);
        for table in self.tables() {
            needed = needed.max((table?.offset() as usize).saturating_add(size_of::<usize>()));
        }
        let object = NonNull::from(storage);
        if size_of::<S>() < needed || !object.cast::<usize>().is_aligned() {
            return Err(Error::Storage { needed });
        }
        for table in self.tables() {
            let table = table?;
            let pointer = ptr::with_exposed_provenance::<()>(table.address().in_memory(bias));
            // SAFETY: the word is inside the storage, and the caller allows an address there.
            unsafe { object.byte_add(table.offset() as usize).cast().write_unaligned(pointer) };
        }
        // SAFETY: the caller's contract.
        Ok(unsafe { Ref::from_raw(object.byte_add(base).cast()) })
    }

    fn place_of(&self, declared: &Declaration) -> Result<u64, Error<'a>> {
        self.offset_of(declared, None)?.ok_or(Error::NoBase { class: declared.name })
    }

    /// Where `declared` is in this class: at `wanted`, or anywhere.
    fn offset_of(
        &self,
        declared: &Declaration,
        wanted: Option<u64>,
    ) -> Result<Option<u64>, rtti::Error> {
        if self.name() == declared.name.as_bytes() {
            return Ok(Some(0));
        }
        for base in self.bases() {
            let base = base?;
            if base.name == declared.name.as_bytes() && wanted.is_none_or(|at| at == base.offset) {
                return Ok(Some(base.offset));
            }
        }
        Ok(None)
    }

    fn check_bases(&self, declared: &Declaration, at: u64) -> Result<(), Error<'a>> {
        // Without RTTI, or behind a base from another library, the slots are all there is to go by.
        let all_known = self.has_type_info() && self.bases().flatten().all(|b| !b.is_imported);
        for (index, base) in declared.bases.iter().enumerate() {
            let offset = at.saturating_add(declared.base_offset(index) as u64);
            if self.offset_of(base, Some(offset))?.is_none() && all_known {
                return Err(Error::NoBase { class: base.name });
            }
            self.check_bases(base, offset)?;
        }
        Ok(())
    }

    fn pair(
        &self,
        declaration: &'static Declaration,
        at: u64,
    ) -> Result<Pairing<'l, 'a>, Error<'a>> {
        let table = self.table_at(at)?.ok_or(Error::NoBase { class: declaration.name })?;
        let length = self.own_slots(declaration, &table)?.min(table.slots().len());
        Ok(Pairing { class: *self, declaration, table, length })
    }

    /// How many of `table`'s slots are `declared`'s: a class that shares it adds its own.
    fn own_slots(&self, declared: &Declaration, table: &Table) -> Result<usize, rtti::Error> {
        let name = declared.name.as_bytes();
        let owner = match table.offset() {
            0 => Some(self.name()),
            at => self.bases().flatten().find(|base| base.offset == at).map(|base| base.name),
        };
        if owner == Some(name) {
            return Ok(table.slots().len());
        }
        let own_table = match self.library().class(declared.name)? {
            Some(class) => class.table_at(0)?,
            None => None,
        };
        let own_table = own_table.filter(|own| !own.may_go_on_empty_to(declared.slots - 1));
        Ok(own_table.map_or(declared.slots, |table| table.slots().len()))
    }
}
