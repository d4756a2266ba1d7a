//! The quick way from a frame to its caller's: a row compiled into a few bytes.
//!
//! Nearly every function keeps its CFA at a fixed distance from one register, and saves only
//! callee-saved registers, close together. A recipe is that distance and a byte for each register.

use super::{Abi, Columns};
use crate::cfi::Packed;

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

/// How to get from a frame to its caller's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum WayOut<const WORDS: usize> {
    Recipe(Recipe<WORDS>),
    /// There is no caller.
    Outermost,
    /// The row needs the general evaluator.
    Evaluate,
}

impl<const WORDS: usize> WayOut<WORDS> {
    #[inline(always)]
    pub(crate) fn of<const N: usize>(abi: &Abi, columns: &Columns<N>) -> Self {
        match Recipe::compile(abi, columns) {
            Some(recipe) => Self::Recipe(recipe),
            None if columns.rule(abi, columns.return_address) == Packed::Undefined => {
                Self::Outermost
            }
            None => Self::Evaluate,
        }
    }
}

impl<const WORDS: usize> Recipe<WORDS> {
    pub(crate) const NONE: Self =
        Self { cfa_register: 0, cfa_offset: 0, save_area: 0, saves: [0; WORDS] };

    #[inline(always)]
    fn compile<const N: usize>(abi: &Abi, columns: &Columns<N>) -> Option<Self> {
        let (head, column) = (&columns.head, u16::from(abi.return_address));
        let word = i32::from(abi.word);
        let (base, Packed::AtOffset(return_address)) =
            (head.cfa_register?, columns.rule(abi, column))
        else {
            return None;
        };
        if columns.is_signal_frame
            || head.cfa_expression.is_some()
            || columns.return_address != column
            || abi.call_pushes && return_address != -word
            || base >= abi.registers.into()
            || base == column
        {
            return None;
        }
        // The loops are over constants, so they unroll, and each test of a register folds away.
        let mut lowest = i32::MAX;
        for index in 0..abi.columns() {
            let register = abi.register(index);
            let is_callee_saved = abi.callee_saved.iter().any(|&saved| register == saved.into());
            match columns.rules[index] {
                Packed::SameValue | Packed::Undefined => {}
                Packed::AtOffset(offset) if is_callee_saved && offset % word == 0 => {
                    lowest = lowest.min(offset / word);
                }
                _ if register == column && abi.call_pushes => {}
                _ => return None,
            }
        }
        let save_area = if lowest == i32::MAX { 0 } else { i16::try_from(lowest - 1).ok()? };
        let mut saves = [0; WORDS];
        for (index, &register) in abi.callee_saved.iter().enumerate() {
            if let Packed::AtOffset(offset) = columns.rule(abi, register.into()) {
                let distance = u8::try_from(offset / word - i32::from(save_area)).ok()?;
                saves[index / 8] |= u64::from(distance) << (index % 8 * 8);
            }
        }
        let cfa_offset = head.cfa_offset.try_into().ok()?;
        Some(Self { cfa_register: base as u8, cfa_offset, save_area, saves })
    }

    /// The stack pointer is passed apart from the rest, so that a walk can keep it in a register.
    #[inline(always)]
    pub(crate) fn cfa(&self, abi: &Abi, stack_pointer: usize, registers: &[usize]) -> usize {
        let base = if self.cfa_register == abi.stack_pointer {
            stack_pointer
        } else {
            // A branch, not a conditional move: a load would lengthen the path from frame to frame.
            registers[usize::from(self.cfa_register)]
        };
        base.wrapping_add_signed(self.cfa_offset as isize)
    }

    /// Each register that has been saved, as its index among the callee-saved, and its offset from the CFA.
    pub(crate) fn saved(&self, abi: &Abi) -> impl Iterator<Item = (usize, i32)> {
        let word = |index: usize| i32::from((self.saves[index / 8] >> (index % 8 * 8)) as u8);
        let saved = (0..abi.callee_saved.len()).filter(move |&index| word(index) != 0);
        let size = i32::from(abi.word);
        saved.map(move |index| (index, (i32::from(self.save_area) + word(index)) * size))
    }

    /// The same for a frame of `size` bytes, which has already restored whatever it saved below that.
    #[cold]
    pub(crate) fn within(mut self, abi: &Abi, size: usize) -> Self {
        let is_popped = |&(_, offset): &(_, i32)| (offset as isize) < -(size as isize);
        for (index, _) in { self }.saved(abi).filter(is_popped) {
            self.saves[index / 8] &= !(0xff << (index % 8 * 8));
        }
        self
    }

    /// Restores the saved registers, and gives the return address. The caller's stack pointer is
    /// `cfa`.
    #[inline(always)]
    pub(crate) fn restore(
        &self,
        abi: &Abi,
        cfa: usize,
        registers: &mut [usize],
        load: impl Fn(usize) -> usize,
    ) -> usize {
        let size = usize::from(abi.word);
        // This loop unrolls into stores at fixed addresses, which hold up no later load.
        let area = cfa.wrapping_add_signed(isize::from(self.save_area) * size as isize);
        for (&saves, numbers) in self.saves.iter().zip(abi.callee_saved.chunks(8)) {
            if saves != 0 {
                for (index, &number) in numbers.iter().enumerate() {
                    let word = usize::from((saves >> (8 * index)) as u8);
                    if word != 0 {
                        registers[usize::from(number)] = load(area.wrapping_add(word * size));
                    }
                }
            }
        }
        if abi.call_pushes {
            load(cfa.wrapping_sub(size))
        } else {
            registers[usize::from(abi.return_address)]
        }
    }
}
