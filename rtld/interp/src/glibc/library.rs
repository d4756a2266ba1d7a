//! Checked access to the functions and variables of one of glibc's libraries, which may not be
//! relocated yet.

use core::{fmt, ptr};

use underpin_elf::{DynamicSymbols, Name, Symbol, Wanted};
use underpin_rtld::Object;

/// A way in which a glibc differs from those that this module understands.
#[derive(Clone, Copy)]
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

pub struct Library<'a> {
    pub object: &'a Object,
    symbols: DynamicSymbols<'a>,
}

impl<'a> Library<'a> {
    pub fn new(object: &'a Object) -> Result<Self, Mismatch> {
        // SAFETY: nothing writes the symbol tables.
        let symbols = unsafe { object.image() }
            .dynamic_in_use()
            .ok()
            .flatten()
            .and_then(|table| table.symbols().ok());
        Ok(Self { object, symbols: symbols.ok_or(Mismatch::Symbol("symbol table"))? })
    }

    #[inline(never)]
    fn symbol(&self, name: &'static str) -> Result<Symbol, Mismatch> {
        let found = self.symbols.find(&Name::new(name.as_bytes()), Wanted::Default);
        found.map(|(_, symbol)| symbol).ok_or(Mismatch::Symbol(name))
    }

    /// The bytes of a function or a constant.
    pub fn bytes(&self, name: &'static str) -> Result<&'a [u8], Mismatch> {
        let symbol = self.symbol(name)?;
        // SAFETY: nothing writes a function or a constant.
        unsafe { self.object.image() }
            .bytes(symbol.address(), symbol.size())
            .or(Err(Mismatch::Symbol(name)))
    }

    /// # Safety
    ///
    /// `F` is the type of a pointer to that function.
    pub unsafe fn function<F: Copy>(&self, name: &'static str) -> Result<F, Mismatch> {
        const { assert!(size_of::<F>() == size_of::<usize>()) };
        let address = self.symbol(name)?.address();
        let segment = self.object.program_headers().containing(address, 1);
        segment.filter(|segment| segment.permissions.execute).ok_or(Mismatch::Symbol(name))?;
        // SAFETY: the address is code, and the caller vouches for its type.
        Ok(unsafe { core::mem::transmute_copy(&address.in_memory(self.object.bias())) })
    }

    /// A variable of at least `least` bytes, which can be written until the library is relocated.
    pub fn variable(&self, name: &'static str, least: usize) -> Result<Memory, Mismatch> {
        let symbol = self.symbol(name)?;
        let (address, size) = (symbol.address(), symbol.size());
        let segment = self.object.program_headers().containing(address, size);
        let is_usable = segment.is_some_and(|it| it.permissions.write) && size >= least as u64;
        let memory = Memory { start: address.in_memory(self.object.bias()), size: size as usize };
        is_usable.then_some(memory).ok_or(Mismatch::Symbol(name))
    }

    /// One of the `_thread_db_*` constants in which libc describes its structures to debuggers:
    /// either a size, or a field as its width, count and offset. This is the last number.
    pub fn described(&self, name: &'static str) -> Result<usize, Mismatch> {
        let last = self.bytes(name)?.last_chunk().ok_or(Mismatch::Symbol(name))?;
        Ok(u32::from_ne_bytes(*last) as usize)
    }

    /// Whether the first instructions of a function include `mov reg, [reg + offset]`.
    pub fn loads_field(&self, function: &'static str, offset: usize) -> Result<bool, Mismatch> {
        const MOVE: u8 = 0x8b;
        let is_the_load = |bytes: &[u8]| {
            let (is_wide, has_long_displacement) = (bytes[0] & 0xf8 == 0x48, bytes[2] >> 6 == 2);
            is_wide
                && bytes[1] == MOVE
                && has_long_displacement
                && bytes[3..] == (offset as u32).to_le_bytes()
        };
        Ok(self.bytes(function)?.windows(7).take(64).any(is_the_load))
    }
}

/// One of glibc's structures, whose fields are known only by their offsets.
#[derive(Clone, Copy)]
pub struct Memory {
    pub start: usize,
    pub size: usize,
}

impl Memory {
    /// The address of a field. The cross-checks keep every offset in bounds.
    pub fn field<T>(self, offset: usize) -> *mut T {
        assert!(offset + size_of::<T>() <= self.size);
        ptr::with_exposed_provenance_mut(self.start + offset)
    }

    /// # Safety
    ///
    /// The structure is mapped, the field is a `T`, and no other thread is writing it.
    pub unsafe fn get<T>(self, offset: usize) -> T {
        // SAFETY: by the contract.
        unsafe { self.field::<T>(offset).read_unaligned() }
    }

    /// # Safety
    ///
    /// The structure is writable, no other thread is using the field, and `value` is one that glibc
    /// can act on.
    pub unsafe fn set<T>(self, offset: usize, value: T) {
        // SAFETY: by the contract.
        unsafe { self.field::<T>(offset).write_unaligned(value) }
    }
}
