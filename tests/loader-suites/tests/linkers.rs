//! One pair of libraries, as four linkers lay it out with the options that change the result.

mod support;

use std::path::PathBuf;
use support::assert_prints;
use xtask::{Compiler, Fixture, fixture_path, tool};

const EXPECTED: &str = "base starts\nplugin starts\nanswers: 1 2, absent: 1\ntable: 2 3 6 row\n\
                        data: 9 at 0, 0\ncounters: 5 7 8, zeros: 0 at 0\n\
                        counters: 5 7 8, zeros: 0 at 0\ncaught: 6\nplugin ends\nbase ends\nclosed: 0\n";

/// Flags that every linker accepts.
const COMMON: &[&str] = &[
    "-Wl,-z,lazy,-z,norelro",
    "-Wl,-z,now,-z,relro",
    "-Wl,--hash-style=sysv",
    "-Wl,--hash-style=both,-Bsymbolic",
    "-Wl,-z,max-page-size=0x200000",
    "-Wl,--gc-sections,--strip-all,--build-id=none",
    // gold misplaces the descriptors of a library that also has an IRELATIVE in its PLT.
    "-mtls-dialect=gnu2 -DNO_LOCAL_IFUNC",
    "-fno-plt",
];

/// `choice` selects the linker.
fn check(choice: &[String], own_flags: &[&str]) {
    let variants = COMMON.iter().chain(own_flags).map(|&flag| (Compiler::Gcc, flag));
    for (compiler, flag) in variants.chain([(Compiler::Clang, "-fno-plt")]) {
        let library = |name, source| {
            let library = Fixture::library(name).source(fixture_path!("plugins").join(source));
            let library =
                library.compiler(compiler).flags(["-O2", "-fexceptions"]).link_args(choice);
            if flag.starts_with("-Wl") {
                library.link_arg(flag)
            } else {
                library.flags(flag.split(' '))
            }
        };
        let script = fixture_path!("plugins/linked_base.map");
        let base = library("libbase.so", "linked_base.c")
            .link_arg(format!("-Wl,-soname,libbase.so,--version-script={}", script.display()));
        let plugin: PathBuf = library("libplugin.so", "linked.cc").needs(base.build()).build();
        println!("{compiler:?} {choice:?} {flag}");
        assert_prints("use_plugin", &[plugin, "close".into()], EXPECTED);
    }
}

#[test]
fn gnu_ld() {
    let flags = ["-Wl,-z,pack-relative-relocs", "-Wl,-z,noseparate-code", "-Wl,-z,nocombreloc"];
    check(&["-fuse-ld=bfd".into()], &flags);
}

#[test]
fn gold() {
    tool::require("ld.gold", "binutils");
    check(&["-fuse-ld=gold".into()], &["-Wl,--rosegment", "-Wl,-Ttext-segment=0x400000"]);
}

#[test]
fn lld() {
    let linker = tool::require_file("/usr/lib/llvm-19/bin/ld.lld", "lld-19");
    let choice = ["-fuse-ld=lld".into(), format!("-B{}", linker.parent().unwrap().display())];
    let flags = ["-Wl,-z,pack-relative-relocs", "-Wl,-z,rodynamic", "-Wl,--no-rosegment"];
    check(&choice, &flags);
}

#[test]
fn mold() {
    tool::require("ld.mold", "mold");
    check(&["-fuse-ld=mold".into()], &["-Wl,-z,separate-loadable-segments", "-Wl,--no-relax"]);
}
