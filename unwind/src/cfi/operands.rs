//! Reads the operands of call frame instructions, and the instructions that prologues do not use.

use gimli::constants::{self as dw, DwCfa};
use underpin_elf::Machine;

use super::{Fde, Packed};
use crate::Region;
use crate::cursor::Cursor;
use crate::error::Result;

/// An instruction, with its factors applied.
pub(super) enum Rare {
    MoveTo(u64),
    Set(u16, Packed),
    Restore(u16),
    Cfa(u16, i64),
    CfaOffset(i64),
    CfaExpression(u16, i32),
    ArgsSize(u64),
    ToggleSigning,
}

/// Some instructions that are yet to be read. `None` from any method means that they are bad.
pub(super) struct Operands<'f, 'a> {
    pub(super) fde: &'f Fde<'a>,
    pub(super) rest: &'a [u8],
    /// The address at which they end.
    pub(super) end: u64,
}

impl Operands<'_, '_> {
    #[inline(always)]
    pub(super) fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        let first;
        (first, self.rest) = self.rest.split_first_chunk()?;
        Some(*first)
    }

    #[inline(always)]
    pub(super) fn byte(&mut self) -> Option<u8> {
        self.array().map(u8::from_le_bytes)
    }

    /// Numbers of one or two bytes are nearly all that there are.
    #[inline(always)]
    pub(super) fn unsigned(&mut self) -> Option<i64> {
        let (value, len) = match *self.rest {
            [only @ ..0x80, ..] => (only.into(), 1),
            [low, high @ ..0x80, ..] => (i64::from(high) << 7 | i64::from(low & 0x7f), 2),
            _ => return self.with_cursor(|cursor| cursor.uleb128()).map(u64::cast_signed),
        };
        self.rest = self.rest.get(len..)?;
        Some(value)
    }

    #[inline(always)]
    pub(super) fn register(&mut self) -> Option<u16> {
        self.unsigned()?.try_into().ok()
    }

    #[inline(always)]
    fn factored(&mut self, signed: bool) -> Option<i64> {
        let offset =
            if signed { self.with_cursor(|cursor| cursor.sleb128())? } else { self.unsigned()? };
        offset.checked_mul(self.fde.cie.data_alignment)
    }

    /// The distance from the CFA to where a register is saved.
    #[inline(always)]
    pub(super) fn offset(&mut self, signed: bool) -> Option<i32> {
        self.factored(signed)?.try_into().ok()
    }

    fn address(&self) -> u64 {
        self.end - self.rest.len() as u64
    }

    #[inline(always)]
    fn with_cursor<R>(&mut self, read: impl FnOnce(&mut Cursor<'_>) -> Result<R>) -> Option<R> {
        let (value, next) = read_at(&self.fde.region, self.address(), read)?;
        self.rest = self.rest.get(next.wrapping_sub(self.address()) as usize..)?;
        Some(value)
    }

    /// Steps over an expression, and gives its length and its distance from the CIE.
    fn expression(&mut self) -> Option<(u16, i32)> {
        let len = u16::try_from(self.unsigned()?).ok()?;
        let distance = self.address().wrapping_sub(self.fde.cie.address) as i64;
        self.rest = self.rest.get(len.into()..)?;
        Some((len, distance.try_into().ok()?))
    }

    /// The rest of an instruction whose first byte has been read.
    #[inline(always)]
    pub(super) fn rare(&mut self, opcode: DwCfa) -> Option<Rare> {
        let Fde { cie, bases, region, .. } = self.fde;
        Some(match opcode {
            dw::DW_CFA_set_loc => Rare::MoveTo(
                self.with_cursor(|cursor| cursor.address(cie.address_encoding, *bases))?,
            ),
            dw::DW_CFA_def_cfa_sf => Rare::Cfa(self.register()?, self.factored(true)?),
            dw::DW_CFA_def_cfa_offset_sf => Rare::CfaOffset(self.factored(true)?),
            dw::DW_CFA_def_cfa_expression => {
                self.expression().map(|(n, at)| Rare::CfaExpression(n, at))?
            }
            dw::DW_CFA_GNU_args_size => Rare::ArgsSize(self.unsigned()? as u64),
            dw::DW_CFA_AARCH64_negate_ra_state if region.machine() == Machine::AARCH64 => {
                Rare::ToggleSigning
            }
            dw::DW_CFA_restore_extended => Rare::Restore(self.register()?),
            _ => Rare::Set(self.register()?, self.rule(opcode)?),
        })
    }

    /// The rest of an instruction that gives one register a rule.
    fn rule(&mut self, opcode: DwCfa) -> Option<Packed> {
        let signed = matches!(opcode, dw::DW_CFA_offset_extended_sf | dw::DW_CFA_val_offset_sf);
        Some(match opcode {
            dw::DW_CFA_offset_extended | dw::DW_CFA_offset_extended_sf => {
                Packed::AtOffset(self.offset(signed)?)
            }
            dw::DW_CFA_val_offset | dw::DW_CFA_val_offset_sf => {
                Packed::IsOffset(self.offset(signed)?)
            }
            dw::DW_CFA_GNU_negative_offset_extended => {
                Packed::AtOffset(self.offset(false)?.checked_neg()?)
            }
            dw::DW_CFA_undefined => Packed::Undefined,
            dw::DW_CFA_same_value => Packed::SameValue,
            dw::DW_CFA_register => Packed::InRegister(self.register()?),
            dw::DW_CFA_expression => {
                self.expression().map(|(n, at)| Packed::AtExpression(n, at))?
            }
            dw::DW_CFA_val_expression => {
                self.expression().map(|(n, at)| Packed::IsExpression(n, at))?
            }
            _ => return None,
        })
    }
}

/// A value, and the address after it. A function of its own, so that its cursor is seldom on the stack.
#[inline(never)]
fn read_at<R>(
    region: &Region<'_>,
    address: u64,
    read: impl FnOnce(&mut Cursor<'_>) -> Result<R>,
) -> Option<(R, u64)> {
    let mut cursor = region.cursor(address);
    Some((read(&mut cursor).ok()?, cursor.address))
}
