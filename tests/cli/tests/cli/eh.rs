//! `underpin eh`, against the source, the compiler's assembly listing and readelf.

use std::collections::BTreeMap;
use std::path::PathBuf;

use crate::support::{
    assert_handlers_of_fixture, bare_library, binutils, handlers, items, json, peak_kilobytes,
    underpin,
};
use serde_json::{Value, json};
use xtask::paths::Scratch;
use xtask::{Fixture, Run, Target, fixture_path};

fn library(flags: &[&str]) -> PathBuf {
    bare_library("handlers.cc", &["-std=c++14"]).flags(flags).build()
}

fn hex(word: &str) -> u64 {
    u64::from_str_radix(word, 16).unwrap_or_else(|_| panic!("{word:?} is not hexadecimal"))
}

#[test]
fn each_kind_of_handler_is_named_however_the_file_was_linked() {
    let program = |flags: &[&str]| {
        let program = Fixture::program("handlers").source(fixture_path!("handlers.cc"));
        program.flags(["-std=c++14", "-DPROGRAM"]).flags(flags).build()
    };
    let libraries = [&["-m64"][..], &["-m32"], &["-s"], &["-m32", "-s"], &["-O2"]].map(library);
    let packed = library(&["-s", "-Wl,-z,pack-relative-relocs"]);
    let programs = [&["-pie"][..], &["-no-pie", "-fno-pie"], &["-static"]].map(program);
    for file in libraries.iter().chain(&programs).chain([&packed]) {
        assert_handlers_of_fixture(file);
        let promised = underpin(&["eh"]).arg(file).arg("promised").stdout();
        assert!(promised.contains("std::terminate (noexcept)"), "{promised}");
    }
}

#[test]
fn call_sites_are_those_of_the_assembly_listing() {
    for class in ["-m64", "-m32"] {
        let compile = Run::host(Target::CURRENT.gnu_tool("g++")).arg(fixture_path!("handlers.cc"));
        let listing =
            compile.args([class, "-std=c++14", "-O2", "-fPIC", "-S", "-dA", "-o-"]).stdout();
        // Keeping the assembler's local labels gives each one in the listing an address.
        let file = Fixture::library("liblisted.so").generated("listed.s", &listing);
        let file =
            file.flags([class, "-nostdlib", "-Wa,-L", "-Wl,--discard-none,--eh-frame-hdr"]).build();
        let symbols = binutils("nm", &["--defined-only"], &file);
        let labels: BTreeMap<_, _> = symbols
            .lines()
            .filter_map(|line| Some((line.rsplit(' ').next()?, hex(line.split(' ').next()?))))
            .collect();

        // A call site is listed as `.uleb128 LABEL-BASE`, for its start, its end and its pad.
        let lines: Vec<_> = listing.lines().collect();
        let label = |line: &str| labels.get(line.split(['\t', ' ', '-']).nth(2)?).copied();
        let sites = lines.windows(3).filter(|site| site[0].contains("# region"));
        let mut expected: Vec<_> = sites.map(|site| [0, 1, 2].map(|at| label(site[at]))).collect();
        expected.sort();

        let report = json("eh", &file, &[]);
        let sites = items(&report["functions"]).iter().flat_map(|f| items(&f["call_sites"]));
        let found: Vec<_> =
            sites.map(|site| ["from", "to", "target"].map(|key| site[key].as_u64())).collect();
        assert!(expected.len() >= 6, "{listing}");
        assert_eq!(found, expected);
    }
}

/// A row in readelf's notation: the CFA, and each register that is saved at an offset from it.
fn in_readelf_notation(row: &Value) -> BTreeMap<String, String> {
    let offset = |rule: &Value| rule["offset"].as_i64().unwrap();
    let cfa =
        row["cfa"]["register"].as_str().map(|base| format!("{base}{:+}", offset(&row["cfa"])));
    let saved =
        items(&row["registers"]).iter().filter(|rule| rule["kind"] == "at_offset").map(|rule| {
            let name = rule["register"].as_str().unwrap().replace("return address", "ra");
            (name, format!("c{:+}", offset(rule)))
        });
    saved.chain([("CFA".into(), cfa.unwrap_or("exp".into()))]).collect()
}

#[test]
fn unwind_rules_agree_with_readelf() {
    for file in [library(&["-m32"]), Target::CURRENT.system_library("libstdc++.so.6")] {
        let report = json("eh", &file, &["--all"]);
        let rows = items(&report["functions"]).iter().flat_map(|f| items(&f["rules"]));
        let ours: BTreeMap<_, _> = rows.map(|row| (row["from"].as_u64().unwrap(), row)).collect();

        let text = binutils("readelf", &["--debug-dump=frames-interp,no-follow-links"], &file);
        let fdes: Vec<_> = text.split("\n\n").filter(|record| record.contains(" FDE ")).collect();
        assert_eq!(report["fde_count"], fdes.len());
        let mut compared = 0;
        for fde in fdes {
            let mut lines = fde.trim().lines();
            let end = hex(lines.next().unwrap().rsplit("..").next().unwrap());
            let columns: Vec<_> = lines.next().unwrap_or("").split_whitespace().skip(1).collect();
            // Of two rows at one address, the later holds. A register's name in brackets is a note.
            let rows =
                lines.map(|line| line.split_once(' ').unwrap()).map(|(at, row)| (hex(at), row));
            for (&at, row) in rows.collect::<BTreeMap<_, _>>().range(..end) {
                let cells = columns
                    .iter()
                    .zip(row.split_whitespace().filter(|cell| !cell.starts_with('(')));
                let cells =
                    cells.filter(|(column, cell)| **column == "CFA" || cell.starts_with('c'));
                let expected = cells.map(|(column, cell)| (column.to_string(), cell.to_owned()));
                let (_, found) = ours.range(..=at).next_back().unwrap();
                assert_eq!(in_readelf_notation(found), expected.collect(), "{file:?} at {at:#x}");
                compared += 1;
            }
        }
        assert!(compared > 20, "{compared} rows in {file:?}");
    }
}

#[test]
fn address_is_followed_to_its_handler_even_with_no_symbols() {
    let scratch = Scratch::new("stripped");
    let file = library(&["-fvisibility=hidden"]);
    let site = &json("eh", &file, &["foo"])["functions"][0]["call_sites"][0];
    let address = format!("{:#x}", site["from"].as_u64().unwrap() + 1);
    let stripped = scratch.copy(&file, "stripped.so");
    binutils("strip", &[], &stripped);

    let lookup = &json("eh", &file, &[&address])["lookup"];
    assert_eq!([&lookup["name"], &lookup["symbol"]], ["foo()", "_Z3foov"]);
    let lookup = &json("eh", &stripped, &[&address])["lookup"];
    assert_eq!((&lookup["symbol"], &lookup["call_site"]), (&Value::Null, site));
    assert_eq!(site["actions"], json!([{"kind": "catch", "type": "char const*"}]));
    let text = underpin(&["eh"]).arg(&stripped).arg(&address[2..]).stdout();
    let steps: Vec<_> = text.lines().take(5).filter_map(|line| line.split(' ').next()).collect();
    assert_eq!(steps, ["pc", "FDE", "rules", "LSDA", "handler"], "{text}");

    for (place, advice) in [("foo", "give an address instead"), ("0x7f0000001000", "subtract")] {
        let outcome = underpin(&["eh"]).arg(&stripped).arg(place).outcome();
        assert!(!outcome.status.success() && outcome.stderr.contains(advice), "{outcome:?}");
    }
}

#[test]
fn function_is_found_by_any_of_its_spellings() {
    let file = library(&[]);
    for (query, count) in
        [("_Z3foov", 1), ("foo()", 1), ("overloaded", 2), ("outer::overloaded<int>", 1)]
    {
        assert_eq!(items(&json("eh", &file, &[query])["functions"]).len(), count, "{query}");
    }
    let outcome = underpin(&["eh"]).arg(&file).arg("overload").outcome();
    assert!(outcome.stderr.contains("similar:\n  int outer::overloaded<"), "{outcome:?}");
}

#[test]
fn rust_names_are_demangled() {
    let this_test = std::env::current_exe().unwrap();
    let name = "cli::eh::rust_names_are_demangled";
    assert_eq!(json("eh", &this_test, &[name])["functions"][0]["name"], name);
    assert!(handlers(&this_test, name).contains(&"cleanup".to_owned()));
}

#[test]
fn long_listing_takes_little_more_memory_than_a_short_one() {
    let file = Fixture::library("libmany.so").source(fixture_path!("many_functions.s")).build();
    let short = peak_kilobytes(&["eh"], &file);
    for listing in [&["eh", "--all"][..], &["eh", "--all", "--json"]] {
        let long = peak_kilobytes(listing, &file);
        assert!(long < 2 * short, "{listing:?} took {long} kB, against {short} kB");
    }
}
