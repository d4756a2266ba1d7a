//! Objects that clang and lld build for FreeBSD, with none of its libraries.

use crate::support::linux::Linux;
use crate::support::{Ended, Linking, System};
use xtask::{Compiler, Fixture, Target, fixture_path, paths, tool};

const ELFOSABI_FREEBSD: u8 = 9;

fn for_freebsd(fixture: Fixture, source: &str, flags: &[&str]) -> std::path::PathBuf {
    let lld = tool::require("ld.lld-19", "lld-19");
    let file = fixture
        .compiler(Compiler::Clang)
        .flag(format!("--target={}-unknown-freebsd14", Target::tested().name()))
        .flags(["-ffreestanding", "-Wno-unused-command-line-argument"])
        .flags(flags)
        .link_arg(format!("--ld-path={}", lld.display()))
        .source(fixture_path!(source))
        .build();
    assert_eq!(paths::read(&file)[7], ELFOSABI_FREEBSD, "{file:?} is not branded");
    file
}

#[test]
fn freebsd_objects_load_and_use_their_tls() {
    let userland = Linux::PLAIN.userland();
    let dialects: &[&[&str]] = match Target::tested() {
        Target::X86_64 => &[&[], &["-mtls-dialect=gnu2"]],
        _ => &[&[]],
    };
    for flags in dialects {
        let libraries = ["linked", "opened"].map(|name| {
            let library = userland.library(&format!("{name}.so")).flag(format!("-DNAME={name}"));
            for_freebsd(library, "freebsd/library.c", flags)
        });
        let program = userland.program("program", Linking::Dynamic).link_arg(&libraries[0]);
        let program = for_freebsd(program, "freebsd/program.c", flags);
        for linux in Linux::all() {
            let expected = Ended { output: "three threads agree\n".to_owned(), status: 0 };
            assert_eq!(linux.run(&program, &[], &libraries), expected, "{flags:?} on {linux:?}");
        }
    }
}
