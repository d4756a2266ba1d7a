//! Makes a recipe straight from the instructions that compilers emit for a prologue.
//!
//! This is only a short cut: where it gives `None`, the rules are read into
//! [`Columns`](super::Columns), and the recipe is made from those.

use gimli::constants::{self as dw, DwCfa};

use super::{Abi, Recipe};
use crate::cfi::{ADVANCE_LOC, OFFSET, OPERAND_BITS, RESTORE, UsualFde};

/// A recipe can hold the registers that are saved in this many words below the CFA.
const SAVE_AREA: u8 = u8::MAX;

/// The recipe at `pc`, whether the return address is signed there, and how many bytes of arguments
/// have been pushed.
#[inline(always)]
pub(crate) fn usual_recipe<const WORDS: usize>(
    abi: &Abi,
    fde: &UsualFde<'_>,
    pc: u64,
) -> Option<(Recipe<WORDS>, bool, usize)> {
    let [code_alignment, data_alignment, column] = fde.parameters;
    let is_usual = abi.initial_instructions.iter().any(|&usual| {
        let parts = fde.initial_instructions.split_at_checked(usual.len());
        parts.is_some_and(|(initial, rest)| initial == usual && rest.iter().all(|&nop| nop == 0))
    });
    (is_usual && column == abi.return_address && fde.covers(pc)).then_some(())?;
    // These are minus a word and minus half a word, as signed LEB128.
    let alignments = [0x80 - abi.word, 0x80 - abi.word / 2];
    let half_words = alignments.iter().position(|&usual| data_alignment == usual)?;
    // Where a call pushes, the initial instructions are scaled too.
    (half_words == 0 || !abi.call_pushes).then_some(())?;

    let mut recipe = Recipe {
        cfa_register: abi.stack_pointer,
        cfa_offset: if abi.call_pushes { abi.word.into() } else { 0 },
        save_area: -i16::from(SAVE_AREA),
        saves: [0; WORDS],
    };
    let (mut signed, mut remembered, mut code) = (false, None, fde.instructions);
    let (mut distance, mut args_size) = (pc - fde.function, 0);
    while let Some([byte]) = take(&mut code) {
        let advance = match DwCfa(byte) {
            DwCfa(ADVANCE_LOC..OFFSET) => (byte & OPERAND_BITS).into(),
            dw::DW_CFA_advance_loc1 => u8::from_le_bytes(take(&mut code)?).into(),
            dw::DW_CFA_advance_loc2 => u16::from_le_bytes(take(&mut code)?).into(),
            DwCfa(OFFSET..RESTORE) => {
                let factor = number(&mut code)?;
                let words =
                    u8::try_from(factor >> half_words).ok().filter(|&words| words < SAVE_AREA);
                (factor >> half_words << half_words == factor).then_some(())?;
                set(abi, &mut recipe, byte & OPERAND_BITS, SAVE_AREA - words?)?;
                0
            }
            opcode => {
                match opcode {
                    DwCfa(RESTORE..) => set(abi, &mut recipe, byte & OPERAND_BITS, 0)?,
                    dw::DW_CFA_nop => {}
                    dw::DW_CFA_def_cfa_offset => recipe.cfa_offset = number(&mut code)?,
                    dw::DW_CFA_GNU_args_size => args_size = number(&mut code)? as usize,
                    dw::DW_CFA_def_cfa_register => [recipe.cfa_register] = take(&mut code)?,
                    dw::DW_CFA_def_cfa => {
                        ([recipe.cfa_register], recipe.cfa_offset) =
                            (take(&mut code)?, number(&mut code)?)
                    }
                    dw::DW_CFA_remember_state if remembered.is_none() => {
                        remembered = Some((recipe, signed))
                    }
                    dw::DW_CFA_restore_state => (recipe, signed) = remembered.take()?,
                    dw::DW_CFA_AARCH64_negate_ra_state if abi.sign_state.is_some() => {
                        signed = !signed
                    }
                    _ => return None,
                }
                // A larger number could be the first of several bytes.
                (recipe.cfa_register < abi.registers).then_some(0)?
            }
        };
        match distance.checked_sub(u64::from(code_alignment) * advance) {
            Some(left) => distance = left,
            None => break,
        }
    }
    let has_return_address = abi.call_pushes || {
        let index = abi.callee_saved.iter().position(|&saved| saved == abi.return_address)?;
        (recipe.saves[index / 8] >> (index % 8 * 8)) as u8 != 0
    };
    (has_return_address && recipe.cfa_register != abi.return_address)
        .then_some((recipe, signed, args_size))
}

#[inline(always)]
fn set<const WORDS: usize>(
    abi: &Abi,
    recipe: &mut Recipe<WORDS>,
    register: u8,
    place: u8,
) -> Option<()> {
    let index = abi.callee_saved.iter().position(|&saved| saved == register)?;
    let (word, shift) = (recipe.saves.get_mut(index / 8)?, index % 8 * 8);
    *word = *word & !(0xff << shift) | u64::from(place) << shift;
    Some(())
}

#[inline(always)]
fn take<const N: usize>(code: &mut &[u8]) -> Option<[u8; N]> {
    let first;
    (first, *code) = code.split_first_chunk()?;
    Some(*first)
}

/// A LEB128 number of one or two bytes.
#[inline(always)]
fn number(code: &mut &[u8]) -> Option<i32> {
    match take(code)? {
        [only @ ..0x80] => Some(only.into()),
        [low] => take(code)
            .filter(|&[high]| high < 0x80)
            .map(|[high]| i32::from(high) << 7 | i32::from(low & 0x7f)),
    }
}
