//! Every table, entry by entry, against what readelf prints.

use std::path::{Path, PathBuf};

use underpin_elf::{Elf, RelocationKind, SegmentKind, Symbol, Symbols};
use xtask::{Run, Target, paths};

use crate::{dynamic, samples};

fn files() -> Vec<PathBuf> {
    let system = ["libstdc++.so.6", "libc.so.6"].map(|name| Target::CURRENT.system_library(name));
    samples().into_iter().chain(system).collect()
}

/// readelf's lines, split into words.
fn readelf(option: &str, file: &Path) -> Vec<Vec<String>> {
    let readelf = Run::host(Target::CURRENT.gnu_tool("readelf")).env("LC_ALL", "C");
    let text = readelf.args(["--wide", "--sym-base=16", option]).arg(file).stdout();
    let words = |line: &str| line.split_whitespace().map(String::from).collect::<Vec<_>>();
    text.lines().map(words).filter(|words| !words.is_empty()).collect()
}

fn hex(word: &str) -> Option<u64> {
    u64::from_str_radix(word.trim_start_matches("0x"), 16).ok()
}

#[test]
fn segments_agree() {
    for file in files() {
        let rows = readelf("--segments", &file);
        let rows = rows.iter().filter(|row| row.len() >= 8 && row[1].starts_with("0x"));
        let expected: Vec<_> = rows
            .map(|row| {
                let numbers = [1, 2, 4, 5, row.len() - 1].map(|at| hex(&row[at]).unwrap());
                let flags = row[6..row.len() - 1].concat();
                (row[0] == "LOAD", numbers, ['R', 'W', 'E'].map(|flag| flags.contains(flag)))
            })
            .collect();
        let bytes = paths::read(&file);
        let found = Elf::parse(&bytes).unwrap().segments().iter().map(|s| {
            let flags = [s.permissions.read, s.permissions.write, s.permissions.execute];
            let numbers = [s.offset, s.vaddr.0, s.file_size, s.mem_size, s.align];
            (s.kind == SegmentKind::LOAD, numbers, flags)
        });
        assert_eq!(found.collect::<Vec<_>>(), expected, "{file:?}");
    }
}

fn describe(symbols: &Symbols<'_>, symbol: &Symbol) -> (u64, u64, bool, String) {
    let name = symbols.name(symbol).unwrap().to_str().unwrap().to_owned();
    (symbol.value(), symbol.size(), symbol.is_defined(), name)
}

#[test]
fn dynamic_symbols_and_their_versions_agree() {
    for file in files() {
        let rows = readelf("--dyn-syms", &file);
        let rows = rows.iter().filter(|row| row[0].ends_with(':') && row[0] != "Num:");
        let expected = rows.map(|row| {
            let name = row.get(7).cloned().unwrap_or_default();
            (hex(&row[1]).unwrap(), hex(&row[2]).unwrap(), row[6] != "UND", name)
        });
        let bytes = paths::read(&file);
        let dynamic = dynamic(&bytes);
        let (all, index) = (dynamic.all_symbols().unwrap(), dynamic.symbols().unwrap());
        let found = all.iter().map(|(number, symbol)| {
            let mut row = describe(&all, &symbol);
            let has = index.version(number).unwrap();
            if let Some(version) = has.index() {
                let version = dynamic.versions().unwrap().get(version).unwrap();
                let name = version.name.to_str().unwrap();
                let at = if has.is_hidden() || version.library.is_some() { "@" } else { "@@" };
                // The symbol that stands for a version is printed without it.
                if name != row.3 {
                    row.3 += &format!("{at}{name}");
                }
            }
            row
        });
        assert_eq!(found.collect::<Vec<_>>(), expected.collect::<Vec<_>>(), "{file:?}");
    }
}

#[test]
fn relocations_agree() {
    use RelocationKind::*;
    let mut kinds_seen = Vec::new();
    for file in files() {
        let rows = readelf("--relocs", &file);
        let bytes = paths::read(&file);
        let dynamic = dynamic(&bytes);
        let word = dynamic.elf().class().word_size();

        let entries = rows.iter().filter(|row| row.get(2).is_some_and(|w| w.starts_with("R_")));
        let found = dynamic.relocations().unwrap().chain(dynamic.plt_relocations().unwrap());
        assert_eq!(found.clone().count(), entries.clone().count(), "{file:?}");
        for (found, row) in found.zip(entries) {
            let kind = match row[2].trim_start_matches("R_X86_64_").trim_start_matches("R_386_") {
                "RELATIVE" => Relative,
                "IRELATIVE" => IndirectRelative,
                "64" | "32" => Absolute,
                "GLOB_DAT" => GlobalData,
                "JUMP_SLOT" => JumpSlot,
                "DTPMOD64" | "TLS_DTPMOD32" => TlsModule,
                "DTPOFF64" | "TLS_DTPOFF32" => TlsOffset,
                "TPOFF64" | "TLS_TPOFF" => TlsStatic,
                "TLSDESC" | "TLS_DESC" => TlsDescriptor,
                other => panic!("{file:?} has an unexpected {other}"),
            };
            let symbol = hex(&row[1]).unwrap() >> if word == 8 { 32 } else { 8 };
            let sign = if row[row.len() - 2] == "-" { -1 } else { 1 };
            let addend = (word == 8).then(|| sign * hex(&row[row.len() - 1]).unwrap() as i64);
            assert_eq!(
                (found.address.0, found.kind, u64::from(found.symbol), found.addend),
                (hex(&row[0]).unwrap(), kind, symbol, addend),
                "{file:?}"
            );
            if !kinds_seen.contains(&kind) {
                kinds_seen.push(kind);
            }
        }
    }
    assert_eq!(kinds_seen.len(), 9, "the samples cover every kind above: {kinds_seen:?}");
}

#[test]
fn packed_relocations_are_those_of_the_unpacked_link() {
    for class in ["-m64", "-m32"] {
        // Where the relocated words of `pointers` are: those in REL or RELA, and those in RELR.
        let relative = |flags: &[&str]| {
            let bytes = paths::read(crate::sample(flags));
            let dynamic = dynamic(&bytes);
            let name = underpin_elf::Name::new(b"pointers");
            let array = dynamic.symbols().unwrap().find(&name, underpin_elf::Wanted::Default);
            let array = array.unwrap().1;
            let plain = dynamic.relocations().unwrap();
            let plain = plain.filter(|r| r.kind == RelocationKind::Relative).map(|r| r.address);
            let packed = dynamic.relative_addresses().unwrap();
            let offsets = |addresses: Vec<underpin_elf::Vaddr>| {
                let offsets = addresses.into_iter().map(|at| at.0.wrapping_sub(array.value()));
                offsets.filter(|&offset| offset < array.size()).collect::<Vec<_>>()
            };
            (offsets(plain.collect()), offsets(packed.collect()))
        };
        let (plain, none) = relative(&[class]);
        assert_eq!((plain.len(), none.len()), (90, 0));
        assert_eq!(relative(&[class, "-Wl,-z,pack-relative-relocs"]), (none, plain));
    }
}

#[test]
fn names_build_id_and_unwind_index_agree() {
    for file in files() {
        let bytes = paths::read(&file);
        let dynamic = dynamic(&bytes);
        let last_words = |option, marker: &str| -> Vec<String> {
            let rows = readelf(option, &file).into_iter();
            let rows = rows.filter(|row| row.iter().any(|word| word == marker));
            rows.map(|row| row[row.len() - 1].trim_matches(['[', ']']).to_owned()).collect()
        };
        let needed = dynamic.needed().map(|name| name.unwrap().to_str().unwrap());
        assert_eq!(needed.collect::<Vec<_>>(), last_words("--dynamic", "(NEEDED)"));
        let soname = dynamic.soname().unwrap().unwrap().to_str().unwrap();
        assert_eq!(last_words("--dynamic", "(SONAME)"), [soname]);

        let elf = dynamic.elf();
        let id = elf.build_id().unwrap().unwrap().iter().map(|byte| format!("{byte:02x}"));
        assert_eq!(last_words("--notes", "ID:"), [id.collect::<String>()]);
        let section = elf.sections().unwrap().find(".eh_frame_hdr").unwrap().unwrap();
        assert_eq!(elf.eh_frame_hdr().unwrap(), Some((section.address, section.bytes)));
    }
}
