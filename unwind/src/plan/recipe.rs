//! The quick way from a frame to its caller's: a row compiled into a few bytes.
//!
//! Nearly every function keeps its CFA at a fixed distance from one register, and saves only
//! callee-saved registers, close together. A recipe is that distance and a byte for each register.

use super::Abi;
use crate::cfi::{CfaRule, Register, Row, Rule};

const WORD: i64 = 8;

/// How to undo a prologue, on an architecture with up to `8 * WORDS` callee-saved registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Recipe<const WORDS: usize> {
    pub(crate) cfa_register: u8,
    pub(crate) cfa_offset: i32,
    /// The distance in words from the CFA to the word below the lowest saved register.
    pub(crate) save_area: i16,
    /// For each callee-saved register, lowest byte first: how many words into that area it is, or
    /// zero if it has not been saved.
    pub(crate) saves: [u64; WORDS],
}

impl<const WORDS: usize> Recipe<WORDS> {
    pub(crate) const NONE: Self =
        Self { cfa_register: 0, cfa_offset: 0, save_area: 0, saves: [0; WORDS] };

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

        // The word that each register is in, counted from the CFA.
        let mut places = [[None; 8]; WORDS];
        let places = places.as_flattened_mut();
        for (register, rule) in row.rules() {
            match rule {
                Rule::Undefined | Rule::SameValue => {}
                _ if Some(register) == pushed || register.0 >= abi.registers.into() => {}
                Rule::AtOffset(offset) if offset % WORD == 0 => {
                    let index = abi.callee_saved.iter().position(|&n| register.0 == n.into())?;
                    *places.get_mut(index)? = Some(i16::try_from(offset / WORD).ok()?);
                }
                _ => return None,
            }
        }
        let save_area = places.iter().flatten().min().unwrap_or(&0).checked_sub(1)?;
        let mut saves = [[0; 8]; WORDS];
        for (byte, place) in saves.as_flattened_mut().iter_mut().zip(places) {
            *byte = place.map_or(0, |word| word.abs_diff(save_area)).try_into().ok()?;
        }
        Some(Self {
            cfa_register: base.0 as u8,
            cfa_offset: cfa_offset.try_into().ok()?,
            save_area,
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
        // This loop unrolls into stores at fixed addresses, which hold up no later load.
        let area = cfa.wrapping_add_signed(i64::from(self.save_area) * WORD);
        for (&saves, numbers) in self.saves.iter().zip(abi.callee_saved.chunks(8)) {
            if saves != 0 {
                for (index, &number) in numbers.iter().enumerate() {
                    let word = u64::from((saves >> (8 * index)) as u8);
                    if word != 0 {
                        registers[usize::from(number)] =
                            load(area.wrapping_add(word * WORD as u64));
                    }
                }
            }
        }
        if abi.call_pushes {
            load(cfa.wrapping_add_signed(-WORD))
        } else {
            registers[usize::from(abi.return_address)]
        }
    }
}
