//! Finding symbols by name and version, and doing so with no section headers.

use underpin_elf::{Class, Elf, Name, SymbolKind, Wanted};
use xtask::{Target, paths};

use crate::{dynamic, samples};

#[test]
fn each_kind_of_reference_gets_its_version() {
    for file in samples() {
        let bytes = paths::read(&file);
        let dynamic = dynamic(&bytes);
        let full = dynamic.elf().sections().unwrap().symbols().unwrap().unwrap();
        let address_of = |name: &str| {
            let mut symbols = full.iter().map(|(_, symbol)| symbol);
            symbols.find(|s| full.name(s).unwrap().to_str() == Ok(name)).unwrap().address()
        };
        for (name, wanted, expected) in [
            ("twice", Wanted::Default, Some("twice_new")),
            ("twice", Wanted::Oldest, Some("twice_old")),
            ("twice", Wanted::Version(c"V1"), Some("twice_old")),
            ("twice", Wanted::Exactly(c"V2"), Some("twice_new")),
            ("twice", Wanted::Version(c"V3"), None),
            ("recent", Wanted::Oldest, Some("recent")),
            ("retired", Wanted::Default, None),
            ("retired", Wanted::Oldest, None),
            ("retired", Wanted::Version(c"V2"), Some("retired_old")),
            ("plain", Wanted::Version(c"V1"), Some("plain")),
            ("plain", Wanted::Exactly(c"V1"), None),
            ("plai", Wanted::Default, None),
            ("imported_function", Wanted::Default, None),
        ] {
            let found = dynamic.symbols().unwrap().find(&Name::new(name.as_bytes()), wanted);
            let found = found.map(|(_, symbol)| symbol.address());
            assert_eq!(found, expected.map(address_of), "{name} {wanted:?} in {file:?}");
        }
    }
}

#[test]
fn every_export_of_libstdcxx_is_found_through_the_hash_table() {
    let bytes = paths::read(Target::CURRENT.system_library("libstdc++.so.6"));
    let dynamic = dynamic(&bytes);
    let (index, versions) = (dynamic.symbols().unwrap(), dynamic.versions().unwrap());
    let mut count = 0;
    for (number, symbol) in dynamic.all_symbols().unwrap().iter().filter(|s| s.1.is_defined()) {
        let version = versions.get(index.version(number).unwrap().index().unwrap()).unwrap();
        let name = Name::new(index.name(&symbol).unwrap().to_bytes());
        assert_eq!(index.find(&name, Wanted::Exactly(version.name)), Some((number, symbol)));
        count += 1;
    }
    assert!(count > 5000, "only {count} exports");
}

#[test]
fn tls_template_and_symbols_need_no_section_headers() {
    for file in samples() {
        let mut bytes = paths::read(&file);
        let elf = Elf::parse(&bytes).unwrap();
        let (shoff, shnum) = match elf.class() {
            Class::Elf32 => (0x20..0x24, 0x30..0x34),
            Class::Elf64 => (0x28..0x30, 0x3c..0x40),
        };
        let end = elf.segments().loads().map(|s| s.offset + s.file_size).max().unwrap();
        bytes[shoff].fill(0);
        bytes[shnum].fill(0);
        bytes.truncate(end as usize);

        assert_eq!(tests_elf::read_everything(&bytes), []);
        let dynamic = dynamic(&bytes);
        let elf = dynamic.elf();
        assert_eq!(elf.sections().unwrap().iter().count(), 0);
        let tls = elf.tls_template().unwrap().unwrap();
        assert_eq!(elf.bytes(tls.vaddr, tls.file_size).unwrap(), 7_i32.to_le_bytes());
        assert_eq!(tls.align, 64);
        let name = Name::new(b"tls_zeroed");
        let (_, zeroed) = dynamic.symbols().unwrap().find(&name, Wanted::Default).unwrap();
        assert_eq!((zeroed.kind(), zeroed.size()), (SymbolKind::Tls, 100));
        assert!(tls.file_size <= zeroed.value() && zeroed.value() + 100 <= tls.mem_size);
        assert_eq!(dynamic.init_array().unwrap().count, 1);
        assert!(dynamic.flags().static_tls);
    }
}
