//! The quick way from a frame to its caller's: a row compiled into a few bytes.
//!
//! Nearly every function keeps its CFA at a fixed distance from one register, and saves registers
//! side by side. So undoing its prologue is a row of pops, and a recipe lists them.

use super::Abi;
use crate::cfi::{CfaRule, Register, Row, Rule};

const WORD: i64 = 8;

/// How to undo a prologue that saves up to `8 * WORDS` registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Recipe<const WORDS: usize> {
    pub(crate) cfa_register: u8,
    pub(crate) cfa_offset: i32,
    /// The highest saved register's distance from the CFA, in words.
    pub(crate) first_save: i16,
    /// From there downwards, which register each word of the stack holds: a byte each, lowest
    /// byte first, and one more than the register's number so that zero can end the list.
    pub(crate) saves: [u64; WORDS],
}

impl<const WORDS: usize> Recipe<WORDS> {
    pub(crate) const NONE: Self =
        Self { cfa_register: 0, cfa_offset: 0, first_save: 0, saves: [0; WORDS] };

    /// `None` if the row needs the general evaluator. `column` is that of the return address.
    pub(crate) fn compile(abi: &Abi, row: &Row<'_>, column: Register) -> Option<Self> {
        let CfaRule::RegisterOffset(base, cfa_offset) = row.cfa() else { return None };
        let Some(Rule::AtOffset(return_address)) = row.rule(column) else { return None };
        let pushed = abi.call_pushes.then_some(column);
        if column.0 != abi.return_address.into()
            || pushed.is_some() && return_address != -WORD
            || base.0 >= abi.registers.into()
            || base == column
        {
            return None;
        }

        // Registers by their distance from the CFA in words, until the highest is known.
        let mut saved = [[(0_i16, 0_u8); 8]; WORDS];
        let (saved, mut len) = (saved.as_flattened_mut(), 0);
        for (register, rule) in row.rules() {
            let Some(number) = u8::try_from(register.0).ok().filter(|&n| n < abi.registers) else {
                continue;
            };
            match rule {
                Rule::Undefined | Rule::SameValue => {}
                _ if Some(register) == pushed => {}
                _ if number == abi.stack_pointer || Some(number) == abi.sign_state => return None,
                Rule::AtOffset(offset) if offset % WORD == 0 => {
                    *saved.get_mut(len)? = ((offset / WORD).try_into().ok()?, number);
                    len += 1;
                }
                _ => return None,
            }
        }
        let saved = &saved[..len];
        let first_save = saved.iter().map(|&(slot, _)| slot).max().unwrap_or(0);

        let mut saves = [[0; 8]; WORDS];
        let list = saves.as_flattened_mut();
        for &(slot, number) in saved {
            let (above, rest) = list.split_at_mut_checked(first_save.abs_diff(slot).into())?;
            // A word between two saves is popped into the slot that nobody reads.
            let gap = abi.registers + 1;
            above.iter_mut().filter(|byte| **byte == 0).for_each(|byte| *byte = gap);
            *rest.first_mut().filter(|byte| **byte == 0 || **byte == gap)? = number + 1;
        }
        Some(Self {
            cfa_register: base.0 as u8,
            cfa_offset: cfa_offset.try_into().ok()?,
            first_save,
            saves: saves.map(u64::from_le_bytes),
        })
    }

    /// The stack pointer is passed apart from the rest, so that a walk can keep it in a register.
    #[inline(always)]
    pub(crate) fn cfa(&self, abi: &Abi, stack_pointer: u64, registers: &[u64]) -> u64 {
        let base = if self.cfa_register == abi.stack_pointer {
            stack_pointer
        } else {
            // A branch, not a conditional move: a load would lengthen the path from frame to frame.
            registers[usize::from(self.cfa_register)]
        };
        base.wrapping_add_signed(self.cfa_offset.into())
    }

    /// Restores the saved registers, and gives the return address. The caller's stack pointer is
    /// `cfa`.
    #[inline(always)]
    pub(crate) fn restore(
        &self,
        abi: &Abi,
        cfa: u64,
        registers: &mut [u64],
        load: impl Fn(u64) -> u64,
    ) -> u64 {
        let mut address = cfa.wrapping_add_signed(i64::from(self.first_save) * WORD);
        for mut list in self.saves {
            while list != 0 {
                registers[usize::from(list as u8).wrapping_sub(1)] = load(address);
                address = address.wrapping_add_signed(-WORD);
                list >>= 8;
            }
        }
        if abi.call_pushes {
            load(cfa.wrapping_add_signed(-WORD))
        } else {
            registers[usize::from(abi.return_address)]
        }
    }
}
