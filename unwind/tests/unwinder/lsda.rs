use proptest::prelude::*;
use underpin_unwind::lsda::{Action, Lsda};
use underpin_unwind::{Error, ErrorKind, Machine, Pointer, Region};

const ADDRESS: u64 = 0x2000;
const FUNCTION: u64 = 0x1000;

#[rustfmt::skip]
const TABLE: [u8; 37] = [
    // No base for landing pads; types are indirect and relative, and end 31 bytes on.
    0xff, 0x9b, 31,
    // Call sites: nothing to do; a cleanup; a chain that starts at the third action.
    0x01, 12, 0x04, 4, 0, 0, 0x10, 4, 0x40, 0, 0x14, 8, 0x50, 5,
    // Actions, last first: a specification; catch (...); catch of type 1. Then padding.
    0x7f, 0, 2, 0x7d, 1, 0x7d, 0, 0, 0,
    // Types 2 and 1.
    0, 0, 0, 0, 0xe2, 0xff, 0xff, 0xff,
    // The specification's list.
    1, 2, 0,
];

fn parse(bytes: &[u8], machine: Machine) -> Result<Lsda<'_>, Error> {
    Lsda::parse(Region::new(ADDRESS, bytes, machine), FUNCTION)
}

#[test]
fn table_reads_as_sites_actions_types_and_specifications() -> Result<(), Error> {
    for machine in [Machine::X86_64, Machine::I386] {
        let lsda = parse(&TABLE, machine)?;
        let rows = lsda.call_sites().map(|site| {
            let site = site?;
            Ok((site.range(), site.landing_pad(), lsda.actions(&site).collect::<Result<_, _>>()?))
        });
        let chain = vec![Action::Catch(1), Action::Catch(2), Action::Specification(1)];
        let expected = [
            (0x1004..0x1008, None, vec![]),
            (0x1010..0x1014, Some(0x1040), vec![Action::Cleanup]),
            (0x1014..0x101c, Some(0x1050), chain),
        ];
        assert_eq!(rows.collect::<Result<Vec<_>, Error>>()?, expected);
        assert_eq!(
            [lsda.type_entry(1)?, lsda.type_entry(2)?],
            [Some(Pointer::Indirect(ADDRESS)), None]
        );
        assert_eq!(lsda.specification(1).collect::<Result<Vec<_>, _>>()?, [1, 2]);
    }
    Ok(())
}

#[test]
fn address_between_call_sites_has_none() -> Result<(), Error> {
    let lsda = parse(&TABLE, Machine::X86_64)?;
    let listed = [0x1003, 0x1004, 0x1008, 0x101b, 0x101c]
        .map(|pc| lsda.call_site_at(pc).map(|s| s.is_some()));
    assert_eq!(listed, [false, true, false, true, false].map(Ok));
    Ok(())
}

#[test]
fn chain_of_actions_that_loops_ends_in_an_error() -> Result<(), Error> {
    let mut table = TABLE;
    table[18] = 3;
    let lsda = parse(&table, Machine::X86_64)?;
    let last = lsda.actions(&lsda.call_site_at(0x1014)?.unwrap()).last().unwrap();
    assert_eq!(last, Err(Error::new(ErrorKind::BadLsda, ADDRESS)));
    Ok(())
}

#[test]
fn truncated_table_names_the_first_missing_byte() -> Result<(), Error> {
    let last = parse(&TABLE[..11], Machine::X86_64)?.call_sites().last().unwrap();
    assert_eq!(last, Err(Error::new(ErrorKind::Truncated, ADDRESS + 11)));
    Ok(())
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn damaged_table_is_read_to_an_end(damage: [(proptest::sample::Index, u8); 2], number: u64) {
        let mut table = TABLE;
        damage.into_iter().for_each(|(place, byte)| *place.get_mut(&mut table) = byte);
        let Ok(lsda) = parse(&table, Machine::X86_64) else { return Ok(()) };
        prop_assert!(lsda.call_sites().count() <= table.len());
        for site in lsda.call_sites().flatten() {
            prop_assert!(lsda.actions(&site).take(100).filter(Result::is_err).count() <= 1);
        }
        prop_assert!(lsda.type_entry(0).is_err() && lsda.specification(number).count() <= table.len());
    }
}
