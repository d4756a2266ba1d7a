//! Reads the numbers and encoded pointers that all exception tables are made of (LSB, "DWARF
//! Exception Header Encoding").

use gimli::constants::{self as dw, DwEhPe};
use underpin_elf::Machine;

use crate::Region;
use crate::error::{ErrorKind, Result};

/// An address from a table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Pointer {
    /// The address itself.
    Direct(u64),
    /// The address of a word that holds it. In a file, a relocation names what the word will hold.
    Indirect(u64),
}

/// What an encoded pointer can be relative to, besides its own place.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Bases {
    pub(crate) text: u64,
    pub(crate) data: u64,
    pub(crate) function: u64,
}

/// Four signed bytes, relative to their own place: how compilers encode nearly every pointer.
pub(crate) const RELATIVE: u8 = dw::DW_EH_PE_pcrel.0 | dw::DW_EH_PE_sdata4.0;

/// A place in a region, which moves on as it is read.
///
/// What compilers emit is read inline. The rest is left to functions that take a copy of the cursor.
/// So the address stays in a register, and the bounds of a constant region fold away.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Cursor<'a> {
    region: Region<'a>,
    pub(crate) address: u64,
}

impl<'a> Region<'a> {
    #[inline(always)]
    pub(crate) fn cursor(&self, address: u64) -> Cursor<'a> {
        Cursor { region: *self, address }
    }

    /// The size of a value, for tables that are indexed and so cannot use LEB128.
    pub(crate) fn size_of(&self, encoding: DwEhPe) -> Option<u64> {
        match encoding.format() {
            dw::DW_EH_PE_absptr => Some(self.word_size().into()),
            dw::DW_EH_PE_udata2 | dw::DW_EH_PE_sdata2 => Some(2),
            dw::DW_EH_PE_udata4 | dw::DW_EH_PE_sdata4 => Some(4),
            dw::DW_EH_PE_udata8 | dw::DW_EH_PE_sdata8 => Some(8),
            _ => None,
        }
    }
}

impl Cursor<'_> {
    #[inline(always)]
    pub(crate) fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let bytes = self.region.array(self.address)?;
        self.address = self.address.wrapping_add(N as u64);
        Ok(bytes)
    }

    #[inline(always)]
    pub(crate) fn byte(&mut self) -> Result<u8> {
        self.array().map(u8::from_le_bytes)
    }

    #[inline(always)]
    pub(crate) fn u32(&mut self) -> Result<u32> {
        self.array().map(u32::from_le_bytes)
    }

    /// An encoding, or `None` for `DW_EH_PE_omit`.
    #[inline(always)]
    pub(crate) fn encoding(&mut self) -> Result<Option<DwEhPe>> {
        Ok(Some(DwEhPe(self.byte()?)).filter(|encoding| !encoding.is_absent()))
    }

    /// Runs `read` on a copy of the cursor, and moves to where that ends.
    #[inline(always)]
    fn by_copy<R>(&mut self, read: impl FnOnce(&mut Self) -> R) -> R {
        let mut copy = *self;
        let result = read(&mut copy);
        self.address = copy.address;
        result
    }

    /// A LEB128 number, and how many bits it gave. Assemblers pad these, so any length is allowed.
    #[inline(never)]
    fn leb128(&mut self) -> Result<(u64, u32)> {
        let first = self.byte()?;
        let (mut value, mut bits, mut byte) = (u64::from(first & 0x7f), 7_u32, first);
        while byte >= 0x80 {
            byte = self.byte()?;
            value |= u64::from(byte & 0x7f).unbounded_shl(bits);
            bits = bits.saturating_add(7);
        }
        Ok((value, bits))
    }

    #[inline(always)]
    pub(crate) fn uleb128(&mut self) -> Result<u64> {
        let mut ahead = *self;
        match ahead.byte()? {
            byte @ ..0x80 => {
                self.address = ahead.address;
                Ok(byte.into())
            }
            _ => Ok(self.by_copy(Self::leb128)?.0),
        }
    }

    #[inline(always)]
    pub(crate) fn sleb128(&mut self) -> Result<i64> {
        let (value, bits) = self.by_copy(Self::leb128)?;
        let unused = u64::BITS.saturating_sub(bits);
        Ok((value << unused) as i64 >> unused)
    }

    /// A number in the format that the low half of `encoding` gives.
    #[inline(always)]
    pub(crate) fn value(&mut self, encoding: DwEhPe) -> Result<u64> {
        match encoding.format() {
            dw::DW_EH_PE_sdata4 => Ok(self.u32()? as i32 as u64),
            dw::DW_EH_PE_udata4 => Ok(self.u32()?.into()),
            _ => self.by_copy(|copy| copy.any_value(encoding)),
        }
    }

    #[cold]
    #[inline(never)]
    fn any_value(&mut self, encoding: DwEhPe) -> Result<u64> {
        Ok(match encoding.format() {
            dw::DW_EH_PE_absptr if self.region.word_size() == 4 => self.u32()?.into(),
            dw::DW_EH_PE_absptr | dw::DW_EH_PE_udata8 | dw::DW_EH_PE_sdata8 => {
                u64::from_le_bytes(self.array()?)
            }
            dw::DW_EH_PE_uleb128 => self.uleb128()?,
            dw::DW_EH_PE_sleb128 => self.sleb128()? as u64,
            dw::DW_EH_PE_udata2 => u16::from_le_bytes(self.array()?).into(),
            dw::DW_EH_PE_sdata2 => i16::from_le_bytes(self.array()?) as u64,
            dw::DW_EH_PE_udata4 => self.u32()?.into(),
            dw::DW_EH_PE_sdata4 => self.u32()? as i32 as u64,
            _ => return Err(ErrorKind::BadEncoding.at(self.address)),
        })
    }

    /// An encoded pointer. A stored zero is a null pointer, whatever it is relative to.
    #[inline(always)]
    pub(crate) fn pointer(&mut self, encoding: DwEhPe, bases: Bases) -> Result<Option<Pointer>> {
        let (base, value) = if encoding.0 & !dw::DW_EH_PE_indirect.0 == RELATIVE {
            (self.address, self.u32()? as i32 as u64)
        } else {
            let Bases { text, data, function } = bases;
            self.by_copy(|copy| copy.any_base_and_value(encoding, text, data, function))?
        };
        let address = self.region.add(base, value);
        Ok(match (value, encoding.is_indirect()) {
            (0, _) => None,
            (_, true) => Some(Pointer::Indirect(address)),
            (_, false) => Some(Pointer::Direct(address)),
        })
    }

    #[cold]
    #[inline(never)]
    fn any_base_and_value(
        &mut self,
        encoding: DwEhPe,
        text: u64,
        data: u64,
        function: u64,
    ) -> Result<(u64, u64)> {
        let base = match encoding.application() {
            dw::DW_EH_PE_absptr => 0,
            dw::DW_EH_PE_pcrel => self.address,
            dw::DW_EH_PE_textrel => text,
            // There it means the global offset table, which only a registration gives us.
            dw::DW_EH_PE_datarel if data == 0 && self.region.machine() == Machine::I386 => {
                return Err(ErrorKind::BadEncoding.at(self.address));
            }
            dw::DW_EH_PE_datarel => data,
            dw::DW_EH_PE_funcrel => function,
            dw::DW_EH_PE_aligned => {
                let padding = self.address.wrapping_neg() % u64::from(self.region.word_size());
                self.address = self.address.wrapping_add(padding);
                0
            }
            _ => return Err(ErrorKind::BadEncoding.at(self.address)),
        };
        Ok((base, self.any_value(encoding)?))
    }

    /// An encoded pointer whose value is needed now, with zero for null. An indirect one is
    /// followed if it leads into the region.
    #[inline(always)]
    pub(crate) fn address(&mut self, encoding: DwEhPe, bases: Bases) -> Result<u64> {
        match self.pointer(encoding, bases)? {
            None => Ok(0),
            Some(Pointer::Direct(address)) => Ok(address),
            Some(Pointer::Indirect(word)) => {
                self.region.cursor(word).any_value(dw::DW_EH_PE_absptr)
            }
        }
    }
}
