//! `libunderpin_cxxabi.a` under g++, beside libsupc++.

mod support;

use support::{Runtime, assert_has_symbols_of, compare_cases, link, object, symbols};
use xtask::{Compiler, Fixture, Target, dist, fixture_path};

fn agrees_with_libsupcxx(name: &str, flags: &[&str]) {
    let object = object(name, Compiler::Gcc, &["-O1"]);
    let program = |runtime| link(name, object.clone(), runtime).link_args(flags).build();
    compare_cases(&program(Runtime::Ours), &program(Runtime::Gcc));
}

#[test]
fn exceptions_live_and_end_as_on_libsupcxx() {
    agrees_with_libsupcxx("exceptions", &[]);
    agrees_with_libsupcxx("exceptions", &["-static", "-Wl,--gc-sections"]);
}

#[test]
fn foreign_and_forced_exceptions_pass() {
    agrees_with_libsupcxx("foreign", &[]);
    agrees_with_libsupcxx("foreign", &["-static"]);
}

#[test]
fn exception_specifications_are_kept() {
    agrees_with_libsupcxx("specifications", &[]);
}

#[test]
fn handlers_match_the_same_types() {
    agrees_with_libsupcxx("types", &["-no-pie"]);
}

#[test]
fn new_arrays_guards_and_the_reserve_work() {
    agrees_with_libsupcxx("memory", &[]);
}

#[test]
fn program_replaces_new_and_delete() {
    agrees_with_libsupcxx("replaced", &[]);
}

#[test]
fn unwinder_takes_its_shortcuts() {
    for flag in ["-pie", "-no-pie", "-static", "-rdynamic"] {
        agrees_with_libsupcxx("shortcuts", &[flag, "-Wl,--eh-frame-hdr"]);
    }
}

#[test]
fn libstdcxx_goes_on_top() {
    let object = object("library", Compiler::Gcc, &["-O1"]);
    let program = Fixture::program("program").link_arg(&object).link_arg("-pthread");
    let theirs = program.clone().link_args(["-lstdc++", "-lm"]).build();
    // Were any of libstdc++'s own runtime taken from the archive, its symbols would clash with ours.
    for library in ["-l:libstdc++.a", "-lstdc++"] {
        compare_cases(
            &program.clone().link_arg(dist::cxxabi()).link_args([library, "-lm"]).build(),
            &theirs,
        );
    }
}

#[test]
fn plugin_keeps_its_own_runtime() {
    let plugin = Fixture::library("libplugin.so").source(fixture_path!("plugin.cpp")).build();
    let object = object("host", Compiler::Gcc, &["-O1", &format!("-DPLUGIN={plugin:?}")]);
    let program = |runtime| link("host", object.clone(), runtime).build();
    compare_cases(&program(Runtime::Ours), &program(Runtime::Gcc));
}

#[test]
fn link_may_name_the_library_twice_or_the_unwinder_too() {
    let (runtime, unwinder) = (dist::cxxabi(), dist::static_unwinder());
    let object = object("shortcuts", Compiler::Gcc, &["-O1"]);
    for libraries in [[runtime, runtime], [runtime, unwinder], [unwinder, runtime]] {
        let program = Fixture::program("program").link_arg(&object).link_args(libraries).build();
        compare_cases(&program, &program);
    }
}

#[test]
fn library_has_the_public_symbols_of_libsupcxx_and_none_of_rusts() {
    let ours = symbols(dist::cxxabi(), &[]);
    assert_has_symbols_of(&Target::tested().system_library("libsupc++.a"));
    let rusts = ours
        .iter()
        .filter(|name| name.contains("17h") || name.starts_with("_R") || name.contains("rust"));
    assert_eq!(rusts.collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn shared_unwinder_replaces_no_programs_runtime() {
    let exports = symbols(dist::libgcc_s(), &["--dynamic"]);
    assert!(exports.iter().any(|name| name.starts_with("_Unwind_RaiseException")));
    assert!(
        !exports
            .iter()
            .any(|name| ["_Z", "__cxa", "__gxx"].iter().any(|start| name.starts_with(start)))
    );
}
