//! Decoding the classes of files and loaded images.

use std::path::{Path, PathBuf};

use crate::support::{allocations, diamonds, loaded};
use underpin_objforge::rtti::{Class, Elf, Error, Library, Text};
use xtask::{Compiler, Fixture, Run, Target, fixture_path, paths};

/// Offsets are in words, so that one text serves 32-bit and 64-bit files.
const FILE: &str = "4File
 base 6Reader at 0
 base 6Writer at 2
 base private 5Empty at 0
 table at 0: _ZN4FileD1Ev _ZN4FileD0Ev _ZNK4File4readEv _ZNK6Reader4peekEv _ZN4File3putEi
 table at 2: THUNK_N4File3putEi _ZN6Writer3putEd _ZN6Writer4linkEP6Reader _ZN6Writer4linkEPS_
";
const TERMINAL: &str = "8Terminal
 base 5Input at 0
  base virtual 6Device at 2
 base 6Output at 1
  base virtual 6Device at 2
 table at 0: _ZNK5Input2inEv _ZNK8Terminal2idEv
 table at 1: _ZNK6Output3outEv
 table at 2: THUNK_NK8Terminal2idEv
";

fn describe(class: &Class) -> Result<String, Error> {
    let word = class.library().elf().class().word_size() as u64;
    let mut text = format!("{}\n", Text(class.name()));
    for base in class.bases() {
        let base = base?;
        let private = if base.is_public { "" } else { "private " };
        let shared = if base.is_virtual { "virtual " } else { "" };
        let (indent, name) = (" ".repeat(base.depth), Text(base.name));
        text += &format!("{indent}base {private}{shared}{name} at {}\n", base.offset / word);
    }
    for table in class.tables() {
        let table = table?;
        text += &format!(" table at {}:", table.offset() / word);
        for slot in table.slots() {
            let name = Text(slot?.symbols().min().unwrap_or(b"?")).to_string();
            text += &match name.strip_prefix("_ZT").and_then(|name| name.split_once("_N")) {
                Some((_, function)) => format!(" THUNK_N{function}"),
                None => format!(" {name}"),
            };
        }
        text += "\n";
    }
    Ok(text)
}

fn described(library: &Library) -> [String; 2] {
    ["File", "Terminal"].map(|name| describe(&library.class(name).unwrap().unwrap()).unwrap())
}

fn described_file(path: &Path) -> [String; 2] {
    described(&Library::new(Elf::parse(&paths::read(path)).unwrap()).unwrap().indexed())
}

pub fn library(flags: &[&str]) -> PathBuf {
    Fixture::library("libclasses.so").source(fixture_path!("library.cc")).flags(flags).build()
}

fn program(flags: &[&str], link: &[&str]) -> PathBuf {
    let program = Fixture::program("classes").source(fixture_path!("library.cc"));
    program.flag("-DPROGRAM").flags(flags).link_args(link).build()
}

fn edited(edit: impl Fn(&str) -> Option<String>) -> [String; 2] {
    [FILE, TERMINAL].map(|text| text.lines().filter_map(&edit).map(|line| line + "\n").collect())
}

#[test]
fn bases_offsets_and_slots_decode_however_the_file_was_linked() {
    let mut files = vec![
        library(&[]),
        library(&["-s"]),
        library(&["-Wl,-Bsymbolic", "-s"]),
        library(&["-fvisibility=hidden"]),
        program(&["-fno-pie"], &["-no-pie"]),
        program(&[], &["-static"]),
    ];
    if cfg!(target_arch = "x86_64") {
        files.push(library(&["-Wl,-Bsymbolic,-z,pack-relative-relocs"]));
        files.push(library(&["-m32", "-nostdlib", "-s"]));
        files.push(library(&["-m32", "-nostdlib", "-Wl,-Bsymbolic"]));
    }
    for file in files {
        assert_eq!(described_file(&file), [FILE, TERMINAL], "{file:?}");
    }
}

#[test]
fn classes_with_no_symbols_are_found_from_their_rtti() {
    let expected = edited(|line| match line.split_once(':') {
        Some((table, slots)) => {
            Some(format!("{table}:{}", " ?".repeat(slots.matches(' ').count())))
        }
        None => Some(line.to_owned()),
    });
    for file in [
        library(&["-fvisibility=hidden", "-s"]),
        program(&[], &["-s"]),
        program(&["-fno-pie"], &["-no-pie", "-s"]),
        program(&[], &["-static", "-s"]),
    ] {
        assert_eq!(described_file(&file), expected, "{file:?}");
    }
}

#[test]
fn inferred_classes_are_those_that_the_symbols_name() {
    let all = |flags: &[&str]| {
        let bytes = paths::read(library(flags));
        let library = Library::new(Elf::parse(&bytes).unwrap()).unwrap().indexed();
        let shape = |class: Class| {
            assert_eq!(class.is_inferred(), flags.contains(&"-s"));
            let tables = class.tables().flatten().map(|it| (it.offset(), it.slots().len()));
            (Text(class.name()).to_string(), tables.collect::<Vec<_>>())
        };
        library.classes().flatten().map(shape).collect::<std::collections::BTreeSet<_>>()
    };
    assert_eq!(all(&["-fvisibility=hidden", "-s"]), all(&["-fvisibility=hidden"]));
}

#[test]
fn construction_vtable_never_passes_for_the_classs_own() {
    for flags in [&["-O0"][..], &["-O2", "-flto", "-rdynamic"], &["-O0", "-fno-pie", "-no-pie"]] {
        diamonds::compare(Compiler::Gcc, flags);
    }
}

#[test]
fn without_rtti_there_are_tables_but_no_bases() {
    let expected = edited(|line| (!line.contains(" base ")).then(|| line.to_owned()));
    assert_eq!(described_file(&library(&["-fno-rtti"])), expected);
}

#[test]
fn loaded_image_reads_like_its_file_with_no_allocation() {
    for flags in [&[][..], &["-Wl,-Bsymbolic,-z,pack-relative-relocs"]] {
        let image = loaded::library(&library(flags), c"cast_and_call");
        assert_eq!(described(&image), [FILE, TERMINAL]);
        let count = allocations::during(|| {
            let class = Library::new(*image.elf()).unwrap();
            let class = class.class("Terminal").unwrap().unwrap();
            assert_eq!((class.bases().count(), class.tables().count()), (4, 3));
        });
        assert_eq!(count, 0);
    }
}

#[test]
fn every_vtable_of_libstdcxx_decodes() {
    let path = Target::CURRENT.system_library("libstdc++.so.6");
    let nm = Run::host(Target::CURRENT.gnu_tool("nm")).args(["-D", "--defined-only"]).arg(&path);
    let exported = nm.stdout().matches(" _ZTV").count();
    assert!(exported >= 179);

    let bytes = paths::read(&path);
    let file = Library::new(Elf::parse(&bytes).unwrap()).unwrap().indexed();
    let image = loaded::library(&path, c"__cxa_throw").indexed();
    let all = |library: &Library| -> Vec<_> {
        let decode = |class: Class| (class.is_inferred(), describe(&class).unwrap());
        let all = library.classes().map(|class| decode(class.unwrap()));
        all.filter_map(|(inferred, text)| (!inferred).then_some(text)).collect()
    };
    assert_eq!(all(&image).len(), exported);
    assert!(all(&image).iter().all(|class| class.contains(" table at 0: ")));
    assert!(all(&file).len() >= exported);

    let stream = describe(&file.class("Sd").unwrap().unwrap()).unwrap();
    assert_eq!(
        stream,
        "Sd
 base Si at 0
  base virtual St9basic_iosIcSt11char_traitsIcEE at 3
   base St8ios_base at 3
 base So at 2
  base virtual St9basic_iosIcSt11char_traitsIcEE at 3
   base St8ios_base at 3
 table at 0: _ZNSdD1Ev _ZNSdD0Ev
 table at 2: THUNK_NSdD1Ev THUNK_NSdD0Ev
 table at 3: THUNK_NSdD1Ev THUNK_NSdD0Ev
"
    );
}

#[test]
fn damaged_file_gives_errors_and_never_panics_or_hangs() {
    let original = paths::read(library(&["-Wl,-Bsymbolic", "-s"]));
    // Only the tables matter: the rest is mostly padding.
    let busy: Vec<_> = (0..original.len()).filter(|&at| original[at] != 0).collect();
    let (mut seed, mut errors) = (6_usize, 0);
    for _ in 0..200 {
        let mut bytes = original.clone();
        for _ in 0..8 {
            seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            bytes[busy[(seed >> 33) % busy.len()]] ^= 1 << ((seed >> 20) % 8);
        }
        if let Ok(library) = Elf::parse(&bytes).map_err(Error::Elf).and_then(Library::new) {
            let library = library.indexed();
            errors +=
                library.classes().filter(|it| it.and_then(|it| describe(&it)).is_err()).count();
        }
    }
    assert!(errors > 10, "{errors}");
}

#[test]
fn class_that_is_its_own_base_is_an_error() {
    let source = Fixture::library("libloop.so").source(fixture_path!("own_base.c"));
    let bytes = paths::read(source.build());
    let library = Library::new(Elf::parse(&bytes).unwrap()).unwrap();
    let last = library.class("Loop").unwrap().unwrap().bases().last().unwrap();
    assert!(matches!(last, Err(Error::TooManyBases(_))), "{last:?}");
}
