//! The command and the dist tree, with tools beyond the system's compiler.

#[path = "tools/bind.rs"]
mod bind;
#[path = "tools/handover.rs"]
mod handover;
#[path = "tools/linkers.rs"]
mod linkers;
mod support;

use crate::support::{
    assert_classes_of_fixture, assert_handlers_of_fixture, bare_library, items, json, underpin,
};
use serde_json::json;
use xtask::paths::Scratch;
use xtask::{Compiler, Fixture, Run, Target, dist, fixture_path, tool};

#[test]
fn clang_and_aarch64_output_is_read() {
    tool::require("ld.lld-19", "lld-19");
    for (compiler, target, flags) in [
        (Compiler::Gcc, Target::Aarch64, &["-mbranch-protection=standard"][..]),
        (Compiler::Clang, Target::Aarch64, &["-fuse-ld=lld"]),
        (Compiler::Clang, Target::X86_64, &["-fuse-ld=lld", "-Wl,-z,pack-relative-relocs", "-s"]),
        (Compiler::Clang, Target::X86_64, &["-m32"]),
    ] {
        let build = |source| {
            bare_library(source, flags).flag("-std=c++14").compiler(compiler).target(target).build()
        };
        assert_handlers_of_fixture(&build("handlers.cc"));
        assert_classes_of_fixture(&build("classes.cc"));
    }
}

#[test]
fn aarch64_layout_is_where_the_variables_really_are() {
    let target = Target::Aarch64;
    let library = bare_library("thread_locals.c", &[]).target(target).build();
    let program = Fixture::program("offsets").source(fixture_path!("tls_offsets.c"));
    let program = program.target(target).needs(&library).build();
    let [emulator, options @ ..] = target.emulator().unwrap();
    let real = Run::host(emulator).args(options).arg(&program).stdout();

    let report = json("tls", &program, &[]);
    assert_eq!(
        (&report["variant"], &report["modules"][1]["models"]),
        (&json!(1), &json!(["TLSDESC"]))
    );
    assert_eq!(real.split(' ').next().unwrap(), report["modules"][0]["offset"].to_string());

    let libc = target.system_library("libc.so.6");
    let folders =
        std::env::join_paths(["/usr/lib/x86_64-linux-gnu".as_ref(), libc.parent().unwrap()]);
    let text = underpin(&["deps"]).arg(&program).env("LD_LIBRARY_PATH", folders.unwrap()).stdout();
    assert!(text.contains(&format!("libc.so.6 => {} (LD_LIBRARY_PATH)", libc.display())), "{text}");
}

#[test]
fn libllvm_is_read() {
    let file = tool::require_file("/usr/lib/x86_64-linux-gnu/libLLVM.so.19.1", "libllvm19");
    let function = &json("eh", &file, &["llvm::Module::getFunction"])["functions"][0];
    assert_eq!(function["name"], "llvm::Module::getFunction(llvm::StringRef) const");
    assert!(!items(&function["rules"]).is_empty());
    let class = &json("vtables", &file, &["llvm::raw_fd_ostream"])["classes"][0];
    assert_eq!(class["bases"][0]["name"], "llvm::raw_pwrite_stream");
    assert_ne!(json("tls", &file, &[])["modules"][0]["size"], 0);
    assert_eq!(json("deps", &file, &[])["missing_symbols"], json!([]));
}

#[test]
fn pkg_config_flags_work_in_a_copied_tree() {
    let scratch = Scratch::new("pkg-config");
    let tree = scratch.join("tree");
    Run::host("cp").arg("-r").arg(dist::whole()).arg(&tree).stdout();
    let build_and_run = |package: &str, source: &str| {
        let pkg_config = Run::host(tool::require("pkg-config", "pkg-config"));
        let pkg_config = pkg_config.env("PKG_CONFIG_PATH", tree.join("lib/pkgconfig"));
        let flags = pkg_config.args(["--cflags", "--libs", package]).stdout();
        let compile = Run::host(Target::CURRENT.gnu_tool("g++")).arg(fixture_path!(source));
        compile.args(flags.split_whitespace()).arg("-o").arg(scratch.join(package)).stdout();
        Run::new(scratch.join(package)).stdout()
    };
    let unwinder =
        |package| build_and_run(package, "whose_runtime.cc").lines().nth(1).unwrap().to_owned();
    let shared = unwinder("underpin-unwind");
    assert!(
        shared.starts_with(tree.to_str().unwrap()) && shared.ends_with("libgcc_s.so.1"),
        "{shared}"
    );
    assert!(unwinder("underpin-unwind-static").ends_with("/underpin-unwind-static"));
    assert!(build_and_run("underpin", "uses_loader.cc").contains("libabsent.so"));
}

#[test]
fn stat_counts_programs_with_libcxx_and_with_a_sanitiser() {
    tool::require_file("/usr/lib/llvm-19/lib/libc++.so", "libc++-19-dev");
    let libcxx = support::counted().compiler(Compiler::Clang).flag("-stdlib=libc++");
    for program in [libcxx, support::counted().flag("-fsanitize=address")] {
        support::assert_usual_counts(&support::stat(|run| run.arg(program.build()).arg("usual")).1);
    }
}
