//! Runs an FDE's call frame instructions up to one address (DWARF 5, 6.4.2).
//!
//! The usual way keeps a stack of whole rows for `DW_CFA_remember_state`, which would not fit the
//! stack that a throw may use. This needs a single row, at any depth of nesting.

use gimli::constants::{self as dw, DwCfa};
use underpin_elf::Machine;

use super::row::Packed;
use super::{Fde, Register, Row};
use crate::cursor::Cursor;
use crate::error::{ErrorKind, Result};

/// The three commonest instructions keep an operand in these bits of their first byte.
const OPERAND_BITS: u8 = 0x3f;

/// An instruction, with its factors applied.
enum Op {
    Nop,
    MoveTo(u64),
    Set(u16, Packed),
    Restore(u16),
    /// A new register for the CFA, a new offset, or both.
    Cfa(Option<u16>, Option<i64>),
    CfaExpression(u16, i32),
    RememberState,
    RestoreState,
    ArgsSize(u64),
    ToggleSigning,
}

/// Some instructions that are yet to be read. `None` from any method means that they are bad.
#[derive(Clone, Copy)]
struct Instructions<'f, 'a> {
    fde: &'f Fde<'a>,
    cursor: Cursor<'f, 'a>,
    end: u64,
}

impl<'a> Row<'a> {
    /// Turns an empty row into the one for `pc`.
    #[inline(never)]
    pub(crate) fn evaluate(&mut self, fde: &Fde<'a>, pc: u64) -> Result<()> {
        if !fde.range().contains(&pc) {
            return Err(ErrorKind::NoFde.at(pc));
        }
        self.begin(fde);
        let bad = ErrorKind::BadRule.at(pc);
        let between = |start, end| Instructions { fde, cursor: fde.region.cursor(start), end };
        self.run(between(fde.cie.instructions, fde.cie.end), pc).ok_or(bad)?;
        self.keep_as_initial();
        self.run(between(fde.instructions, fde.end), pc).ok_or(bad)?;
        (self.cfa_register.is_some() || self.cfa_expression.is_some()).then_some(()).ok_or(bad)
    }

    fn run(&mut self, mut instructions: Instructions<'_, 'a>, pc: u64) -> Option<()> {
        while !instructions.is_empty() {
            match instructions.next(self.range.start)? {
                Op::Nop => {}
                Op::MoveTo(next) if next > pc => {
                    self.range.end = self.range.end.min(next);
                    break;
                }
                Op::MoveTo(next) => self.range.start = next,
                Op::Set(register, rule) => self.set(register, rule)?,
                Op::Restore(register) => self.restore(register),
                Op::Cfa(register, offset) => {
                    if let Some(register) = register {
                        (self.cfa_register, self.cfa_expression) = (Some(Register(register)), None);
                    }
                    self.cfa_offset = offset.unwrap_or(self.cfa_offset);
                }
                Op::CfaExpression(len, at) => self.cfa_expression = Some(self.expression(len, at)),
                Op::RememberState => self.skip_if_restored(&mut instructions, pc)?,
                // One that has a state to restore has been skipped.
                Op::RestoreState => return None,
                Op::ArgsSize(size) => self.args_size = size,
                Op::ToggleSigning => self.signed = !self.signed,
            }
        }
        Some(())
    }

    /// Looks ahead from a `DW_CFA_remember_state`. If the state is restored by the time `pc` is
    /// reached, nothing in between matters. If it is not, nothing need be remembered.
    fn skip_if_restored(&mut self, instructions: &mut Instructions<'_, 'a>, pc: u64) -> Option<()> {
        let (mut ahead, mut location, mut args_size) =
            (*instructions, self.range.start, self.args_size);
        let mut depth = 1_usize;
        while depth > 0 {
            if ahead.is_empty() {
                return Some(());
            }
            match ahead.next(location)? {
                Op::MoveTo(next) if next > pc => return Some(()),
                Op::MoveTo(next) => location = next,
                Op::RememberState => depth += 1,
                Op::RestoreState => depth -= 1,
                // GCC tracks this apart from the rules, and does not expect it to be restored.
                Op::ArgsSize(size) => args_size = size,
                _ => {}
            }
        }
        (self.range.start, self.args_size, *instructions) = (location, args_size, ahead);
        Some(())
    }
}

impl Instructions<'_, '_> {
    fn is_empty(&self) -> bool {
        self.cursor.address == self.end
    }

    /// The next instruction, which applies from `location`.
    #[inline(never)]
    fn next(&mut self, location: u64) -> Option<Op> {
        self.decode(location).filter(|_| self.cursor.address <= self.end)
    }

    fn decode(&mut self, location: u64) -> Option<Op> {
        let Fde { cie, bases, region, .. } = self.fde;
        let advance = |delta: u64| location.checked_add(delta.checked_mul(cie.code_alignment)?);
        let byte = self.cursor.byte().ok()?;
        let operand = byte & OPERAND_BITS;
        let opcode = DwCfa(if byte > OPERAND_BITS { byte - operand } else { byte });
        Some(match opcode {
            dw::DW_CFA_nop => Op::Nop,
            dw::DW_CFA_advance_loc => Op::MoveTo(advance(operand.into())?),
            dw::DW_CFA_advance_loc1 => Op::MoveTo(advance(self.cursor.byte().ok()?.into())?),
            dw::DW_CFA_advance_loc2 => {
                Op::MoveTo(advance(self.cursor.value(dw::DW_EH_PE_udata2).ok()?)?)
            }
            dw::DW_CFA_advance_loc4 => {
                Op::MoveTo(advance(self.cursor.value(dw::DW_EH_PE_udata4).ok()?)?)
            }
            dw::DW_CFA_set_loc => {
                let next = self.cursor.address(cie.address_encoding, bases).ok()?;
                (next >= location).then_some(Op::MoveTo(next))?
            }

            dw::DW_CFA_def_cfa => Op::Cfa(Some(self.register()?), Some(self.unsigned()?)),
            dw::DW_CFA_def_cfa_sf => Op::Cfa(Some(self.register()?), Some(self.factored(true)?)),
            dw::DW_CFA_def_cfa_register => Op::Cfa(Some(self.register()?), None),
            dw::DW_CFA_def_cfa_offset => Op::Cfa(None, Some(self.unsigned()?)),
            dw::DW_CFA_def_cfa_offset_sf => Op::Cfa(None, Some(self.factored(true)?)),
            dw::DW_CFA_def_cfa_expression => {
                self.expression().map(|(n, at)| Op::CfaExpression(n, at))?
            }

            dw::DW_CFA_remember_state => Op::RememberState,
            dw::DW_CFA_restore_state => Op::RestoreState,
            dw::DW_CFA_GNU_args_size => Op::ArgsSize(self.unsigned()? as u64),
            dw::DW_CFA_AARCH64_negate_ra_state if region.machine() == Machine::AARCH64 => {
                Op::ToggleSigning
            }

            dw::DW_CFA_restore => Op::Restore(operand.into()),
            dw::DW_CFA_restore_extended => Op::Restore(self.register()?),
            dw::DW_CFA_offset => Op::Set(operand.into(), self.rule(dw::DW_CFA_offset_extended)?),
            _ => Op::Set(self.register()?, self.rule(opcode)?),
        })
    }

    /// The rest of an instruction that gives one register a rule.
    fn rule(&mut self, opcode: DwCfa) -> Option<Packed> {
        let mut offset = |signed| i32::try_from(self.factored(signed)?).ok();
        Some(match opcode {
            dw::DW_CFA_offset_extended => Packed::AtOffset(offset(false)?),
            dw::DW_CFA_offset_extended_sf => Packed::AtOffset(offset(true)?),
            dw::DW_CFA_GNU_negative_offset_extended => {
                Packed::AtOffset(offset(false)?.checked_neg()?)
            }
            dw::DW_CFA_val_offset => Packed::IsOffset(offset(false)?),
            dw::DW_CFA_val_offset_sf => Packed::IsOffset(offset(true)?),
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

    fn unsigned(&mut self) -> Option<i64> {
        self.cursor.uleb128().ok().map(u64::cast_signed)
    }

    fn register(&mut self) -> Option<u16> {
        self.unsigned()?.try_into().ok()
    }

    fn factored(&mut self, signed: bool) -> Option<i64> {
        let offset = if signed { self.cursor.sleb128().ok()? } else { self.unsigned()? };
        offset.checked_mul(self.fde.cie.data_alignment)
    }

    /// Steps over an expression, and gives its length and its distance from the CIE.
    fn expression(&mut self) -> Option<(u16, i32)> {
        let (len, start) = (u16::try_from(self.unsigned()?).ok()?, self.cursor.address);
        self.cursor.address = start.checked_add(len.into())?;
        Some((len, i32::try_from(start.wrapping_sub(self.fde.cie.address) as i64).ok()?))
    }
}
