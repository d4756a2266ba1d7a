//! clang, its `setjmp` exceptions, the newest GCC, other linkers, and valgrind.

use std::path::PathBuf;

use xtask::{Compiler, Fixture, Run, dist, tool};

use crate::support::{
    LANGUAGE, Runtime, assert_has_symbols_of, compare_cases, flags_for, link, object,
};

fn by_clang(name: &str, flags: &[&str], runtime: Runtime) -> PathBuf {
    link(name, object(name, Compiler::Clang, flags), runtime).build()
}

#[test]
fn code_from_clang_agrees_with_libsupcxx() {
    for name in LANGUAGE {
        compare_cases(
            &by_clang(name, &["-O1"], Runtime::Ours),
            &by_clang(name, &["-O1"], Runtime::Gcc),
        );
    }
}

#[test]
fn setjmp_exceptions_agree_with_tables() {
    for (name, level) in LANGUAGE.into_iter().flat_map(|name| [(name, "-O0"), (name, "-O1")]) {
        let ours = link(
            name,
            object(name, Compiler::Clang16, &[level, "-fsjlj-exceptions"]),
            Runtime::Setjmp,
        )
        .build();
        compare_cases(&ours, &by_clang(name, &["-O1"], Runtime::Gcc));
    }
}

#[test]
fn code_from_gcc_16_agrees_with_its_own_libsupcxx() {
    let [libsupcxx, libstdcxx] = ["libsupc++.a", "libstdc++.a"].map(|name| {
        let path = Run::host(tool::newest_gcc("g++")).arg(format!("-print-file-name={name}"));
        PathBuf::from(path.stdout().trim_end())
    });
    assert_has_symbols_of(&libsupcxx);
    for name in LANGUAGE.into_iter().chain(["library"]) {
        let object = object(name, Compiler::NewestGcc, &["-O1"]);
        // That compiler's own C library is too old for our runtime, so the system's compiler links.
        let [ours, theirs] = [dist::cxxabi(), &libsupcxx].map(|runtime| {
            let program = Fixture::program("program").link_args([&object, runtime, &libstdcxx]);
            program.link_args(["-pthread", "-lm"]).link_args(flags_for(name)).build()
        });
        // Its `__cxa_vec_new` crashes, so GCC 12's build of that fixture gives the answers.
        let theirs = match name {
            "memory" => {
                link(name, self::object(name, Compiler::Gcc, &["-O1"]), Runtime::Gcc).build()
            }
            _ => theirs,
        };
        compare_cases(&ours, &theirs);
    }
}

#[test]
fn every_linker_takes_the_library() {
    for (linker, program, package) in [
        ("gold", "ld.gold", "binutils"),
        ("lld-19", "ld.lld-19", "lld-19"),
        ("mold", "ld.mold", "mold"),
    ] {
        tool::require(program, package);
        for name in ["exceptions", "replaced"] {
            let object = object(name, Compiler::Gcc, &["-O1"]);
            let ours = link(name, object.clone(), Runtime::Ours).compiler(Compiler::Clang);
            let ours = ours.link_arg(format!("-fuse-ld={linker}")).link_arg("-Wl,--gc-sections");
            compare_cases(&ours.build(), &link(name, object, Runtime::Gcc).build());
        }
    }
}

#[test]
fn runtime_works_from_a_shared_library() {
    let library = Fixture::library("libruntime.so").link_arg(dist::cxxabi()).build();
    for name in ["exceptions", "foreign", "replaced", "shortcuts", "types"] {
        let object = object(name, Compiler::Gcc, &["-O1"]);
        let ours =
            Fixture::program("program").link_arg(&object).needs(&library).link_arg("-pthread");
        compare_cases(&ours.build(), &link(name, object, Runtime::Gcc).build());
    }
}

#[test]
fn valgrind_finds_no_bad_access_or_leak() {
    let valgrind = Run::host(tool::require("valgrind", "valgrind"));
    let valgrind = valgrind.args([
        "-q",
        "--error-exitcode=9",
        "--leak-check=full",
        "--errors-for-leak-kinds=all",
    ]);
    for (name, case) in [
        ("exceptions", "objects_of_any_size_are_aligned_and_apart"),
        ("exceptions", "nested_exception_holds_its_cause"),
        ("memory", "array_helpers_clean_up_after_each_failure"),
        ("types", "every_pair_of_types"),
    ] {
        // Valgrind has the runtime free its spare blocks, if it can find the function for that.
        let program = link(name, object(name, Compiler::Gcc, &["-O1"]), Runtime::Ours)
            .link_arg("-rdynamic")
            .build();
        valgrind.clone().arg(program).arg(case).stdout();
    }
}
