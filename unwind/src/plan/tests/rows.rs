use std::collections::BTreeMap;
use std::vec::Vec;
use std::{fs, vec};

use gimli::{BaseAddresses, EhFrameOffset, LittleEndian, RegisterRule, UnwindSection, Vendor};
use proptest::prelude::*;
use underpin_elf::{Elf, Machine, Vaddr};
use xtask::Target;

use crate::cfi::{CfaRule, EhFrame, EhFrameHdr, Fde, Register, Row, Rule, SigningKey};
use crate::plan::abi::{AARCH64, X86_64};
use crate::plan::check::check_recipe;
use crate::{ErrorKind, Region};

const SIGN_STATE: gimli::Register = gimli::AArch64::RA_SIGN_STATE;

/// Requires our rows to be `gimli`'s, at both ends of each. `None` if `gimli` cannot read them.
fn compare_with_gimli(bytes: &[u8], address: u64, machine: Machine, fde: &Fde<'_>) -> Option<()> {
    let mut section = gimli::EhFrame::new(bytes, LittleEndian);
    section.set_vendor(if machine == Machine::AARCH64 { Vendor::AArch64 } else { Vendor::Default });
    section.set_address_size(if machine == Machine::I386 { 4 } else { 8 });
    let bases = BaseAddresses::default().set_eh_frame(address);
    let offset = EhFrameOffset((fde.address() - address) as usize);
    let theirs = section.fde_from_offset(&bases, offset, gimli::EhFrame::cie_from_offset).ok()?;
    assert_eq!(fde.range(), theirs.initial_address()..theirs.end_address());
    assert_eq!(fde.is_signal_frame(), theirs.is_signal_trampoline());

    let expression = |e: gimli::UnwindExpression<usize>| &bytes[e.offset..][..e.length];
    let mut context = gimli::UnwindContext::new();
    let mut table = theirs.rows(&section, &bases, &mut context).ok()?;
    while let Some(expected) = table.next_row().ok()? {
        let cfa = match *expected.cfa() {
            gimli::CfaRule::RegisterAndOffset { register, offset } => {
                CfaRule::RegisterOffset(Register(register.0), offset)
            }
            gimli::CfaRule::Expression(e) => CfaRule::Expression(expression(e)),
        };
        let rules = expected.registers().filter_map(|(register, rule)| {
            let rule = match *rule {
                RegisterRule::Undefined => Rule::Undefined,
                RegisterRule::SameValue => Rule::SameValue,
                RegisterRule::Offset(offset) => Rule::AtOffset(offset),
                RegisterRule::ValOffset(offset) => Rule::IsOffset(offset),
                RegisterRule::Register(other) => Rule::InRegister(Register(other.0)),
                RegisterRule::Expression(e) => Rule::AtExpression(expression(e)),
                RegisterRule::ValExpression(e) => Rule::IsExpression(expression(e)),
                _ => return None,
            };
            Some((Register(register.0), rule))
        });
        let rules: BTreeMap<_, _> = rules.collect();
        let signed = expected.register(SIGN_STATE) == Some(RegisterRule::Constant(1));
        let range = expected.start_address()..expected.end_address().min(fde.range().end);
        for pc in [range.start, range.end - 1].into_iter().filter(|pc| range.contains(pc)) {
            let row = fde.row_at(pc).unwrap();
            let ours = (row.range(), row.cfa(), row.rules().collect(), row.signing_key().is_some());
            assert_eq!(ours, (range.clone(), cfa, rules.clone(), signed), "at {pc:#x}");
        }
    }
    Some(())
}

fn check_every_row_of(library: &str) {
    let file = fs::read(Target::tested().system_library(library)).unwrap();
    let elf = Elf::parse(&file).unwrap();
    let (address, bytes) = elf.eh_frame_hdr().unwrap().unwrap();
    let index = EhFrameHdr::parse(Region::new(address.0, bytes, elf.machine())).unwrap();
    let bytes = elf.bytes_from(Vaddr(index.eh_frame())).unwrap();
    let section = EhFrame::new(Region::new(index.eh_frame(), bytes, elf.machine()));

    let (mut fdes, mut rows, mut recipes, mut usual) = (0, 0, 0, 0);
    for fde in section.fdes().map(Result::unwrap) {
        assert_eq!(index.find(&section, fde.range().end - 1).unwrap().address(), fde.address());
        compare_with_gimli(bytes, index.eh_frame(), elf.machine(), &fde).expect("gimli reads it");
        for row in fde.rows().map(Result::unwrap) {
            let saves_return_address = row.rule(fde.return_address_register()).is_some();
            rows += u32::from(saves_return_address);
            let [has_recipe, is_usual] = check_recipe(elf.machine(), &fde, &row).map(u32::from);
            (recipes, usual) = (recipes + has_recipe, usual + is_usual);
        }
        fdes += 1;
    }
    // Most C code for RISC-V has no tables.
    let least = if elf.machine() == Machine::RISCV { 500 } else { 1000 };
    assert!(fdes > least && Some(fdes) == index.fde_count(), "{fdes} FDEs");
    assert!(recipes > rows / 100 * 99, "only {recipes} of {rows} rows have a recipe");
    assert!(usual > rows / 100 * 90, "only {usual} of {rows} rows take the short cut");
}

#[test]
fn every_row_of_libstdcxx_agrees_with_gimli_and_with_its_recipe() {
    check_every_row_of("libstdc++.so.6");
}

#[test]
fn every_row_of_libc_agrees_with_gimli_and_with_its_recipe() {
    check_every_row_of("libc.so.6");
}

/// A CIE whose FDEs have absolute addresses, and an FDE for 0x1000 to 0x1100.
fn section(machine: Machine, letters: &str, instructions: &[u8]) -> Vec<u8> {
    let record = |body: Vec<u8>| [&(body.len() as u32).to_le_bytes(), &body[..]].concat();
    let (column, initial): (u8, &[u8]) = match machine {
        Machine::AARCH64 => (30, &[0x0c, 31, 0]),
        _ => (16, &[0x0c, 7, 8, 0x90, 1]),
    };
    let cie =
        record([b"\0\0\0\0\x01z", letters.as_bytes(), &[0, 1, 0x78, column, 0], initial].concat());
    let id = (cie.len() as u32 + 4).to_le_bytes();
    let fde = [&id[..], &0x1000_u64.to_le_bytes(), &0x100_u64.to_le_bytes(), &[0], instructions];
    [cie, record(fde.concat())].concat()
}

/// The same as a compiler would write it, for a section at 0x8000.
fn usual_section(machine: Machine, data_alignment: u8, instructions: &[u8]) -> Vec<u8> {
    let record = |body: Vec<u8>| [&(body.len() as u32).to_le_bytes(), &body[..]].concat();
    let abi = if machine == Machine::AARCH64 { &AARCH64 } else { &X86_64 };
    let parameters = [1, data_alignment, abi.return_address, 1, 0x1b];
    let cie = record([b"\0\0\0\0\x01zR\0", &parameters[..], abi.initial_instructions[0]].concat());
    let fields = [cie.len() as i32 + 4, 0x1000 - 0x8008 - cie.len() as i32, 0x100];
    let fde = [fields.map(i32::to_le_bytes).as_flattened(), &[0], instructions].concat();
    [cie, record(fde)].concat()
}

/// Only what the short cut for prologues reads, with operands on both sides of its limits.
fn prologue_instruction() -> impl Strategy<Value = Vec<u8>> {
    let register = || proptest::sample::select(vec![3_u8, 6, 7, 12, 15, 16, 19, 29, 30, 30, 31]);
    let number = || {
        prop_oneof![
            (0_u8..0x80).prop_map(|only| vec![only]),
            (0x80_u8.., 0_u8..5).prop_map(|(low, high)| vec![low, high])
        ]
    };
    prop_oneof![
        4 => (0x40_u8..0x48).prop_map(|advance| vec![advance]),
        1 => (2_u8..=3, 0_u8..20).prop_map(|(op, advance)| vec![op, advance, 0]),
        3 => (register(), number()).prop_map(|(register, at)| [vec![0x80 | register], at].concat()),
        1 => register().prop_map(|register| vec![0xc0 | register]),
        2 => number().prop_map(|offset| [vec![0x0e], offset].concat()),
        1 => (register(), number()).prop_map(|(base, offset)| [vec![0x0c, base], offset].concat()),
        1 => number().prop_map(|size| [vec![0x2e], size].concat()),
        1 => register().prop_map(|register| vec![0x0d, register]),
        3 => proptest::sample::select(vec![0x0a, 0x0a, 0x0b, 0x2d]).prop_map(|op| vec![op]),
    ]
}

fn only_fde(bytes: &[u8], machine: Machine) -> Fde<'_> {
    EhFrame::new(Region::new(0x8000, bytes, machine)).find(0x1000).unwrap()
}

/// Mostly what prologues are made of, so that many rows have recipes.
fn instruction(machine: Machine) -> impl Strategy<Value = Vec<u8>> {
    let registers = match machine {
        Machine::AARCH64 => vec![0, 19, 20, 28, 29, 30, 30, 31, 72, 79, 100],
        _ => vec![0, 3, 6, 7, 12, 13, 14, 15, 16, 17, 40],
    };
    let register = || proptest::sample::select(registers.clone());
    let toggle = if machine == Machine::AARCH64 { 0x2d } else { 0 };
    prop_oneof![
        8 => (0x40_u8..0x48).prop_map(|advance| vec![advance]),
        12 => (register(), 0_u8..0x80).prop_map(|(register, at)| vec![0x11, register, at]),
        2 => (register(), any::<u8>(), 0_u8..8).prop_map(|(r, low, high)| vec![0x05, r, low | 0x80, high]),
        4 => (0x06_u8..=0x08, register()).prop_map(|(op, register)| vec![op, register]),
        4 => (register(), 0_u8..0x80).prop_map(|(register, offset)| vec![0x0c, register, offset]),
        2 => register().prop_map(|register| vec![0x0d, register]),
        2 => (0_u8..0x80).prop_map(|offset| vec![0x13, offset]),
        3 => Just(vec![0x0a]),
        2 => Just(vec![0x0b]),
        1 => Just(vec![toggle]),
        1 => (register(), register()).prop_map(|(to, from)| vec![0x09, to, from]),
        1 => (0x14_u8..=0x15, register()).prop_map(|(op, register)| vec![op, register, 2]),
        1 => register().prop_map(|register| vec![0x10, register, 2, 0x23, 8]),
    ]
}

fn programs() -> impl Strategy<Value = (Machine, Vec<Vec<u8>>)> {
    let with = |machine| (Just(machine), proptest::collection::vec(instruction(machine), 0..24));
    prop_oneof![with(Machine::X86_64), with(Machine::AARCH64)]
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 500,
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn random_rows_of_either_machine_agree((machine, instructions) in programs()) {
        let bytes = section(machine, "", &instructions.concat());
        let fde = only_fde(&bytes, machine);
        // `gimli` gives up on deep nesting, and both of us on a state that was never remembered.
        compare_with_gimli(&bytes, 0x8000, machine, &fde);
        for row in fde.rows().flatten() {
            check_recipe(machine, &fde, &row);
        }
    }

    #[test]
    fn short_cut_agrees_with_the_general_reader_even_on_damaged_records(
        instructions in proptest::collection::vec(prologue_instruction(), 0..12),
        damage in proptest::collection::vec(any::<(proptest::sample::Index, u8)>(), 0..2),
    ) {
        for (machine, alignment) in [Machine::X86_64, Machine::AARCH64].into_iter().flat_map(|m| [(m, 0x78), (m, 0x7c)]) {
            let saves_return_address = if machine == Machine::AARCH64 { vec![0x9e, 2] } else { vec![] };
            let mut bytes = usual_section(machine, alignment, &[saves_return_address, instructions.concat()].concat());
            for (place, byte) in &damage {
                *place.get_mut(&mut bytes) = *byte;
            }
            for fde in EhFrame::new(Region::new(0x8000, &bytes, machine)).fdes().flatten() {
                fde.rows().flatten().for_each(|row| _ = check_recipe(machine, &fde, &row));
            }
        }
    }

    #[test]
    fn damaged_records_give_errors_and_never_panic(
        (machine, instructions) in programs(),
        damage in proptest::collection::vec(any::<(proptest::sample::Index, u8)>(), 1..4),
    ) {
        let mut bytes = section(machine, "S", &instructions.concat());
        for (place, byte) in damage {
            *place.get_mut(&mut bytes) = byte;
        }
        for fde in EhFrame::new(Region::new(0x8000, &bytes, machine)).fdes().flatten() {
            for row in fde.rows().flatten() {
                assert!(fde.range().contains(&row.range().start));
                check_recipe(machine, &fde, &row);
            }
        }
    }
}

fn row_after<R>(
    machine: Machine,
    letters: &str,
    code: &[u8],
    look: impl Fn(Row<'_>) -> R,
) -> Result<R, ErrorKind> {
    let bytes = section(machine, letters, code);
    only_fde(&bytes, machine).row_at(0x10ff).map(look).map_err(|error| error.kind())
}

#[test]
fn remembered_states_nest_to_any_depth() {
    let remember = (0..100).flat_map(|offset| [0x0e, offset, 0x0a]);
    let code: Vec<u8> = remember.chain([0x0b; 60]).collect();
    let cfa = row_after(Machine::X86_64, "", &code, |row| {
        row.cfa() == CfaRule::RegisterOffset(Register(7), 40)
    });
    assert_eq!(cfa, Ok(true));
}

#[test]
fn size_of_pushed_arguments_outlives_a_restored_state() {
    let code = [0x2e, 8, 0x0a, 0x2e, 32, 0x0b];
    assert_eq!(row_after(Machine::X86_64, "", &code, |row| row.args_size()), Ok(32));
}

#[test]
fn return_address_may_be_signed_with_either_key() {
    let key = |letters| row_after(Machine::AARCH64, letters, &[0x2d], |row| row.signing_key());
    assert_eq!([key(""), key("BG")], [Ok(Some(SigningKey::A)), Ok(Some(SigningKey::B))]);
}

#[test]
fn bad_instructions_are_refused() {
    let too_many_rules: Vec<u8> = (0..60).flat_map(|register| [0x07, register]).collect();
    for code in [&[0x0b][..], &[0x2d], &[0x3f, 0], &[0x0c, 7], &[0x0f, 9, 0x30], &too_many_rules] {
        assert_eq!(
            row_after(Machine::X86_64, "", code, |_| ()),
            Err(ErrorKind::BadRule),
            "{code:x?}"
        );
    }
}
