//! Checked access to the functions and variables of a library that glibc has loaded, or that is
//! part of glibc and may not be relocated yet.

use core::ops::Range;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Release;
use core::{fmt, ptr};

use underpin_elf::{
    Dynamic, DynamicSymbols, Elf, Name, RelocationKind, Segment, SegmentKind, Symbol, Wanted,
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

    #[cfg(feature = "hosted")]
    pub(crate) fn of_object(object: &'a crate::Object) -> Self {
        Self { bias: object.bias, symbols: object.symbols, dynamic: object.dynamic }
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

    /// The words in its GOT through which it calls any of the imports `names`.
    pub fn imports_among<const N: usize>(
        &self,
        names: &[&[u8]; N],
    ) -> impl Iterator<Item = ImportSlot> {
        let (dynamic, symbols) = (&self.dynamic, &self.symbols);
        let relocations = || {
            let others = dynamic.relocations().ok()?.skip(dynamic.relative_count() as usize);
            Some(others.chain(dynamic.plt_relocations().ok()?))
        };
        // With GNU hash tables, imports come before the symbols that can be searched for. A table
        // with no such symbol does not say where the imports end, and stand-ins can be searched for.
        let end = Some(symbols.first_searchable()).filter(|&end| end > 1 && self.bias != 0);
        let end = end.or_else(|| relocations()?.map(|it| it.symbol.saturating_add(1)).max());
        let mut imports = [None; N];
        for index in 1..end.unwrap_or(0) {
            let Some(symbol) = symbols.get(index).ok().filter(|it| !it.is_defined()) else {
                continue;
            };
            if let Some(name) = names.iter().position(|name| symbols.name_is(&symbol, name)) {
                imports[name] = Some((index, symbol));
            }
        }
        let tables = imports.iter().any(Option::is_some).then(relocations).flatten();
        tables.into_iter().flatten().filter_map(move |found| {
            let name = imports.iter().position(|it| it.is_some_and(|it| it.0 == found.symbol))?;
            let is_call = found.kind == RelocationKind::JumpSlot;
            let home =
                dynamic.elf().segments().containing(found.address, size_of::<usize>() as u64)?;
            let entry = imports[name]?.1.address();
            let slot = ImportSlot {
                name,
                address: found.address.in_memory(self.bias),
                is_lazy: is_call && !dynamic.flags().bind_now,
                stand_in: (entry.0 != 0).then(|| entry.in_memory(self.bias)),
            };
            let is_slot = is_call || found.kind == RelocationKind::GlobalData;
            (is_slot && home.permissions.write).then_some(slot)
        })
    }

    /// Points one of its slots at `function`.
    ///
    /// # Safety
    ///
    /// As for [`Relro::unlock`], and the function can take the import's place.
    pub unsafe fn redirect(&self, slot: &ImportSlot, function: usize) -> Result<(), OsError> {
        let bytes = slot.address..slot.address + size_of::<usize>();
        // SAFETY: by the contract.
        unsafe { self.relro().unlock(bytes, || slot.word().store(function, Release)) }
    }

    #[cfg(feature = "hosted")]
    pub(crate) fn dynamic(&self) -> &Dynamic<'a> {
        &self.dynamic
    }

    /// Whether `address` is in one of its segments.
    pub fn holds(&self, address: usize) -> bool {
        self.segment_at(address).is_some()
    }

    /// The segment that `address` is in.
    pub fn segment_at(&self, address: usize) -> Option<Segment> {
        let linked_at = underpin_elf::Vaddr(address.wrapping_sub(self.bias) as u64);
        self.dynamic.elf().segments().containing(linked_at, 1)
    }

    /// How far above its link-time addresses it is.
    pub fn bias(&self) -> usize {
        self.bias
    }

    /// The address of the entry in its symbol table that defines `name`.
    pub fn symbol_entry(&self, name: &[u8], version: Wanted<'_>) -> Option<usize> {
        let (index, _) = self.symbols.find(&Name::new(name), version)?;
        Some(self.symbols.entry_locations(index)[0].expose_provenance())
    }

    /// The pages that its loader made read-only after relocation.
    pub fn relro(&self) -> Relro {
        let page_of = |at: underpin_elf::Vaddr| at.in_memory(self.bias) & !(linux::page_size() - 1);
        let relro = self.dynamic.elf().segments().find(SegmentKind::RELRO);
        Relro(relro.map_or(0..0, |relro| page_of(relro.vaddr)..page_of(relro.end())))
    }
}

/// See [`Library::imports_among`].
#[derive(Clone, Copy, Debug)]
pub struct ImportSlot {
    /// The position of its name among those that were asked for.
    pub name: usize,
    /// Where it is.
    pub address: usize,
    /// Until its first use, it may lead back into the library's own PLT.
    pub is_lazy: bool,
    /// The PLT entry that is the import's address, in a program that is not position-independent.
    pub stand_in: Option<usize>,
}

impl ImportSlot {
    /// # Safety
    ///
    /// The result is used only while the library is loaded, and written only while it is writable.
    pub unsafe fn word<'a>(&self) -> &'a AtomicUsize {
        // SAFETY: a GOT entry is an aligned word, which others only read whole or bind lazily.
        unsafe { AtomicUsize::from_ptr(ptr::with_exposed_provenance_mut(self.address)) }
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
