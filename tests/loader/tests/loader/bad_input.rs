//! Files that are not what they should be. Each gives an error that names it, and leaves nothing.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use crate::support::{is_mapped, library, node};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use underpin_elf::{Elf, SegmentKind};
use underpin_rtld::{Error, ErrorKind, Library, Limit, Namespace, OpenOptions};
use xtask::paths::{self, Scratch};
use xtask::{Fixture, Run, fixture_path};

/// A library with TLS, versions, indirect functions, initialisers and RELRO.
static SAMPLE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let fixture = library("sample", "counter.c").source(fixture_path!("indirect.c"));
    paths::read(fixture.link_arg("-Wl,-z,noseparate-code,-z,max-page-size=4096").build())
});

fn open(path: &Path) -> Result<Library, Error> {
    // SAFETY: the damage is to what the loader checks, so no damaged code gets to run.
    unsafe { Library::open(path, OpenOptions::new().namespace(&Namespace::new()?)) }
}

/// The cause of the failure to open `path`.
#[track_caller]
fn refusal(path: &Path) -> String {
    let message = open(path).expect_err("the file is bad").to_string();
    assert!(!is_mapped(path), "{message}");
    message
        .strip_prefix(&format!("{}: ", path.display()))
        .unwrap_or_else(|| panic!("{message}"))
        .to_owned()
}

#[track_caller]
fn refusal_of(bytes: &[u8]) -> String {
    refusal(&Scratch::new("bad").write("libbad.so", bytes))
}

fn patched(at: usize, value: &[u8]) -> Vec<u8> {
    let mut bytes = SAMPLE.clone();
    bytes[at..][..value.len()].copy_from_slice(value);
    bytes
}

/// The file offset of the last program header of a kind.
fn header_of(kind: SegmentKind) -> usize {
    let positions = Elf::parse(&SAMPLE)
        .unwrap()
        .segments()
        .iter()
        .enumerate()
        .filter(|(_, segment)| segment.kind == kind);
    64 + 56 * positions.last().unwrap().0
}

/// The file offset of a dynamic entry's value, and that value.
fn entry_of(tag: i64) -> (usize, usize) {
    let elf = Elf::parse(&SAMPLE).unwrap();
    let dynamic = elf.dynamic().unwrap().unwrap();
    let (index, (_, value)) = dynamic
        .entries()
        .enumerate()
        .find(|(_, entry)| entry.0 == tag)
        .unwrap_or_else(|| panic!("no tag {tag:#x}"));
    (
        elf.segments().find(SegmentKind::DYNAMIC).unwrap().offset as usize + 16 * index + 8,
        value as usize,
    )
}

const WILD: [u8; 8] = 0x7000_0000_u64.to_le_bytes();
const DT_RELA: i64 = 7;

#[test]
fn each_kind_of_wrong_file_has_its_own_message() {
    let folder = Scratch::new("wrong");
    let source = fixture_path!("counter.c");
    let program = |flags: &[&str]| {
        Fixture::program("p").generated("p.c", "int main(void) {}").flags(flags).build()
    };
    Run::host("mkfifo").arg(folder.join("pipe")).stdout();
    let cases: [(PathBuf, &str); 12] = [
        (folder.join("missing.so"), "no such file or directory"),
        (folder.to_path_buf(), "is a directory"),
        (folder.join("pipe"), "not a regular file"),
        (folder.write("empty.so", ""), "the file is empty"),
        (
            folder.write("script.so", "/* GNU ld script */\nGROUP ( libc.so.6 )\n"),
            "a linker script, not an ELF file",
        ),
        (folder.write("static.so", "!<arch>\n"), "an archive"),
        (source.clone(), "not an ELF file"),
        (
            folder.write("foreign.so", patched(18, &[243, 0])),
            "wrong architecture: built for RISC-V (64-bit), not ",
        ),
        (Fixture::object().source(source).build(), "an object file, not a shared library"),
        (program(&["-fpie", "-pie"]), "a program, not a shared library"),
        (program(&["-no-pie"]), "a program, not a shared library"),
        (
            library("closed", "counter.c").link_arg("-Wl,-z,nodlopen").build(),
            "linked with -z nodlopen",
        ),
    ];
    for (path, cause) in cases {
        assert!(refusal(&path).starts_with(cause), "{}", refusal(&path));
    }
}

#[test]
fn a_missing_dependency_names_its_dependent_and_where_we_looked() {
    let top = node("a")
        .link_args([
            "-Wl,--no-as-needed,--enable-new-dtags,-rpath,/nowhere".as_ref(),
            &*node("gone").build(),
        ])
        .build();
    let error = open(&top).unwrap_err();
    assert_eq!(
        (error.file(), error.needed_by()),
        (&b"libgone.so"[..], Some(top.as_os_str().as_bytes()))
    );
    let ErrorKind::NotFound(attempts) = error.kind() else { panic!("{error}") };
    assert!(
        attempts.len() > 2 && error.to_string().contains(" /nowhere/libgone.so [RUNPATH], "),
        "{error}"
    );
    assert!(!is_mapped(&top));
}

#[test]
fn names_are_printed_as_text() {
    let error = open(OsStr::from_bytes(b"/no\x1b[2J\n\xff.so").as_ref()).unwrap_err();
    assert_eq!(error.to_string(), r"/no\x1b[2J\x0a\xff.so: no such file or directory");
    assert!(matches!(open("a\0b".as_ref()).unwrap_err().kind(), ErrorKind::InvalidArgument(_)));
}

#[test]
fn a_file_cut_anywhere_in_its_segments_is_truncated() {
    let loads = Elf::parse(&SAMPLE).unwrap().segments().loads();
    let end = loads.map(|segment| segment.offset + segment.file_size).max().unwrap() as usize;
    for length in (4..end).step_by(61).chain([end - 1]) {
        assert!(refusal_of(&SAMPLE[..length]).starts_with("truncated"), "{length}");
    }
    assert!(open(&Scratch::new("whole").write("lib.so", &SAMPLE[..end])).is_ok());
}

#[test]
fn every_wild_table_pointer_is_refused() {
    // NEEDED, PLTRELSZ, STRTAB, SYMTAB, RELA, RELASZ, STRSZ, INIT, FINI, SONAME, JMPREL, INIT_ARRAY,
    // FINI_ARRAY and their sizes, GNU_HASH, VERSYM, VERNEED.
    for tag in [
        1,
        2,
        5,
        6,
        7,
        8,
        10,
        12,
        13,
        14,
        23,
        25,
        26,
        27,
        28,
        0x6fff_fef5,
        0x6fff_fff0,
        0x6fff_fffe,
    ] {
        let cause = refusal_of(&patched(entry_of(tag).0, &WILD));
        assert!(
            cause.contains("lies outside") || cause.contains("has no entry"),
            "{tag:#x}: {cause}"
        );
    }
    for kind in
        [SegmentKind::DYNAMIC, SegmentKind::TLS, SegmentKind::RELRO, SegmentKind::EH_FRAME_HDR]
    {
        let cause = refusal_of(&patched(header_of(kind) + 16, &WILD));
        assert!(cause.contains("0x70000000 lies outside"), "{kind:?}: {cause}");
    }
}

#[test]
fn relocations_are_checked_before_any_is_trusted() {
    // The first is the relative relocation of the first initialiser.
    let first = entry_of(DT_RELA).1;
    let cases: [(usize, &[u8], &str); 5] = [
        (first, &WILD, "relocation at 0x70000000 lies outside the writable segments"),
        (first + 24, &[64, 0, 0], "relocation at 0x40 lies outside the writable segments"),
        (first + 8, &[0xee, 0x0e], "unsupported relocation type 3822 at "),
        (
            first + 16,
            &WILD,
            "initialiser or finaliser at 0x70000000 lies outside the executable segments",
        ),
        (entry_of(23).1 + 12, &[0xff, 0xff, 0xff], "symbol table has no entry at 16777215"),
    ];
    for (at, value, expected) in cases {
        let cause = refusal_of(&patched(at, value));
        assert!(cause.starts_with(expected), "{cause}");
    }
}

#[test]
fn a_table_must_come_from_the_file_since_zeros_could_go_on_for_a_terabyte() {
    const LOAD_FOR_READING: u64 = 1 | 4 << 32;
    let (start, size) = (0x7000_0000, 24 << 20);
    let zeros = [LOAD_FOR_READING, 0, start, start, 0, size, 1].map(u64::to_le_bytes);
    let mut bytes = patched(header_of(SegmentKind::STACK), zeros.as_flattened());
    for (tag, value) in [(DT_RELA, start), (DT_RELA + 1, size)] {
        bytes[entry_of(tag).0..][..8].copy_from_slice(&value.to_le_bytes());
    }
    let cause = refusal_of(&bytes);
    assert!(cause.starts_with("relocation table at 0x70000000 lies outside"), "{cause}");
}

#[test]
fn requests_past_the_limits_are_refused() {
    let data = header_of(SegmentKind::LOAD);
    let huge = (1_u64 << 50).to_le_bytes();
    for (bytes, limit) in [
        (patched(56, &[0xff, 0x7f]), Limit::Segments),
        (patched(data + 40, &huge), Limit::ImageSize),
        (patched(data + 48, &huge), Limit::Alignment),
    ] {
        assert_eq!(refusal_of(&bytes), format!("over the limit of {limit}"));
    }
    assert!(refusal_of(&patched(header_of(SegmentKind::TLS) + 40, &huge)).contains("TLS"));
}

#[test]
#[cfg(target_arch = "x86_64")] // An emulator takes minutes over so many mappings.
fn a_chain_of_dependencies_loads_up_to_the_limit_and_no_further() {
    let folder = Scratch::new("chain");
    let source =
        || Fixture::library("link").generated("link.c", "int link_in_chain;").link_arg("-nostdlib");
    let next = source().link_arg("-Wl,-soname,$ORIGIN/00000").build();
    let link = paths::read(
        source()
            .link_args(["-Wl,--no-as-needed,-z,noseparate-code,-z,norelro,-s".as_ref(), &*next])
            .build(),
    );
    let at = link.windows(6).position(|window| window == b"/00000").unwrap() + 1;
    let last = Limit::DependencyDepth.maximum() + 1;
    for number in 0..last {
        let mut bytes = link.clone();
        bytes[at..at + 5].copy_from_slice(format!("{:05}", number + 1).as_bytes());
        folder.write(format!("{number:05}"), bytes);
    }
    let end = folder.copy(source().build(), format!("{last:05}"));
    assert_eq!(refusal(&folder.join("00000")), "over the limit of 4096 levels of dependencies");
    let longest = open(&folder.join("00001")).unwrap();
    assert!(is_mapped(&end));
    drop(longest);
    assert!(!is_mapped(&end));
}

/// An emulator is slow to map the large segments that damage can ask for.
const CASES: u32 = if cfg!(target_arch = "x86_64") { 3000 } else { 10 };

proptest! {
    #![proptest_config(Config { cases: CASES, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn random_damage_never_crashes_the_loader(damage in prop::collection::vec((any::<prop::sample::Index>(), any::<u8>()), 1..6), lazy: bool) {
        let (mut bytes, elf) = (SAMPLE.clone(), Elf::parse(&SAMPLE).unwrap());
        let tables_end = entry_of(23).1 + entry_of(2).1;
        let data = elf.segments().loads().last().unwrap();
        let places: Vec<_> = (0..tables_end).chain(data.offset as usize..(data.offset + data.file_size) as usize).collect();
        damage.into_iter().for_each(|(place, byte)| bytes[*place.get(&places)] = byte);
        let namespace = Namespace::new().unwrap();
        // SAFETY: nothing writes to the system's libraries.
        let outcome = unsafe { Library::verify("damaged", OpenOptions::new().bytes(&bytes).lazy(lazy).namespace(&namespace)) };
        if let Err(error) = outcome {
            prop_assert!(error.file() == b"damaged" || error.needed_by() == Some(b"damaged"), "{}", error);
        }
    }
}

#[test]
fn file_that_borrows_the_name_of_one_of_glibcs_is_not_left_to_glibc() {
    let source = "__attribute__((constructor)) static void start(void) { __builtin_trap(); }";
    let borrower = xtask::Fixture::library("libanl.so.1").generated("borrower.c", source);
    let borrower = borrower.link_arg("-Wl,-soname,libanl.so.1").build();
    let plugin = xtask::Fixture::library("plugin.so").needs(&borrower);
    let plugin =
        plugin.generated("plugin.c", "extern int missing; int *pointer = &missing;").build();
    let bytes = std::fs::read(&borrower).unwrap();
    // SAFETY: nothing runs, which is the point.
    unsafe {
        Library::verify(&borrower, OpenOptions::new()).unwrap();
        Library::verify("bytes", OpenOptions::new().bytes(&bytes)).unwrap();
        let error = Library::new(plugin).unwrap_err();
        assert!(matches!(error.kind(), ErrorKind::UndefinedSymbol(_)), "{error}");
    }
    assert!(!crate::support::is_mapped(&borrower));
}
