//! Checks a recipe against the general evaluator, for tests and for the fuzzer.

use underpin_elf::Machine;

use super::abi::{AARCH64, X86_64};
use super::{Thread, WayOut, evaluate};
use crate::cfi::{Fde, Row, Rule};

/// Memory in which every address holds something different.
pub(super) struct Scrambled;

pub(super) fn scramble(value: u64) -> u64 {
    (value ^ value >> 31).wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

impl Thread for Scrambled {
    fn load(&self, address: u64, size: u8) -> Option<u64> {
        Some(scramble(address) & u64::MAX >> (64 - 8 * size))
    }

    fn pseudo_register(&self, _number: u16) -> Option<u64> {
        None
    }
}

/// Steps out of `row` both ways, and says whether it has a recipe.
///
/// # Panics
///
/// If the two ways disagree.
pub fn check_recipe(machine: Machine, fde: &Fde<'_>, row: &Row<'_>) -> bool {
    let abi = if machine == Machine::AARCH64 { &AARCH64 } else { &X86_64 };
    let column = fde.return_address_register();
    let before: [u64; 98] = core::array::from_fn(|number| scramble(!(number as u64)));
    let (mut general, mut quick) = (before, before);
    let caller = evaluate(abi, row, column, &mut general, &Scrambled);
    let (way_out, head) = WayOut::<3>::at(abi, fde, row.range().start).expect("the row was read");
    assert_eq!((head.args_size, head.signed), (row.args_size(), row.signing_key().is_some()));
    assert_eq!(way_out == WayOut::Outermost, row.rule(column) == Some(Rule::Undefined), "{row:?}");
    let WayOut::Recipe(recipe) = way_out else { return false };

    let caller = caller.expect("a row that has a recipe can be evaluated");
    let cfa = recipe.cfa(abi, before[usize::from(abi.stack_pointer)], &quick);
    let return_address = recipe.restore(abi, cfa, &mut quick, scramble);
    quick[usize::from(abi.stack_pointer)] = cfa;
    quick[usize::from(abi.return_address)] = return_address;
    assert_eq!((cfa, return_address), (caller.cfa, caller.return_address), "{row:?}");
    assert_eq!(row.signing_key().is_some(), caller.signed, "{row:?}");
    assert_eq!(quick, general, "{row:?}");
    true
}
