//! Where a Rust declaration meets a library's class: checking one against the other, and forging an
//! instance with the library's vtables.

use super::declaration::{Declaration, Entry};
use super::{Interface, Ref, symbol};
use crate::rtti::{self, Class, Slot, Table};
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

impl<'a> Class<'_, 'a> {
    /// Checks the trait of `I`, which declares this class or one of its bases, and returns `I`'s
    /// offset in the object.
    ///
    /// It compares the bases and their offsets, the number of slots, and each slot's name and
    /// builtin parameter types. Symbols do not record result types or data members. It fails on a
    /// difference, and on a slot that cannot be shown to agree.
    pub fn check<I: Interface + ?Sized>(&self) -> Result<usize, Error<'a>> {
        let declared = I::DECLARATION;
        let offset = self.offset_of(declared, None)?;
        let offset = offset.ok_or(Error::NoBase { class: declared.name })?;
        self.check_table(declared, offset)?;
        self.check_bases(declared, offset)?;
        Ok(offset as usize)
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
            if index != 0 {
                self.check_table(base, offset)?;
            }
            self.check_bases(base, offset)?;
        }
        Ok(())
    }

    fn check_table(&self, declared: &Declaration, offset: u64) -> Result<(), Error<'a>> {
        let class = declared.name;
        let table = self.table_at(offset)?.ok_or(Error::NoBase { class })?;
        for (index, slot) in table.slots().enumerate().take(declared.slots) {
            check_slot(declared, &table, index, &slot?)?;
        }
        let found = self.own_slots(declared, &table)?.min(table.slots().len());
        if found != declared.slots {
            return Err(Error::SlotCount { class, declared: declared.slots, found });
        }
        Ok(())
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
        Ok(own_table.map_or(declared.slots, |table| table.slots().len()))
    }
}

fn check_slot<'a>(
    declaration: &Declaration,
    table: &Table<'_, 'a>,
    slot: usize,
    actual: &Slot<'_, 'a>,
) -> Result<(), Error<'a>> {
    let (class, (entry, is_second)) = (declaration.name, declaration.entry_at(slot));
    let declared = match entry {
        Entry::Destructor => "the destructor",
        Entry::Method(method) => method.name,
    };
    let fits = |slot: &Slot| slot.symbols().any(|name| symbol::matches(name, entry, is_second));
    if !fits(actual) {
        return Err(match actual.symbol().filter(|_| !actual.is_pure()) {
            Some(found) => Error::WrongSlot { class, slot, declared, found: Text(found) },
            None => Error::UnnamedSlot { class, slot, declared },
        });
    }
    // Slots that hold one function cannot be confused, whatever it is called.
    let differs =
        |other: &Slot| (other.address(), other.symbol()) != (actual.address(), actual.symbol());
    if matches!(entry, Entry::Method(method) if method.symbol.is_none())
        && table.slots().flatten().any(|other| differs(&other) && fits(&other))
    {
        return Err(Error::Overloaded { class, slot, declared });
    }
    Ok(())
}
