//! C++ on Alpine's libstdc++, with its libgcc and with ours, under both loaders.

use std::path::{Path, PathBuf};

use xtask::paths::Scratch;
use xtask::{Fixture, Outcome, fixture_path};

use crate::support::{ALPINE, Loader, UNWINDER, cxx_for_musl, library_path, on_both};

const LOADERS: [Loader; 2] = [Loader::Musl, Loader::Underpin];

fn run(loader: Loader, unwinder: &Path, program: &Path, arguments: &[&Path]) -> Outcome {
    loader
        .outcome(program, |run| run.env("LD_LIBRARY_PATH", library_path(unwinder)).args(arguments))
}

#[test]
fn threads_catch_what_plugins_throw() {
    let host = cxx_for_musl(Fixture::program("host")).source(fixture_path!("host.cpp")).build();
    let plugin = cxx_for_musl(Fixture::library("plugin.so")).source(fixture_path!("plugin.cpp"));
    let scratch = Scratch::new("plugins");
    let copies = ["a.so", "b.so", "c.so"].map(|name| scratch.copy(plugin.build(), name));
    for (loader, unwinder) in LOADERS.into_iter().flat_map(|it| [(it, &*ALPINE), (it, &*UNWINDER)])
    {
        // libgcc keeps a list of recent modules, which it changes in a `dl_iterate_phdr` callback.
        // musl's own loader holds no lock there, so threads that throw at once can corrupt it.
        let is_racy = loader == Loader::Musl && unwinder == &*ALPINE;
        let outcome = loader.outcome(&host, |run| {
            let run = if is_racy { run.env("ONE_AT_A_TIME", "1") } else { run };
            run.env("LD_LIBRARY_PATH", library_path(unwinder)).args(&copies)
        });
        let expected = "4000 caught; thrown by the plugin after 1991";
        assert!(outcome.status.success() && outcome.stderr.is_empty(), "{loader:?}: {outcome:?}");
        assert_eq!(outcome.stdout, format!("{expected}\n{}/libgcc_s.so.1\n", unwinder.display()));
    }
}

fn cached(fixture: Fixture) -> PathBuf {
    // Otherwise a throw moves to a cold part of its function, which has another table.
    let fixture = cxx_for_musl(fixture).flag("-fno-reorder-blocks-and-partition");
    fixture.source(fixture_path!("cached.cpp")).build()
}

#[test]
fn warm_throw_reads_no_table() {
    let [program, plugin] = [Fixture::program("cached"), Fixture::library("cached.so")].map(cached);
    for loader in LOADERS {
        for arguments in [&[][..], &[&*plugin]] {
            let outcome = run(loader, &UNWINDER, &program, arguments);
            assert_eq!(outcome.stdout, "caught 60\n", "{loader:?} {arguments:?}: {outcome:?}");
            let on_libgcc = run(loader, &ALPINE, &program, arguments);
            assert!(on_libgcc.signal().is_some(), "the tables were not destroyed: {on_libgcc:?}");
        }
    }
}

#[test]
fn static_unwinder_serves_a_musl_program() {
    let program =
        cached(Fixture::program("cached").link_arg(UNWINDER.join("libunderpin_unwind.a")));
    let outcome = run(Loader::Musl, &ALPINE, &program, &[]);
    assert_eq!(outcome.stdout, "caught 60\n", "{outcome:?}");
}

#[test]
fn tables_that_a_module_has_are_not_indexed_again() {
    let program = cxx_for_musl(Fixture::program("registration")).flag("-fno-builtin");
    let program = program.source(fixture_path!("registration.cpp")).build();
    let output = on_both(&program, |run| run.env("LD_LIBRARY_PATH", library_path(&UNWINDER)));
    assert!(output.trim().parse::<u32>().unwrap() < 20, "{output} blocks before main");
}

#[test]
fn walk_ends_in_musl_as_libgccs_does() {
    let program = cxx_for_musl(Fixture::program("ends")).source(fixture_path!("ends.cpp")).build();
    for loader in LOADERS {
        let expected = run(loader, &ALPINE, &program, &[]);
        assert!(expected.stderr.contains("nobody catches this"), "{expected:?}");
        let mut outcome = run(loader, &UNWINDER, &program, &[]);
        // Ours first says where its search for a handler had to stop.
        let (first, rest) = outcome.stderr.split_once('\n').unwrap();
        assert!(first.starts_with("underpin: cannot unwind: no "), "{outcome:?}");
        outcome.stderr = rest.to_owned();
        assert_eq!(outcome, expected);
    }
}
