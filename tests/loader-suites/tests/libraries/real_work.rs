//! Well-known libraries, loaded and then used.

use crate::FOLDER;
use crate::support::assert_prints;
use std::path::Path;
use xtask::{Fixture, fixture_path, tool};

/// The name of a library that must be installed. The loader is left to search for it.
fn installed<'a>(name: &'a str, package: &str) -> &'a str {
    tool::require_file(Path::new(FOLDER).join(name), package);
    name
}

#[test]
fn zlib_compresses() {
    let library = installed("libz.so.1", "zlib1g");
    assert_prints("use_zlib", &[library], "round trip: 1\ncrc32: cbf43926\n");
}

#[test]
fn sqlite_answers_a_query() {
    let library = installed("libsqlite3.so.0", "libsqlite3-0");
    assert_prints("use_sqlite", &[library], "sum: 500500\nroot: 100.0\n");
}

#[test]
fn openssl_opens_a_provider_and_hashes() {
    let library = installed("libssl.so.3", "libssl3");
    assert_prints("use_openssl", &[library], "SHA256: ba7816bf\nMD4: a448017a\ncontext: 1\n");
}

#[test]
fn llvm_compiles_and_runs_a_function() {
    assert_prints("use_llvm", &[installed("libLLVM.so.19.1", "libllvm19")], "square: 144\n");
}

#[test]
fn python_imports_its_extension_modules() {
    let library = installed("libpython3.11.so.1.0", "libpython3.11");
    let script = include_str!("../../fixtures/plugins/extensions.py");
    let expected = "many modules: True\n42\nba7816bf 0.125 [1]\nb'xz' True\n48707 3\n5\n";
    assert_prints("use_python", &[library, script], expected);
}

#[test]
fn libstdcxx_works_in_a_c_host() {
    let plugin =
        Fixture::library("libplugin.so").source(fixture_path!("plugins/standard_library.cc"));
    let expected = "stream: 3.25\ncaught: 1\nonce\nthread_local destroyed\ncaught from a thread\n\
                    unwound by pthread_exit\nclosed: 0\n";
    assert_prints("use_plugin", &[plugin.build(), "close".into()], expected);
}

#[test]
fn an_openmp_plugin_runs_on_four_threads() {
    let plugin = Fixture::library("libplugin.so").source(fixture_path!("plugins/openmp.c"));
    let plugin = plugin.flags(["-O2", "-fopenmp"]).build();
    assert_prints("use_plugin", &[plugin], "sum: 500500, ids: 406\n");
}
