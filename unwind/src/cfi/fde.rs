//! `.eh_frame` and its FDEs (LSB, "The Frame Description Entry Format").

use core::{iter, ops::Range};

use super::cie::{Cie, Record};
use super::{Register, Row, SigningKey, UsualFde};
use crate::cursor::Bases;
use crate::error::{ErrorKind, Result};
use crate::{Pointer, Region};

/// An `.eh_frame` section: CIEs and FDEs, up to a zero length or the end of the region.
#[derive(Clone, Copy, Debug)]
pub struct EhFrame<'a> {
    region: Region<'a>,
    start: u64,
    bases: Bases,
}

/// A frame description entry: the unwind rules of one function, or of one piece of it.
#[derive(Clone, Copy, Debug)]
pub struct Fde<'a> {
    pub(crate) region: Region<'a>,
    pub(super) cie: Cie,
    /// `function` is the first address covered.
    pub(crate) bases: Bases,
    code_end: u64,
    address: u64,
    pub(super) instructions: u64,
    pub(super) end: u64,
    lsda: Option<Pointer>,
}

impl<'a> EhFrame<'a> {
    /// The section at the start of `region`.
    pub fn new(region: Region<'a>) -> Self {
        Self::at(region, region.address())
    }

    pub(crate) fn at(region: Region<'a>, start: u64) -> Self {
        Self { region, start, bases: Bases::default() }
    }

    /// Sets what `DW_EH_PE_textrel` and `DW_EH_PE_datarel` pointers are relative to. Both are zero
    /// unless set; compilers for x86-64 and aarch64 use neither.
    #[allow(dead_code, reason = "unused where the crate has no architecture module")]
    pub(crate) fn with_bases(self, text: u64, data: u64) -> Self {
        Self { bases: Bases { text, data, function: 0 }, ..self }
    }

    /// Every FDE that covers some code, in the section's order. An error is the last item.
    pub fn fdes(&self) -> impl Iterator<Item = Result<Fde<'a>>> + use<'a> {
        let (section, mut next, mut last_cie) = (*self, Some(self.start), None::<Cie>);
        let mut advance = move || loop {
            let address = next.take().filter(|&address| !section.region.ends_at(address));
            let Some(address) = address else { return Ok(None) };
            let Some(record) = Record::read(&section.region, address)? else { return Ok(None) };
            let Some(cie) = record.cie else {
                next = Some(record.end);
                continue;
            };
            let cie = match last_cie {
                Some(last) if last.address == cie => last,
                _ => *last_cie.insert(Cie::read(&section.region, cie, section.bases)?),
            };
            let fde = section.read_fde(address, &record, cie)?;
            next = Some(record.end);
            // A linker that discards a function may leave its FDE behind, with a null address.
            if fde.bases.function != 0 && !fde.range().is_empty() {
                return Ok(Some(fde));
            }
        };
        iter::from_fn(move || advance().transpose())
    }

    /// The FDE that covers `pc`, found by reading the section from its start.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::NoFde`] if there is none; another kind if a record on the way is malformed.
    pub fn find(&self, pc: u64) -> Result<Fde<'a>> {
        self.fde_at(self.scan(pc)?)
    }

    /// The address of the FDE that covers `pc`.
    #[inline(never)]
    pub(crate) fn scan(&self, pc: u64) -> Result<u64> {
        for fde in self.fdes() {
            let (range, address) = fde.map(|fde| (fde.range(), fde.address))?;
            if range.contains(&pc) {
                return Ok(address);
            }
        }
        Err(ErrorKind::NoFde.at(pc))
    }

    /// `address`, if the FDE there covers `pc`.
    #[inline(always)]
    pub(crate) fn covering(&self, address: u64, pc: u64) -> Result<u64> {
        let covers = match UsualFde::at(self.region, address) {
            Some(fde) => fde.covers(pc),
            // With a copy, the caller's own region stays a constant.
            None => { *self }.range_of(address)?.contains(&pc),
        };
        covers.then_some(address).ok_or(ErrorKind::NoFde.at(pc))
    }

    #[inline(never)]
    fn range_of(&self, address: u64) -> Result<Range<u64>> {
        Ok(self.fde_at(address)?.range())
    }

    /// The FDE whose record starts at `address`. Inlined, it reads only what its caller uses.
    #[inline(always)]
    pub(crate) fn fde_at(&self, address: u64) -> Result<Fde<'a>> {
        let Some(record @ Record { cie: Some(cie), .. }) = Record::read(&self.region, address)?
        else {
            return Err(ErrorKind::BadRecord.at(address));
        };
        self.read_fde(address, &record, Cie::read(&self.region, cie, self.bases)?)
    }

    #[inline(always)]
    fn read_fde(&self, address: u64, record: &Record, cie: Cie) -> Result<Fde<'a>> {
        let mut cursor = self.region.cursor(record.body);
        let function = cursor.address(cie.address_encoding, self.bases)?;
        let code_end = function.saturating_add(cursor.value(cie.address_encoding)?);
        let bases = Bases { function, ..self.bases };
        let data_len = if cie.augmented { cursor.uleb128()? } else { 0 };
        let instructions = cursor.address.saturating_add(data_len);
        let lsda = match cie.lsda_encoding {
            Some(encoding) if data_len != 0 => cursor.pointer(encoding, bases)?,
            _ => None,
        };
        if !(cursor.address..=record.end).contains(&instructions) {
            return Err(ErrorKind::BadRecord.at(address));
        }
        Ok(Fde {
            region: self.region,
            cie,
            bases,
            code_end,
            address,
            instructions,
            end: record.end,
            lsda,
        })
    }
}

impl<'a> Fde<'a> {
    /// Where the record itself is.
    pub fn address(&self) -> u64 {
        self.address
    }

    /// How long the record is.
    #[allow(dead_code, reason = "unused where the crate has no architecture module")]
    pub(crate) fn size(&self) -> u64 {
        self.end - self.address
    }

    /// The code that it covers.
    pub fn range(&self) -> Range<u64> {
        self.bases.function..self.code_end
    }

    /// The language's routine that decides what an exception does in this frame.
    pub fn personality(&self) -> Option<Pointer> {
        let base = if self.cie.personality_is_relative { self.bases.function } else { 0 };
        Some(match self.cie.personality? {
            Pointer::Direct(address) => Pointer::Direct(self.region.add(base, address)),
            Pointer::Indirect(word) => Pointer::Indirect(self.region.add(base, word)),
        })
    }

    /// The table that the personality routine reads: see [`Lsda`](crate::lsda::Lsda).
    pub fn lsda(&self) -> Option<Pointer> {
        self.lsda
    }

    /// Whether this is a signal trampoline, whose "caller" was interrupted and made no call.
    pub fn is_signal_frame(&self) -> bool {
        self.cie.signal_frame
    }

    /// The column of each row that gives the return address.
    pub fn return_address_register(&self) -> Register {
        Register(self.cie.return_address)
    }

    pub(crate) fn cie_address(&self) -> u64 {
        self.cie.address
    }

    pub(crate) fn signing_key(&self) -> SigningKey {
        self.cie.signing_key
    }

    /// The rules at `pc`. For a frame that is in a call, ask for its return address minus one.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::NoFde`] if this FDE does not cover `pc`, and [`ErrorKind::BadRule`] if its
    /// instructions are malformed or give more than 48 rules.
    pub fn row_at(&self, pc: u64) -> Result<Row<'a>> {
        Row::at(self, pc)
    }

    /// Every row, in order of address. An error is the last item.
    pub fn rows(&self) -> impl Iterator<Item = Result<Row<'a>>> + use<'a> {
        let (fde, mut next) = (*self, Some(self.bases.function));
        iter::from_fn(move || {
            let row = fde.row_at(next.take().filter(|&pc| pc < fde.code_end)?);
            Some(row.inspect(|row| next = Some(row.range().end)))
        })
    }
}
