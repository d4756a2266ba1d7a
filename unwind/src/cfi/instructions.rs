//! Runs an FDE's call frame instructions up to one address (DWARF 5, 6.4.2).
//!
//! The usual way keeps a stack of whole rows for `DW_CFA_remember_state`, which would not fit the
//! stack that a throw may use. This needs a single row, at any depth of nesting.

use core::ops::Range;

use gimli::constants::{self as dw, DwCfa};

use super::Fde;
use super::operands::{Operands, Rare};
use crate::error::{ErrorKind, Result};

/// The three commonest instructions keep an operand in these bits of their first byte.
pub(crate) const OPERAND_BITS: u8 = 0x3f;
pub(crate) const ADVANCE_LOC: u8 = dw::DW_CFA_advance_loc.0;
pub(crate) const OFFSET: u8 = dw::DW_CFA_offset.0;
pub(crate) const RESTORE: u8 = dw::DW_CFA_restore.0;

/// A [`Rule`](super::Rule) in eight bytes. An expression is its length, and its distance from the CIE.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Packed {
    SameValue,
    Undefined,
    AtOffset(i32),
    IsOffset(i32),
    InRegister(u16),
    AtExpression(u16, i32),
    IsExpression(u16, i32),
}

/// Where the rules for registers go: into a whole row, or into the columns that unwinding uses.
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
    pub(crate) const EMPTY: Self = Self {
        range: 0..0,
        cfa_register: None,
        cfa_offset: 0,
        cfa_expression: None,
        args_size: 0,
        signed: false,
    };

    #[inline(always)]
    fn set_cfa(&mut self, register: u16, offset: i64) {
        (self.cfa_register, self.cfa_offset, self.cfa_expression) = (Some(register), offset, None);
    }
}

/// Where to go back to if a remembered state turns out not to be restored in time.
struct Remembered<'a> {
    instructions: &'a [u8],
    location: u64,
    args_size: u64,
}

impl Fde<'_> {
    /// Turns an empty `head` into the one for `pc`, and gives `rules` those that hold there.
    #[inline(always)]
    pub(crate) fn run(&self, pc: u64, head: &mut Head, rules: &mut impl Rules) -> Result<()> {
        if !self.range().contains(&pc) {
            return Err(ErrorKind::NoFde.at(pc));
        }
        head.range = self.range();
        let bad = ErrorKind::BadRule.at(pc);
        self.run_part(self.cie.instructions..self.cie.end, pc, head, rules).ok_or(bad)?;
        rules.keep_as_initial();
        self.run_part(self.instructions..self.end, pc, head, rules).ok_or(bad)?;
        (head.cfa_register.is_some() || head.cfa_expression.is_some()).then_some(()).ok_or(bad)
    }

    /// Runs the instructions at some addresses. `None` if they are bad.
    ///
    /// After a `DW_CFA_remember_state` this only looks ahead. If the state is restored by the time
    /// `pc` is reached, nothing in between matters. If it is not, nothing need be remembered, and
    /// the instructions are read again.
    #[inline(never)]
    fn run_part(
        &self,
        part: Range<u64>,
        pc: u64,
        head: &mut Head,
        rules: &mut impl Rules,
    ) -> Option<()> {
        let rest = self.region.bytes(part.start, part.end - part.start).ok()?;
        let mut code = Operands { fde: self, rest, end: part.end };
        let (mut remembered, mut depth) = (None, 0_usize);
        // Each instruction's operands are read even if its effect is skipped.
        macro_rules! effect {
            ($($operand:ident = $value:expr),*; $effect:expr) => {{
                $(let $operand = $value;)*
                if depth == 0 {
                    $effect;
                }
                continue;
            }};
        }
        loop {
            let mut next_row = head.range.end;
            while let Some(byte) = code.byte() {
                let operand = byte & OPERAND_BITS;
                let advance = |delta: u64| {
                    head.range.start.checked_add(delta.checked_mul(self.cie.code_alignment)?)
                };
                let next = match DwCfa(byte) {
                    DwCfa(ADVANCE_LOC..OFFSET) => advance(operand.into())?,
                    DwCfa(OFFSET..RESTORE) => {
                        effect!(at = code.offset(false)?; rules.set(operand.into(), Packed::AtOffset(at))?)
                    }
                    DwCfa(RESTORE..) => effect!(; rules.restore(operand.into())),
                    dw::DW_CFA_nop => continue,
                    dw::DW_CFA_advance_loc1 => advance(code.byte()?.into())?,
                    dw::DW_CFA_advance_loc2 => advance(u16::from_le_bytes(code.array()?).into())?,
                    dw::DW_CFA_advance_loc4 => advance(u32::from_le_bytes(code.array()?).into())?,
                    dw::DW_CFA_def_cfa => {
                        effect!(base = code.register()?, offset = code.unsigned()?; head.set_cfa(base, offset))
                    }
                    dw::DW_CFA_def_cfa_register => {
                        effect!(base = code.register()?; head.set_cfa(base, head.cfa_offset))
                    }
                    dw::DW_CFA_def_cfa_offset => {
                        effect!(offset = code.unsigned()?; head.cfa_offset = offset)
                    }
                    dw::DW_CFA_remember_state => {
                        if depth == 0 {
                            let (location, args_size) = (head.range.start, head.args_size);
                            remembered =
                                Some(Remembered { instructions: code.rest, location, args_size });
                        }
                        depth += 1;
                        continue;
                    }
                    dw::DW_CFA_restore_state => {
                        depth = depth.checked_sub(1)?;
                        continue;
                    }
                    opcode => {
                        match code.rare(opcode)? {
                            Rare::MoveTo(next) => (next >= head.range.start).then_some(next)?,
                            // GCC tracks this apart from the rules, and does not expect it to be restored.
                            Rare::ArgsSize(size) => {
                                head.args_size = size;
                                continue;
                            }
                            Rare::Set(register, rule) => effect!(; rules.set(register, rule)?),
                            Rare::Restore(register) => effect!(; rules.restore(register)),
                            Rare::Cfa(base, offset) => effect!(; head.set_cfa(base, offset)),
                            Rare::CfaOffset(offset) => effect!(; head.cfa_offset = offset),
                            Rare::CfaExpression(len, at) => {
                                effect!(; head.cfa_expression = Some((len, at)))
                            }
                            Rare::ToggleSigning => effect!(; head.signed = !head.signed),
                        }
                    }
                };
                if next > pc {
                    next_row = next_row.min(next);
                    break;
                }
                head.range.start = next;
            }
            if depth == 0 {
                head.range.end = next_row;
                return Some(());
            }
            let Remembered { instructions, location, args_size } = remembered.take()?;
            (code.rest, head.range.start, head.args_size, depth) =
                (instructions, location, args_size, 0);
        }
    }
}
