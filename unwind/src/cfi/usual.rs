//! An FDE of the kind that compilers emit, read by matching its bytes rather than by parsing them.
//!
//! This is only a short cut: where it gives `None`, the general reader takes over.

use gimli::constants as dw;

use crate::cursor::RELATIVE;
use crate::{Pointer, Region};

const INDIRECT: u8 = RELATIVE | dw::DW_EH_PE_indirect.0;

pub(crate) struct UsualFde<'a> {
    pub(crate) function: u64,
    pub(crate) size: u64,
    pub(crate) personality: Option<Pointer>,
    pub(crate) lsda: u64,
    /// The CIE's code alignment, data alignment and return address, as they are encoded.
    pub(crate) parameters: [u8; 3],
    pub(crate) initial_instructions: &'a [u8],
    pub(crate) instructions: &'a [u8],
}

impl<'a> UsualFde<'a> {
    #[inline(always)]
    pub(crate) fn at(region: Region<'a>, address: u64) -> Option<Self> {
        let (&id, fde) = record(region, address)?.split_first_chunk()?;
        let (&[_, _, _, _, a, b, c, d], fde) = fde.split_first_chunk()?;
        let cie = address.wrapping_add(4).wrapping_sub(i32::from_le_bytes(id) as u64);
        let (function, size) =
            (pointer(region, address.wrapping_add(8), RELATIVE)?, i32::from_le_bytes([a, b, c, d]));

        let (parameters, initial_instructions, personality, lsda, instructions) =
            match (record(region, cie)?, fde) {
                (
                    &[0, 0, 0, 0, 1 | 3, b'z', b'R', 0, a, b, c, 1, RELATIVE, ref initial @ ..],
                    [0, rest @ ..],
                ) => ([a, b, c], initial, None, 0, rest),
                (
                    &[
                        0,
                        0,
                        0,
                        0,
                        1 | 3,
                        b'z',
                        b'P',
                        b'L',
                        b'R',
                        0,
                        a,
                        b,
                        c,
                        7,
                        routine,
                        _,
                        _,
                        _,
                        _,
                        lsda,
                        RELATIVE,
                        ref initial @ ..,
                    ],
                    [4, _, _, _, _, rest @ ..],
                ) if (routine == INDIRECT || is_absolute(region, routine))
                    && (lsda == RELATIVE || is_absolute(region, lsda)) =>
                {
                    let place = pointer(region, cie.wrapping_add(19), routine)
                        .filter(|&place| place != 0)?;
                    let routine = if routine == INDIRECT {
                        Pointer::Indirect(place)
                    } else {
                        Pointer::Direct(place)
                    };
                    (
                        [a, b, c],
                        initial,
                        Some(routine),
                        pointer(region, address.wrapping_add(17), lsda)?,
                        rest,
                    )
                }
                _ => return None,
            };
        // Otherwise a parameter has more than one byte, and the rest is not where it seemed to be.
        (parameters[0] | parameters[1] | parameters[2] < 0x80).then_some(())?;
        let size = size.try_into().ok()?;
        Some(Self {
            function,
            size,
            personality,
            lsda,
            parameters,
            initial_instructions,
            instructions,
        })
    }

    #[inline(always)]
    pub(crate) fn covers(&self, pc: u64) -> bool {
        pc.checked_sub(self.function).is_some_and(|offset| offset < self.size)
    }
}

/// Whether this is how code with fixed addresses names its personality routine and its LSDA.
#[inline(always)]
fn is_absolute(region: Region<'_>, encoding: u8) -> bool {
    encoding == dw::DW_EH_PE_udata4.0
        || encoding == dw::DW_EH_PE_absptr.0 && region.word_size() == 4
}

/// All that follows the length of a record.
#[inline(always)]
fn record(region: Region<'_>, address: u64) -> Option<&[u8]> {
    let len = u32::try_from(i32::from_le_bytes(region.array(address).ok()?)).ok()?;
    region.bytes(address.wrapping_add(4), len.into()).ok()
}

/// The pointer of four bytes at `place`, with zero for null.
#[inline(always)]
fn pointer(region: Region<'_>, place: u64, encoding: u8) -> Option<u64> {
    let value = u32::from_le_bytes(region.array(place).ok()?);
    Some(match value == 0 || is_absolute(region, encoding) {
        true => value.into(),
        false => region.add(place, value as i32 as u64),
    })
}
