//! Bytes that know their own address. Every table is read through a [`Region`].
//!
//! In a running process, neither `.eh_frame` nor an LSDA states its length. A slice that ran to
//! the end of the module could cover unmapped pages, so a region makes references only to the
//! bytes that are asked for.

use core::{marker::PhantomData, ptr, slice};

use underpin_elf::Machine;

use crate::error::{ErrorKind, Result};

/// The length of a region that has no bounds to check. No slice is so long.
const UNBOUNDED: u64 = u64::MAX;

/// Part of a little-endian file or process: some bytes, and the address of the first.
#[derive(Clone, Copy, Debug)]
pub struct Region<'a> {
    address: u64,
    len: u64,
    /// Where the first byte is in this process. Its provenance has been exposed.
    base: usize,
    machine: Machine,
    borrow: PhantomData<&'a [u8]>,
}

impl<'a> Region<'a> {
    /// `bytes`, as they would appear at `address` in a program for `machine`. Addresses have four
    /// bytes on i386, and eight on any other machine.
    pub fn new(address: u64, bytes: &'a [u8], machine: Machine) -> Self {
        let base = bytes.as_ptr().expose_provenance();
        Self { address, len: bytes.len() as u64, base, machine, borrow: PhantomData }
    }

    /// This process's memory from `address` on, for a table that does not state its length.
    ///
    /// # Safety
    ///
    /// The address is that of a well-formed table, which stays loaded and unchanged for `'a`. Its
    /// provenance has been exposed, and only entries that it has are asked for.
    #[inline(always)]
    pub const unsafe fn in_memory(address: usize) -> Self {
        // SAFETY: the caller's promise is the one that `live` asks for.
        Self { address: address as u64, base: address, ..unsafe { Self::live() } }
    }

    /// All of this process's memory.
    ///
    /// # Safety
    ///
    /// Whatever is read through the result is readable, and unchanged while it is borrowed. That
    /// holds for well-formed tables of code that stays loaded.
    #[allow(dead_code, reason = "unused where the crate has no architecture module")]
    pub(crate) const unsafe fn live() -> Self {
        Self { address: 0, len: UNBOUNDED, base: 0, machine: Machine::NATIVE, borrow: PhantomData }
    }

    pub(crate) fn address(&self) -> u64 {
        self.address
    }

    #[inline(always)]
    pub(crate) fn ends_at(&self, address: u64) -> bool {
        address.wrapping_sub(self.address) == self.len
    }

    #[inline(always)]
    pub(crate) fn machine(&self) -> Machine {
        self.machine
    }

    #[inline(always)]
    pub(crate) fn word_size(&self) -> u8 {
        if self.machine == Machine::I386 { 4 } else { 8 }
    }

    /// `base + offset`, in the machine's own arithmetic.
    #[inline(always)]
    pub(crate) fn add(&self, base: u64, offset: u64) -> u64 {
        let sum = base.wrapping_add(offset);
        if self.word_size() == 4 { sum & u64::from(u32::MAX) } else { sum }
    }

    #[inline(always)]
    pub(crate) fn bytes(&self, address: u64, len: u64) -> Result<&'a [u8]> {
        let offset = address.wrapping_sub(self.address);
        if self.len != UNBOUNDED && (len > self.len || offset > self.len - len) {
            return Err(ErrorKind::Truncated.at(address));
        }
        let start = ptr::with_exposed_provenance(self.base.wrapping_add(offset as usize));
        // SAFETY: the bytes are inside the slice given to `new`, or the caller of `live` vouched
        // for them.
        Ok(unsafe { slice::from_raw_parts(start, len as usize) })
    }

    #[inline(always)]
    pub(crate) fn array<const N: usize>(&self, address: u64) -> Result<[u8; N]> {
        let bytes = self.bytes(address, N as u64)?;
        bytes.try_into().map_err(|_| ErrorKind::Truncated.at(address))
    }
}
