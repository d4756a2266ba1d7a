//! What the FDEs of one CIE have in common (LSB, "The Common Information Entry Format").

use gimli::constants::{self as dw, DwEhPe};

use super::SigningKey;
use crate::cursor::Bases;
use crate::error::{ErrorKind, Result};
use crate::{Pointer, Region};

/// The frame that CIEs and FDEs share: a length, then an id.
#[derive(Clone, Copy, Debug)]
pub(super) struct Record {
    /// The address of an FDE's CIE. `None` if the record is itself a CIE.
    pub(super) cie: Option<u64>,
    pub(super) body: u64,
    pub(super) end: u64,
}

impl Record {
    /// `None` for the zero length that ends a section.
    #[inline(always)]
    pub(super) fn read(region: &Region<'_>, address: u64) -> Result<Option<Self>> {
        let mut cursor = region.cursor(address);
        let len = match cursor.u32()? {
            0 => return Ok(None),
            u32::MAX => u64::from_le_bytes(cursor.array()?),
            len => len.into(),
        };
        let id_address = cursor.address;
        region.bytes(id_address, len)?;
        let end = id_address.checked_add(len).filter(|_| len >= 4);
        let end = end.ok_or(ErrorKind::BadRecord.at(address))?;
        let id = cursor.u32()?;
        let cie = (id != 0).then(|| id_address.wrapping_sub(id as i32 as u64));
        Ok(Some(Self { cie, body: cursor.address, end }))
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Cie {
    pub(super) address: u64,
    pub(super) code_alignment: u64,
    pub(super) data_alignment: i64,
    pub(super) return_address: u16,
    /// Whether each FDE has augmentation data.
    pub(super) augmented: bool,
    pub(super) address_encoding: DwEhPe,
    pub(super) lsda_encoding: Option<DwEhPe>,
    pub(super) personality: Option<Pointer>,
    /// Whether that is relative to the start of each FDE's function.
    pub(super) personality_is_relative: bool,
    pub(super) signal_frame: bool,
    pub(super) signing_key: SigningKey,
    pub(super) instructions: u64,
    pub(super) end: u64,
}

impl Cie {
    #[inline(always)]
    pub(super) fn read(region: &Region<'_>, address: u64, bases: Bases) -> Result<Self> {
        let malformed = ErrorKind::BadRecord.at(address);
        let record = Record::read(region, address)?.filter(|record| record.cie.is_none());
        let record = record.ok_or(malformed)?;
        let mut cursor = region.cursor(record.body);
        let version = cursor.byte()?;
        let mut letters = cursor;
        while cursor.byte()? != 0 {}
        match version {
            1 | 3 => {}
            4 if cursor.array()? == [region.word_size(), 0] => {}
            _ => return Err(malformed),
        }
        let mut cie = Self {
            address,
            code_alignment: cursor.uleb128()?,
            data_alignment: cursor.sleb128()?,
            return_address: match version {
                1 => cursor.byte()?.into(),
                _ => cursor.uleb128()?.try_into().map_err(|_| malformed)?,
            },
            augmented: false,
            address_encoding: dw::DW_EH_PE_absptr,
            lsda_encoding: None,
            personality: None,
            personality_is_relative: false,
            signal_frame: false,
            signing_key: SigningKey::A,
            instructions: 0,
            end: record.end,
        };
        // Each letter names a field of the data. `z` comes first and gives the data's length, so
        // that a reader can stop at a letter it does not know.
        let mut data_end = cursor.address;
        loop {
            match (letters.byte()?, cie.augmented) {
                (b'z', false) => {
                    data_end = cursor.uleb128()?.saturating_add(cursor.address);
                    cie.augmented = true;
                }
                (b'R', true) => cie.address_encoding = DwEhPe(cursor.byte()?),
                (b'L', true) => cie.lsda_encoding = cursor.encoding()?,
                (b'P', true) => {
                    if let Some(encoding) = cursor.encoding()? {
                        cie.personality = cursor.pointer(encoding, bases)?;
                        cie.personality_is_relative =
                            encoding.application() == dw::DW_EH_PE_funcrel;
                    }
                }
                (b'S', _) => cie.signal_frame = true,
                (b'B', _) => cie.signing_key = SigningKey::B,
                // The frame's memory is tagged, which changes none of its rules.
                (b'G', _) => {}
                (0, _) | (_, true) => break,
                (_, false) => return Err(malformed),
            }
        }
        cie.instructions = data_end;
        (cursor.address..=record.end).contains(&data_end).then_some(cie).ok_or(malformed)
    }
}
