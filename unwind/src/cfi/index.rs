//! `.eh_frame_hdr`: the linker's sorted table from code addresses to FDEs.

use gimli::constants::{self as dw, DwEhPe};

use super::{EhFrame, Fde};
use crate::Region;
use crate::cursor::{Bases, RELATIVE};
use crate::error::{ErrorKind, Result};

/// What linkers use: four bytes, signed, relative to the start of the header.
const USUAL: DwEhPe = DwEhPe(dw::DW_EH_PE_datarel.0 | dw::DW_EH_PE_sdata4.0);

/// A parsed `.eh_frame_hdr`.
#[derive(Clone, Copy, Debug)]
pub struct EhFrameHdr<'a> {
    region: Region<'a>,
    address: u64,
    eh_frame: u64,
    table: Option<Table>,
}

/// Pairs of a function's address and its FDE's.
#[derive(Clone, Copy, Debug)]
struct Table {
    address: u64,
    count: u64,
    encoding: DwEhPe,
    value_size: u64,
}

impl<'a> EhFrameHdr<'a> {
    /// Reads the header at the start of `region`.
    ///
    /// # Errors
    ///
    /// If the header is malformed, or its table does not fit in the region.
    pub fn parse(region: Region<'a>) -> Result<Self> {
        Self::parse_at(region, region.address())
    }

    #[inline(always)]
    pub(crate) fn parse_at(region: Region<'a>, address: u64) -> Result<Self> {
        let bases = Bases { data: address, ..Bases::default() };
        let mut cursor = region.cursor(address);
        let (1, Some(pointer_encoding)) = (cursor.byte()?, cursor.encoding()?) else {
            return Err(ErrorKind::BadRecord.at(address));
        };
        let encodings = (cursor.encoding()?, cursor.encoding()?);
        let eh_frame = cursor.address(pointer_encoding, bases)?;
        let mut table = None;
        if let (Some(count_encoding), Some(encoding)) = encodings
            && let Some(value_size) = region.size_of(encoding)
        {
            let count = cursor.value(count_encoding)?;
            region.bytes(cursor.address, count.saturating_mul(2 * value_size))?;
            table = Some(Table { address: cursor.address, count, encoding, value_size });
        }
        Ok(Self { region, address, eh_frame, table })
    }

    /// The address of `.eh_frame`.
    pub fn eh_frame(&self) -> u64 {
        self.eh_frame
    }

    /// How many FDEs the table lists. `None` if the linker could not build a table.
    pub fn fde_count(&self) -> Option<u64> {
        self.table.map(|table| table.count)
    }

    /// The FDE that covers `pc`: by binary search or, with no table, by reading all of `eh_frame`.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::NoFde`] if there is none; another kind if either section is malformed.
    pub fn find<'f>(&self, eh_frame: &EhFrame<'f>, pc: u64) -> Result<Fde<'f>> {
        let usual = Self::usual_candidate(self.region, self.address, pc);
        let fde = eh_frame.fde_at(usual.map_or_else(|| self.candidate(eh_frame, pc), Ok)?)?;
        fde.range().contains(&pc).then_some(fde).ok_or(ErrorKind::NoFde.at(pc))
    }

    /// The address of the only FDE that can cover `pc`, if the header at `address` is as linkers write it.
    #[inline(always)]
    pub(crate) fn usual_candidate(region: Region<'_>, address: u64, pc: u64) -> Option<u64> {
        const START: [u8; 4] = [1, RELATIVE, dw::DW_EH_PE_udata4.0, USUAL.0];
        (region.array(address) == Ok(START)).then_some(())?;
        let count = u32::from_le_bytes(region.array(address.wrapping_add(8)).ok()?);
        let (offsets, _) =
            region.bytes(address.wrapping_add(12), u64::from(count) * 8).ok()?.as_chunks();
        let (pairs, _) = offsets.as_chunks();
        let target = i32::try_from(pc.wrapping_sub(address) as i64).ok()?;
        let after = pairs.partition_point(|&[function, _]| i32::from_le_bytes(function) <= target);
        let [_, fde] = pairs.get(after.wrapping_sub(1))?;
        Some(region.add(address, i32::from_le_bytes(*fde) as u64))
    }

    /// The same for any header, in a region that also has its `.eh_frame`.
    #[cold]
    #[inline(never)]
    #[allow(dead_code, reason = "unused where the crate has no architecture module")]
    pub(crate) fn any_candidate(region: &Region<'a>, address: u64, pc: u64) -> Result<u64> {
        let index = Self::parse_at(*region, address)?;
        index.candidate(&EhFrame::at(*region, index.eh_frame), pc)
    }

    #[inline(always)]
    fn candidate(&self, eh_frame: &EhFrame<'_>, pc: u64) -> Result<u64> {
        let Some(table) = &self.table else { return eh_frame.scan(pc) };
        let value = |index: u64| {
            let mut cursor =
                self.region.cursor(table.address.wrapping_add(index * table.value_size));
            cursor.address(table.encoding, Bases { data: self.address, ..Bases::default() })
        };
        let (mut below, mut above) = (0, table.count);
        while below < above {
            let middle = below + (above - below) / 2;
            if value(2 * middle)? <= pc {
                below = middle + 1;
            } else {
                above = middle;
            }
        }
        value(2 * below.checked_sub(1).ok_or(ErrorKind::NoFde.at(pc))? + 1)
    }
}
