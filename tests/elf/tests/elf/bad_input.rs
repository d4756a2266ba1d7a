//! Bad bytes give a typed error, never a panic.

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed, TestRunner};
use tests_elf::read_everything;
use underpin_elf::{Elf, Error, Format, Name, Part, SegmentKind, Text, Vaddr, Wanted};
use xtask::{Target, paths};

use crate::{dynamic, sample, samples};

#[test]
fn other_formats_are_named() {
    let system = |name| paths::read(Target::CURRENT.system_library(name));
    for (bytes, format) in [
        (Vec::new(), Format::Empty),
        (system("libc.so"), Format::LinkerScript),
        (system("libgcc.a"), Format::Archive),
        (b"#!/bin/sh\necho $INPUT\n".to_vec(), Format::Script),
        (b"MZ\x90\0".to_vec(), Format::Unknown),
    ] {
        assert_eq!(Elf::parse(&bytes).unwrap_err(), Error::NotElf(format));
    }
    let mut big = paths::read(sample(&[]));
    big[5] = 2;
    assert_eq!(Elf::parse(&big).unwrap_err(), Error::BigEndian);
}

#[test]
fn every_cut_through_the_segments_is_reported_as_truncation() {
    for file in samples() {
        let bytes = paths::read(file);
        let loads = Elf::parse(&bytes).unwrap().segments().loads();
        let end = loads.map(|segment| segment.offset + segment.file_size).max().unwrap();
        for len in 4..end as usize {
            assert!(matches!(Elf::parse(&bytes[..len]), Err(Error::Truncated(_))), "at {len}");
        }
    }
}

#[test]
fn wild_table_pointer_names_the_table() {
    let good = paths::read(sample(&[]));
    let table = dynamic(&good);
    let start = table.elf().segments().find(SegmentKind::DYNAMIC).unwrap().offset as usize;
    for (tag, part) in [
        (5, Part::Strings),
        (6, Part::Symbols),
        (7, Part::Relocations),
        (23, Part::Relocations),
        (25, Part::FunctionArray),
        (0x6fff_fef5, Part::HashTable),
        (0x6fff_fff0, Part::Versions),
        (0x6fff_fffc, Part::Versions),
    ] {
        let value = start + 16 * table.entries().position(|entry| entry.0 == tag).unwrap() + 8;
        let mut bad = good.clone();
        bad[value..value + 8].copy_from_slice(&0xdead_0000_u64.to_le_bytes());
        assert_eq!(read_everything(&bad)[0], Error::OutsideSegments(part, Vaddr(0xdead_0000)));
    }
}

#[test]
fn looped_hash_chain_ends() {
    let mut bytes = paths::read(sample(&["-Wl,--hash-style=sysv"]));
    let hash = Elf::parse(&bytes).unwrap().sections().unwrap().find(".hash").unwrap().unwrap();
    let links = hash.offset as usize + 8..hash.offset as usize + hash.bytes.len();
    bytes[links].chunks_mut(4).for_each(|link| link.copy_from_slice(&1_u32.to_le_bytes()));
    let symbols = dynamic(&bytes).symbols().unwrap();
    assert_eq!(symbols.find(&Name::new(b"absent"), Wanted::Default), None);
}

#[test]
fn damaged_files_never_panic() {
    // Damage goes where the bytes are not padding, and favours the values that overflow.
    let files = samples().into_iter().map(paths::read).map(|bytes| {
        assert_eq!(read_everything(&bytes), []);
        let used = |&at: &usize| bytes[at.saturating_sub(8)..at + 8].iter().any(|&byte| byte != 0);
        ((0..bytes.len() - 8).step_by(2).filter(used).collect::<Vec<_>>(), bytes)
    });
    let files: Vec<_> = files.collect();
    let edges = select(vec![0, 1, 0x7fff_ffff, 0xffff_ffff, 1 << 63, u64::MAX - 7, u64::MAX]);
    let damage = (any::<Index>(), prop_oneof![edges, 0..0x5000_u64, any::<u64>()], 1..=8_usize);
    let config = Config {
        cases: 10_000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    };
    let refused = std::cell::Cell::new(0);
    let strategy = (0..files.len(), prop::collection::vec(damage, 1..5));
    let result = TestRunner::new(config).run(&strategy, |(file, damage)| {
        let (places, mut bytes) = (&files[file].0, files[file].1.clone());
        for (place, value, len) in damage {
            bytes[*place.get(places)..][..len].copy_from_slice(&value.to_le_bytes()[..len]);
        }
        refused.set(refused.get() + u32::from(!read_everything(&bytes).is_empty()));
        Ok(())
    });
    result.unwrap();
    assert!(refused.get() > 1000, "the damage reached the checks only {refused:?} times");
}

#[test]
fn names_print_as_text() {
    let name = [b"a\x1b[2J\n\xff".as_slice(), "é\u{9b}\u{202e}".as_bytes()].concat();
    assert_eq!(Text(&name).to_string(), r"a\x1b[2J\x0a\xffé\u{9b}\u{202e}");
}
