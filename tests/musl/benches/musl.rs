//! Our `libgcc_s.so.1` beside Alpine's, under an unmodified musl and under `examples/musl`.

#[path = "../tests/support/mod.rs"]
mod support;

use std::path::Path;

use support::{ALPINE, Loader, UNWINDER, cxx_for_musl, library_path};
use xtask::bench::{Table, self_timed, whole_process};
use xtask::{Fixture, paths};

fn main() {
    let sources = paths::root().join("tests/unwind-bench/fixtures");
    let plugin = cxx_for_musl(Fixture::library("libplugin.so")).source(sources.join("plugin.cpp"));
    // This machine's `<chrono>` compiles only over glibc's headers, but the code needs nothing of glibc.
    let frames = Fixture::object().flags(["-O2", "-std=c++23"]).source(sources.join("frames.cpp"));
    let frames = cxx_for_musl(Fixture::program("frames").link_arg(frames.build()));
    let frames = frames.link_arg("-lstdc++").needs(plugin.build()).build();
    let opened = plugin.link_arg("-Wl,-soname,opened.so").build();
    let opened = ["opened", "throw_through_ten", opened.to_str().expect("the path is text")];

    // The program checks that it has the library whose path contains `UNWINDER`.
    let run = |loader: Loader, arguments: &[&str], folder: &Path| {
        let run = loader.start(&frames).args(arguments).env("UNWINDER", folder);
        run.env("LD_LIBRARY_PATH", library_path(folder))
    };

    let table = Table::new("Exceptions under musl", "ns", &["Alpine's libgcc"]);
    for (case, loader, arguments) in [
        ("Depth 1", Loader::Musl, &["depth-1"][..]),
        ("Depth 10", Loader::Musl, &["depth-10"]),
        ("Depth 10, a destructor in each frame", Loader::Musl, &["destructors"]),
        ("Depth 10, in an opened library", Loader::Musl, &opened),
        ("Depth 10, on our `ld.so`", Loader::Underpin, &["depth-10"]),
        ("Depth 10, in a library that our `ld.so` opened", Loader::Underpin, &opened),
    ] {
        let on = |folder| self_timed(run(loader, arguments, folder));
        table.row(case, on(&UNWINDER), vec![Some(on(&ALPINE))]);
    }

    let table = Table::new("A whole process under musl", "µs", &["Alpine's libgcc"]);
    let on = |folder| whole_process(run(Loader::Musl, &["first", "1"], folder));
    table.row("Start, throw once and exit", on(&UNWINDER), vec![Some(on(&ALPINE))]);
}
