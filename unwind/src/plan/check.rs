//! Checks columns against their row, and a recipe against the general evaluator, for tests and for the fuzzer.

use underpin_elf::Machine;

use super::abi::{AARCH64, I386, RISCV64, X86_64};
use super::{Columns, Thread, WayOut, evaluate, usual_recipe};
use crate::Pointer;
use crate::cfi::{Fde, Register, Row, Rule, UsualFde};

/// Memory in which every address holds something different.
pub(super) struct Scrambled;

pub(super) fn scramble(value: usize) -> usize {
    (value ^ value >> 31).wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

impl Thread for Scrambled {
    fn load(&self, address: usize, size: u8) -> Option<usize> {
        Some(scramble(address) & usize::MAX >> (64 - 8 * size))
    }

    fn pseudo_register(&self, _number: u16) -> Option<usize> {
        None
    }
}

/// Steps out of `row` in every way. Says whether its columns have a recipe, and whether the short cut
/// for usual prologues makes one.
///
/// # Panics
///
/// If the ways disagree.
pub fn check_recipe(machine: Machine, fde: &Fde<'_>, row: &Row<'_>) -> [bool; 2] {
    let abi = match machine {
        Machine::AARCH64 => &AARCH64,
        Machine::I386 => &I386,
        Machine::RISCV => &RISCV64,
        _ => &X86_64,
    };
    let mut columns = Columns::<{ RISCV64.columns() }>::EMPTY;
    columns
        .read(|register| abi.column(register), fde, row.range().start)
        .expect("the row was read");
    assert_eq!(
        (columns.head.args_size, columns.signing_key()),
        (row.args_size(), row.signing_key())
    );
    for (index, &rule) in columns.rules[..abi.columns()].iter().enumerate() {
        let expected = row.rule(Register(abi.register(index))).unwrap_or(Rule::SameValue);
        assert_eq!(row.unpack(rule), expected, "{row:?}");
    }

    let before: [usize; 98] = core::array::from_fn(|number| scramble(!number));
    let mut general = before;
    let caller = evaluate(abi, &columns, (fde.region, &fde.bases), &mut general, &Scrambled);
    let way_out = WayOut::<4>::of(abi, &columns);
    let column = fde.return_address_register();
    let is_last = abi.column(column.0).is_some() && row.rule(column) == Some(Rule::Undefined);
    assert_eq!(way_out == WayOut::Outermost, is_last, "{row:?}");
    let mut usual = None;
    if let Some(short) = UsualFde::at(fde.region, fde.address()) {
        let lsda = (short.lsda != 0).then_some(Pointer::Direct(short.lsda));
        assert_eq!(short.function..short.function.saturating_add(short.size), fde.range());
        assert_eq!((short.personality, lsda), (fde.personality(), fde.lsda()));
        usual = usual_recipe(abi, &short, row.range().start);
    }
    let (compiled, signed) = (
        if let WayOut::Recipe(recipe) = way_out { Some(recipe) } else { None },
        row.signing_key().is_some(),
    );
    assert!(
        usual.is_none_or(
            |(_, is_signed, args)| (is_signed, args as u64) == (signed, row.args_size())
        )
    );
    let recipes = [compiled, usual.map(|(recipe, ..)| recipe)];
    for recipe in recipes.iter().flatten() {
        let (caller, mut quick) =
            (caller.expect("a row that has a recipe can be evaluated"), before);
        let cfa = recipe.cfa(abi, before[usize::from(abi.stack_pointer)], &quick);
        let load = |address| Scrambled.load(address, abi.word).expect("all of it is readable");
        let return_address = recipe.restore(abi, cfa, &mut quick, load);
        quick[usize::from(abi.stack_pointer)] = cfa;
        quick[usize::from(abi.return_address)] = return_address;
        assert_eq!(
            (cfa, return_address, signed),
            (caller.cfa, caller.return_address, caller.signed),
            "{row:?}"
        );
        assert_eq!(quick, general, "{row:?}");
    }
    recipes.map(|recipe| recipe.is_some())
}
