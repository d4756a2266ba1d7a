//! Checked access to the functions and variables of a library that glibc has loaded, or that is
//! part of glibc and may not be relocated yet.

use core::ops::Range;
use core::{fmt, ptr};

use underpin_elf::{
    Dynamic, DynamicSymbols, Elf, Name, RelocationKind, SegmentKind, Symbol, Wanted,
};

use crate::linux;
use crate::platform::{Access, OsError};

/// A way in which a glibc differs from those that this module understands.
#[derive(Clone, Copy, Debug)]
pub enum Mismatch {
    /// It lacks this symbol, or that is not what it should be.
    Symbol(&'static str),
    /// This is not where it should be.
    Field(&'static str),
}

impl fmt::Display for Mismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Symbol(name) => write!(f, "it has no usable {name}"),
            Self::Field(what) => write!(f, "{what} is not where it is expected"),
        }
    }
}

/// Fails with [`Mismatch::Field`] unless a cross-check holds.
pub fn confirm(holds: bool, what: &'static str) -> Result<(), Mismatch> {
    if holds { Ok(()) } else { Err(Mismatch::Field(what)) }
}

/// A library in memory.
pub struct Library<'a> {
    bias: usize,
    dynamic: Dynamic<'a>,
    symbols: DynamicSymbols<'a>,
}

impl<'a> Library<'a> {
    /// The library whose mapped `image` this is.
    pub fn new(image: &Elf<'a>) -> Result<Self, Mismatch> {
        let read = || Self::of(image.dynamic_in_use().ok()??);
        read().ok_or(Mismatch::Symbol("symbol table"))
    }

    pub(crate) fn of(dynamic: Dynamic<'a>) -> Option<Self> {
        Some(Self { bias: dynamic.elf().bias()?, symbols: dynamic.symbols().ok()?, dynamic })
    }

    #[inline(never)]
    fn symbol(&self, name: &'static str) -> Result<Symbol, Mismatch> {
        let found = self.symbols.find(&Name::new(name.as_bytes()), Wanted::Default);
        found.map(|(_, symbol)| symbol).ok_or(Mismatch::Symbol(name))
    }

    /// The bytes of a function or a constant.
    pub fn bytes(&self, name: &'static str) -> Result<&'a [u8], Mismatch> {
        let symbol = self.symbol(name)?;
        self.dynamic.elf().bytes(symbol.address(), symbol.size()).or(Err(Mismatch::Symbol(name)))
    }

    /// A pointer to a function.
    ///
    /// # Safety
    ///
    /// `F` is the type of a pointer to that function.
    pub unsafe fn function<F: Copy>(&self, name: &'static str) -> Result<F, Mismatch> {
        const { assert!(size_of::<F>() == size_of::<usize>()) };
        let address = self.symbol(name)?.address();
        let segment = self.dynamic.elf().segments().containing(address, 1);
        segment.filter(|segment| segment.permissions.execute).ok_or(Mismatch::Symbol(name))?;
        // SAFETY: the address is code, and the caller vouches for its type.
        Ok(unsafe { core::mem::transmute_copy(&address.in_memory(self.bias)) })
    }

    /// A variable of at least `least` bytes, which can be written until the library is relocated.
    pub fn variable(&self, name: &'static str, least: usize) -> Result<Memory, Mismatch> {
        let symbol = self.symbol(name)?;
        let (address, size) = (symbol.address(), symbol.size());
        let segment = self.dynamic.elf().segments().containing(address, size);
        let is_usable = segment.is_some_and(|it| it.permissions.write) && size >= least as u64;
        let memory = Memory { start: address.in_memory(self.bias), size: size as usize };
        is_usable.then_some(memory).ok_or(Mismatch::Symbol(name))
    }

    /// One of the `_thread_db_*` constants in which libc describes its structures to debuggers:
    /// either a size, or a field as its width, count and offset. This is the last number.
    pub fn described(&self, name: &'static str) -> Result<usize, Mismatch> {
        let last = self.bytes(name)?.last_chunk().ok_or(Mismatch::Symbol(name))?;
        Ok(u32::from_ne_bytes(*last) as usize)
    }

    /// The addresses of the words in its GOT through which it calls its import `name`.
    pub fn import_slots(&self, name: &[u8]) -> impl Iterator<Item = usize> {
        let (dynamic, symbols) = (&self.dynamic, &self.symbols);
        let relocations = || {
            let others = dynamic.relocations().ok()?.skip(dynamic.relative_count() as usize);
            Some(others.chain(dynamic.plt_relocations().ok()?))
        };
        // With GNU hash tables, imports come before the symbols that can be searched for. A table
        // with no such symbol does not say where the imports end.
        let end = Some(symbols.first_searchable()).filter(|&end| end > 1);
        let end = end.or_else(|| relocations()?.map(|it| it.symbol.saturating_add(1)).max());
        let is_it = |symbol: Symbol| !symbol.is_defined() && symbols.name_is(&symbol, name);
        let import = (1..end.unwrap_or(0)).find(|&index| symbols.get(index).is_ok_and(is_it));
        let tables = import.and_then(|_| relocations());
        tables.into_iter().flatten().filter_map(move |found| {
            let is_slot =
                matches!(found.kind, RelocationKind::JumpSlot | RelocationKind::GlobalData);
            let home =
                || dynamic.elf().segments().containing(found.address, size_of::<usize>() as u64);
            (Some(found.symbol) == import && is_slot && home()?.permissions.write)
                .then(|| found.address.in_memory(self.bias))
        })
    }

    /// Whether `address` is in one of its segments.
    pub fn holds(&self, address: usize) -> bool {
        let linked_at = underpin_elf::Vaddr(address.wrapping_sub(self.bias) as u64);
        self.dynamic.elf().segments().containing(linked_at, 1).is_some()
    }

    /// The pages that its loader made read-only after relocation.
    pub fn relro(&self) -> Relro {
        let page_of = |at: underpin_elf::Vaddr| at.in_memory(self.bias) & !(linux::page_size() - 1);
        let relro = self.dynamic.elf().segments().find(SegmentKind::RELRO);
        Relro(relro.map_or(0..0, |relro| page_of(relro.vaddr)..page_of(relro.end())))
    }
}

/// See [`Library::relro`].
#[derive(Clone, Debug)]
pub struct Relro(pub(crate) Range<usize>);

impl Relro {
    /// Runs `write` with the library's `bytes` writable, whether or not they are in these pages.
    ///
    /// # Safety
    ///
    /// The library is loaded and relocated, and no other thread is doing this to it.
    pub unsafe fn unlock(&self, bytes: Range<usize>, write: impl FnOnce()) -> Result<(), OsError> {
        let start = (bytes.start & !(linux::page_size() - 1)).max(self.0.start);
        let set_access = |access| match bytes.end.min(self.0.end).saturating_sub(start) {
            0 => Ok(()),
            // SAFETY: the pages stay readable, and nobody else expects to write them.
            size => unsafe { linux::protect(start, size, access, 0) },
        };
        set_access(Access::READ_WRITE)?;
        write();
        // If this fails, the pages are only less protected.
        let _ = set_access(Access::READ);
        Ok(())
    }
}

/// One of glibc's structures, whose fields are known only by their offsets.
#[derive(Clone, Copy, Debug)]
pub struct Memory {
    /// Its address.
    pub start: usize,
    /// Its size in bytes.
    pub size: usize,
}

impl Memory {
    /// The address of a field. The cross-checks keep every offset in bounds.
    pub fn field<T>(self, offset: usize) -> *mut T {
        assert!(offset + size_of::<T>() <= self.size);
        ptr::with_exposed_provenance_mut(self.start + offset)
    }

    /// Reads a field.
    ///
    /// # Safety
    ///
    /// The structure is mapped, the field is a `T`, and no other thread is writing it.
    pub unsafe fn get<T>(self, offset: usize) -> T {
        // SAFETY: by the contract.
        unsafe { self.field::<T>(offset).read_unaligned() }
    }

    /// Writes a field.
    ///
    /// # Safety
    ///
    /// The structure is writable, no other thread is using the field, and `value` is one that glibc
    /// can act on.
    pub unsafe fn set<T>(self, offset: usize, value: T) {
        // SAFETY: by the contract.
        unsafe { self.field::<T>(offset).write_unaligned(value) }
    }
}
