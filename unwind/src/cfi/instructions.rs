//! Runs an FDE's call frame instructions up to one address (DWARF 5, 6.4.2).
//!
//! The usual way keeps a stack of whole rows for `DW_CFA_remember_state`, which would not fit the
//! stack that a throw may use. This needs a single row, at any depth of nesting.

use core::ops::Range;

use gimli::constants::{self as dw, DwCfa};
use underpin_elf::Machine;

use super::Fde;
use crate::cursor::Cursor;
use crate::error::{ErrorKind, Result};

/// The three commonest instructions keep an operand in these bits of their first byte.
const OPERAND_BITS: u8 = 0x3f;

/// A [`Rule`](super::Rule) in eight bytes. An expression is its length, and its distance from the CIE.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Packed {
    Undefined,
    SameValue,
    AtOffset(i32),
    IsOffset(i32),
    InRegister(u16),
    AtExpression(u16, i32),
    IsExpression(u16, i32),
}

/// Where the rules for registers go: into a whole row, or straight into a recipe.
pub(crate) trait Rules {
    /// `None` if there is no room.
    fn set(&mut self, register: u16, rule: Packed) -> Option<()>;

    /// Puts a register back under the CIE's rule, or under none.
    fn restore(&mut self, register: u16);

    /// Marks the rules so far as the CIE's.
    fn keep_as_initial(&mut self);
}

/// All of a row but the rules for registers.
#[derive(Clone)]
pub(crate) struct Head {
    pub(crate) range: Range<u64>,
    /// Kept while an expression overrides them, since hand-written code goes back to them.
    pub(crate) cfa_register: Option<u16>,
    pub(crate) cfa_offset: i64,
    /// As in [`Packed`].
    pub(crate) cfa_expression: Option<(u16, i32)>,
    pub(crate) args_size: u64,
    pub(crate) signed: bool,
}

impl Head {
    pub(super) const EMPTY: Self = Self {
        range: 0..0,
        cfa_register: None,
        cfa_offset: 0,
        cfa_expression: None,
        args_size: 0,
        signed: false,
    };
}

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
struct Instructions<'f, 'a> {
    fde: &'f Fde<'a>,
    cursor: Cursor<'a>,
}

/// Where to go back to if a remembered state turns out not to be restored in time.
#[derive(Default)]
struct Remembered {
    instruction: u64,
    location: u64,
    args_size: u64,
}

impl Fde<'_> {
    /// Gives `rules` those that hold at `pc`.
    #[inline(always)]
    pub(crate) fn run(&self, pc: u64, rules: &mut impl Rules) -> Result<Head> {
        if !self.range().contains(&pc) {
            return Err(ErrorKind::NoFde.at(pc));
        }
        let mut head = Head { range: self.range(), ..Head::EMPTY };
        let bad = ErrorKind::BadRule.at(pc);
        for in_cie in [true, false] {
            let (start, end) = match in_cie {
                true => (self.cie.instructions, self.cie.end),
                false => (self.instructions, self.end),
            };
            let instructions = Instructions { fde: self, cursor: self.region.cursor(start) };
            instructions.run(end, pc, &mut head, rules).ok_or(bad)?;
            if in_cie {
                rules.keep_as_initial();
            }
        }
        (head.cfa_register.is_some() || head.cfa_expression.is_some()).then_some(head).ok_or(bad)
    }
}

impl Instructions<'_, '_> {
    /// After a `DW_CFA_remember_state` this only looks ahead. If the state is restored by the time
    /// `pc` is reached, nothing in between matters. If it is not, nothing need be remembered, and
    /// the instructions are read again.
    #[inline(always)]
    fn run(mut self, end: u64, pc: u64, head: &mut Head, rules: &mut impl Rules) -> Option<()> {
        let (mut remembered, mut depth) = (Remembered::default(), 0_usize);
        loop {
            let mut next_row = head.range.end;
            while self.cursor.address < end {
                match self.decode(head.range.start)? {
                    Op::Nop => {}
                    Op::MoveTo(next) if next > pc => {
                        next_row = next_row.min(next);
                        break;
                    }
                    Op::MoveTo(next) => head.range.start = next,
                    // GCC tracks this apart from the rules, and does not expect it to be restored.
                    Op::ArgsSize(size) => head.args_size = size,
                    Op::RememberState => {
                        if depth == 0 {
                            let (instruction, location) = (self.cursor.address, head.range.start);
                            remembered =
                                Remembered { instruction, location, args_size: head.args_size };
                        }
                        depth += 1;
                    }
                    Op::RestoreState => depth = depth.checked_sub(1)?,
                    _ if depth > 0 => {}
                    Op::Set(register, rule) => rules.set(register, rule)?,
                    Op::Restore(register) => rules.restore(register),
                    Op::Cfa(register, offset) => {
                        if register.is_some() {
                            (head.cfa_register, head.cfa_expression) = (register, None);
                        }
                        head.cfa_offset = offset.unwrap_or(head.cfa_offset);
                    }
                    Op::CfaExpression(len, at) => head.cfa_expression = Some((len, at)),
                    Op::ToggleSigning => head.signed = !head.signed,
                }
            }
            if self.cursor.address > end {
                return None;
            } else if depth == 0 {
                head.range.end = next_row;
                return Some(());
            }
            (self.cursor.address, depth) = (remembered.instruction, 0);
            (head.range.start, head.args_size) = (remembered.location, remembered.args_size);
        }
    }

    /// The next instruction, which applies from `location`.
    #[inline(always)]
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
                Op::MoveTo(advance(u16::from_le_bytes(self.cursor.array().ok()?).into())?)
            }
            dw::DW_CFA_advance_loc4 => Op::MoveTo(advance(self.cursor.u32().ok()?.into())?),
            dw::DW_CFA_set_loc => {
                let next = self.cursor.address(cie.address_encoding, *bases).ok()?;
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
    #[inline(always)]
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

    #[inline(always)]
    fn unsigned(&mut self) -> Option<i64> {
        self.cursor.uleb128().ok().map(u64::cast_signed)
    }

    #[inline(always)]
    fn register(&mut self) -> Option<u16> {
        self.unsigned()?.try_into().ok()
    }

    #[inline(always)]
    fn factored(&mut self, signed: bool) -> Option<i64> {
        let offset = if signed { self.cursor.sleb128().ok()? } else { self.unsigned()? };
        offset.checked_mul(self.fde.cie.data_alignment)
    }

    /// Steps over an expression, and gives its length and its distance from the CIE.
    #[inline(always)]
    fn expression(&mut self) -> Option<(u16, i32)> {
        let (len, start) = (u16::try_from(self.unsigned()?).ok()?, self.cursor.address);
        self.cursor.address = start.checked_add(len.into())?;
        Some((len, i32::try_from(start.wrapping_sub(self.fde.cie.address) as i64).ok()?))
    }
}
