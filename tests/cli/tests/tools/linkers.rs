//! The inspectors on what other linkers and loaders make of a program.

use std::os::unix::fs::symlink;

use crate::support::{self, bare_library, matrix, underpin};
use xtask::paths::Scratch;
use xtask::{Compiler, Fixture, Run, dist, fixture_path, tool};

fn with_and_without_folding(compiler: Compiler, linker: &str) {
    let apart = matrix::compare(compiler, &[linker]);
    let folded = matrix::compare(compiler, &[linker, "-Wl,--icf=all"]);
    assert!(apart == 0 && folded > 0, "{apart} and {folded} share their code");
}

#[test]
fn gold_agrees_with_the_plain_build() {
    tool::require("ld.gold", "binutils");
    with_and_without_folding(Compiler::Gcc, "-fuse-ld=gold");
}

#[test]
fn lld_agrees_with_the_plain_build() {
    tool::require("ld.lld-19", "lld-19");
    with_and_without_folding(Compiler::Clang, "-fuse-ld=lld");
}

#[test]
fn mold_agrees_with_the_plain_build() {
    tool::require("mold", "mold");
    with_and_without_folding(Compiler::Gcc, "-fuse-ld=mold");
}

#[test]
fn molds_names_for_got_slots_are_not_vtables() {
    tool::require("mold", "mold");
    let file = bare_library("classes.cc", &["-fuse-ld=mold"]).build();
    assert!(support::binutils("nm", &[], &file).contains("_ZTV6Square$got"));
    support::assert_classes_of_fixture(&file);
    assert!(!underpin(&["vtables"]).arg(&file).stdout().contains('$'));
}

#[test]
fn relative_vtables_are_refused_by_name() {
    for flags in [&[][..], &["-fno-rtti"], &["-s"], &["-s", "-fvisibility=hidden"]] {
        let library = bare_library("classes.cc", flags).compiler(Compiler::Clang);
        let file = library.flag("-fexperimental-relative-c++-abi-vtables").build();
        for class in [None, Some("Square")] {
            let outcome = underpin(&["vtables"]).arg(&file).args(class).outcome();
            assert!(outcome.stderr.contains("it has relative vtables"), "{flags:?}: {outcome:?}");
            assert_eq!((outcome.status.code(), &*outcome.stdout), (Some(1), ""));
        }
    }
}

#[test]
fn listings_of_libllvm_take_under_200_megabytes() {
    let file = tool::require_file("/usr/lib/x86_64-linux-gnu/libLLVM.so.19.1", "libllvm19");
    for listing in [&["eh", "--all", "--json"][..], &["vtables", "--json"]] {
        let peak = support::peak_kilobytes(listing, &file);
        assert!(peak < 200_000, "{listing:?} took {peak} kB");
    }
}

#[test]
fn files_are_those_that_musl_loads() {
    let libc = tool::unpacked(&["musl"]).join("lib/x86_64-linux-musl/libc.so");
    let scratch = Scratch::new("musl");
    let library = |name: &str| {
        let library = Fixture::library(name).generated("empty.c", "int unused;").flag("-nostdlib");
        library.link_args([&format!("-Wl,--no-as-needed,-soname,{name}")])
    };
    // The leaf is found through an inherited RUNPATH, which glibc would not use.
    let leaf = scratch.copy(library("libleaf.so").build(), "own/libleaf.so");
    let listed = scratch.copy(library("liblisted.so").build(), "listed/liblisted.so");
    let top = library("libtop.so").link_args([leaf, listed, library("libm.so.6").build()]);
    let top = scratch.copy(top.build(), "own/libtop.so");
    scratch.copy(&top, "variable/libtop.so");
    scratch.write(
        "etc/ld-musl-x86_64.path",
        format!("/absent\n{}\n", scratch.join("listed").display()),
    );
    let loader = scratch.copy(libc, "lib/libc.so").with_file_name("ld-musl-x86_64.so.1");
    symlink("libc.so", &loader).unwrap();

    let program = Fixture::program("musl").source(fixture_path!("no_libc.c")).flag("-nostdlib");
    let program = program.link_arg("-Wl,--no-as-needed,--enable-new-dtags,-rpath,$ORIGIN/own");
    let program = program.link_arg(format!("-Wl,--dynamic-linker={}", loader.display()));
    let program = scratch.copy(program.link_arg(top).build(), "program");
    for variable in ["absent", "variable"].map(|folder| scratch.join(folder)) {
        let list = Run::host(&loader).arg("--list").arg(&program);
        let listed = list.env("LD_LIBRARY_PATH", &variable).stdout();
        let deps = underpin(&["deps", "--json"]).arg(&program).env("LD_LIBRARY_PATH", &variable);
        assert_eq!(support::files_in_report(&deps.stdout()), support::files_in_list(&listed));
    }
}

#[test]
fn program_that_gains_privileges_ignores_the_library_path() {
    let scratch = Scratch::new("privileged");
    let program = scratch.copy(support::whose_runtime(), "capable");
    // User namespaces give both kinds of user, whoever runs the test.
    let unshare = Run::host(tool::require("unshare", "util-linux"));
    let as_user =
        |id| unshare.clone().args([format!("--map-user={id}"), format!("--map-group={id}")]);
    let gets_ours = || {
        let run = as_user(1000).env("LD_LIBRARY_PATH", dist::libgcc_dir());
        let deps = run.clone().arg(dist::cli()).arg("deps");
        [run, deps].map(|it| it.arg(&program).stdout().contains("/underpin/libgcc_s.so.1"))
    };
    assert_eq!(gets_ours(), [true; 2]);
    let setcap = tool::require_file("/sbin/setcap", "libcap2-bin");
    as_user(0).arg(setcap).arg("cap_wake_alarm+p").arg(&program).stdout();
    assert_eq!(gets_ours(), [false; 2]);
}
