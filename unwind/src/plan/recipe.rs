//! The quick way from a frame to its caller's: a row compiled into a few bytes.
//!
//! Nearly every function keeps its CFA at a fixed distance from one register, and saves only
//! callee-saved registers, close together. A recipe is that distance and a byte for each register.

use super::Abi;
use crate::cfi::{Fde, Head, Packed, Rules};
use crate::error::Result;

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

/// How to get from a frame to its caller's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum WayOut<const WORDS: usize> {
    Recipe(Recipe<WORDS>),
    /// There is no caller.
    Outermost,
    /// The row needs the general evaluator.
    Evaluate,
}

/// Collects a recipe while the instructions run, which takes far less time and stack than a row.
struct Draft<'a, const WORDS: usize> {
    abi: &'a Abi,
    /// That of the return address.
    column: u16,
    now: Saved<WORDS>,
    initial: Saved<WORDS>,
    /// Whether any rule so far was of a kind that a recipe cannot hold.
    is_unusual: bool,
}

#[derive(Clone, Copy)]
struct Saved<const WORDS: usize> {
    return_address: Packed,
    /// The word that each callee-saved register is in, counted from the CFA, or [`NOT_SAVED`].
    places: [[i16; 8]; WORDS],
}

const NOT_SAVED: i16 = i16::MAX;

impl<const WORDS: usize> WayOut<WORDS> {
    /// The way out at `pc`, and the rest of the row there.
    #[inline(always)]
    pub(crate) fn at(abi: &Abi, fde: &Fde<'_>, pc: u64) -> Result<(Self, Head)> {
        let now = Saved { return_address: Packed::SameValue, places: [[NOT_SAVED; 8]; WORDS] };
        let column = fde.return_address_register().0;
        let mut draft = Draft { abi, column, now, initial: now, is_unusual: false };
        let head = fde.run(pc, &mut draft)?;
        let way_out = match draft.finish(&head) {
            Some(recipe) if !fde.is_signal_frame() => Self::Recipe(recipe),
            _ if draft.now.return_address == Packed::Undefined => Self::Outermost,
            _ => Self::Evaluate,
        };
        Ok((way_out, head))
    }
}

impl<const WORDS: usize> Rules for Draft<'_, WORDS> {
    #[inline(always)]
    fn set(&mut self, register: u16, rule: Packed) -> Option<()> {
        if register == self.column {
            self.now.return_address = rule;
        }
        let place = match rule {
            Packed::Undefined | Packed::SameValue => Some(NOT_SAVED),
            Packed::AtOffset(offset) if offset % WORD as i32 == 0 => {
                i16::try_from(offset / WORD as i32).ok().filter(|&place| place != NOT_SAVED)
            }
            _ => None,
        };
        let pushed = self.abi.call_pushes && register == self.column;
        match (self.abi.callee_saved_index(register), place) {
            (Some(index), Some(place)) => self.now.places.as_flattened_mut()[index] = place,
            (None, Some(NOT_SAVED)) => {}
            _ => self.is_unusual |= !pushed && register < self.abi.registers.into(),
        }
        Some(())
    }

    #[inline(always)]
    fn restore(&mut self, register: u16) {
        if register == self.column {
            self.now.return_address = self.initial.return_address;
        }
        if let Some(index) = self.abi.callee_saved_index(register) {
            self.now.places.as_flattened_mut()[index] = self.initial.places.as_flattened()[index];
        }
    }

    #[inline(always)]
    fn keep_as_initial(&mut self) {
        self.initial = self.now;
    }
}

impl<const WORDS: usize> Draft<'_, WORDS> {
    #[inline(always)]
    fn finish(&self, head: &Head) -> Option<Recipe<WORDS>> {
        let (abi, base) = (self.abi, head.cfa_register?);
        let Packed::AtOffset(return_address) = self.now.return_address else { return None };
        if self.is_unusual
            || head.cfa_expression.is_some()
            || self.column != abi.return_address.into()
            || abi.call_pushes && i64::from(return_address) != -WORD
            || base >= abi.registers.into()
            || base == self.column
        {
            return None;
        }
        let places = &self.now.places.as_flattened()[..abi.callee_saved.len()];
        let save_area = places.iter().min()?.checked_sub(1)?;
        let mut saves = [0; WORDS];
        for (index, &place) in places.iter().enumerate().filter(|(_, place)| **place != NOT_SAVED) {
            let distance = u8::try_from(place.abs_diff(save_area)).ok()?;
            saves[index / 8] |= u64::from(distance) << (index % 8 * 8);
        }
        let cfa_offset = head.cfa_offset.try_into().ok()?;
        Some(Recipe { cfa_register: base as u8, cfa_offset, save_area, saves })
    }
}

impl<const WORDS: usize> Recipe<WORDS> {
    pub(crate) const NONE: Self =
        Self { cfa_register: 0, cfa_offset: 0, save_area: 0, saves: [0; WORDS] };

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
