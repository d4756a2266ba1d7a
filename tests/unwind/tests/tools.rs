//! The same evidence from clang's code, and with other linkers.

use std::process::ExitCode;

use libtest_mimic::Arguments;
use tests_unwind::Deployment::{Archive, LibraryPath, Static};
use tests_unwind::cases::trials;
use tests_unwind::{Build, Program, generator};
use xtask::{Compiler, tool};

const fn clang(name: &'static str, flags: &'static [&'static str]) -> Build {
    Build { name, compiler: Compiler::Clang, flags, link_flags: &[] }
}

const CLANG: [Build; 4] = [
    clang("clang_O2", &["-O2"]),
    clang("clang_O0", &["-O0"]),
    clang("clang_Os_frame_pointers", &["-Os", "-fno-omit-frame-pointer"]),
    // Each basic block gets an FDE and a call-site table of its own, and pads have their own base.
    clang("clang_block_sections", &["-O1", "-fbasic-block-sections=all"]),
];

fn main() -> ExitCode {
    // `-fuse-ld=lld` looks for a plain `ld.lld`, which Debian keeps in this folder.
    tool::require_file("/usr/lib/llvm-19/bin/ld.lld", "lld-19");
    tool::require("ld.mold", "mold");
    let lld: &[_] = &["-B/usr/lib/llvm-19/bin", "-fuse-ld=lld"];
    let lld = Build { name: "lld", link_flags: lld, ..Build::USUAL };
    let mold = Build { name: "mold", link_flags: &["-fuse-ld=mold"], ..Build::USUAL };

    let mut groups = vec![generator::trials(100..116, &CLANG)];
    groups
        .extend([CLANG[0], CLANG[1]].map(|build| trials(Program::Language, build, &[LibraryPath])));
    for build in [lld, mold] {
        for program in [Program::Language, Program::Interface, Program::Rust] {
            groups.push(trials(program, build, &[Archive, Static]));
        }
    }
    libtest_mimic::run(&Arguments::from_args(), groups.into_iter().flatten().collect()).exit_code()
}
