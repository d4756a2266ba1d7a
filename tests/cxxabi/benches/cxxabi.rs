//! Our C++ runtime and unwinder together, beside libsupc++ and libgcc.

#[path = "../tests/support/mod.rs"]
mod support;

use support::Runtime;
use xtask::bench::{Table, self_timed};
use xtask::{Compiler, Fixture, Run, dist, fixture_path, paths};

fn main() {
    throws();

    let costs = |compiler, flags: &[&str], runtime: Runtime| {
        let object = Fixture::object()
            .compiler(compiler)
            .flag("-O2")
            .flags(flags)
            .source(fixture_path!("costs.cpp"));
        // The clock is libstdc++'s.
        Run::new(runtime.program(&[object.build()]).link_arg("-l:libstdc++.a").build())
    };
    let rows = |table: Table, programs: [Run; 2], rows: &[(&str, &str)]| {
        for (name, case) in rows {
            let [ours, peer] = programs.clone().map(|program| self_timed(program.arg(case)));
            table.row(name, ours, vec![Some(peer)]);
        }
    };
    rows(
        Table::new("Casts and allocation", "ns", &["libsupc++"]),
        [Runtime::Ours, Runtime::Gcc].map(|runtime| costs(Compiler::Gcc, &[], runtime)),
        &[
            ("`dynamic_cast` down, to the object's own class", "exact"),
            ("`dynamic_cast` down, to a class between", "middle"),
            ("`dynamic_cast` that fails", "fails"),
            ("`dynamic_cast` across two bases", "across"),
            ("`dynamic_cast` from a virtual base", "virtual"),
            ("`new` and `delete`", "new"),
        ],
    );
    rows(
        Table::new("Tables and setjmp, from clang", "ns", &["`-fsjlj-exceptions`"]),
        [
            costs(Compiler::Clang16, &[], Runtime::Ours),
            costs(Compiler::Clang16, &["-fsjlj-exceptions"], Runtime::Setjmp),
        ],
        &[
            ("A call that throws nothing, in a `try`", "try"),
            ("A call that throws, in a `try`", "throw"),
        ],
    );
}

/// The programs of the unwinder's benchmark, which check whose unwinder they have.
fn throws() {
    let source = |name| paths::root().join("tests/unwind-bench/fixtures").join(name);
    let plugin = Fixture::library("libplugin.so").flag("-O2").source(source("plugin.cpp")).build();
    let table = Table::new("Exceptions, with our runtime", "ns", &["libstdc++ and libgcc"]);
    for (name, file, case) in [
        ("Depth 1", "frames.cpp", "depth-1"),
        ("Depth 10", "frames.cpp", "depth-10"),
        ("Depth 100", "frames.cpp", "depth-100"),
        ("Depth 10, a destructor in each frame", "frames.cpp", "destructors"),
        ("Depth 10, on two threads at once", "frames.cpp", "two-threads"),
        ("Rethrow", "frames.cpp", "rethrow"),
        ("`std::out_of_range` from `vector::at`", "programs.cpp", "at"),
        ("`std::invalid_argument` from `stoi`", "programs.cpp", "stoi"),
    ] {
        let program = Fixture::program("on-underpin")
            .flags(["-O2", "-pthread", "-std=c++23"])
            .source(source(file))
            .needs(&plugin);
        let ours = Run::new(program.clone().link_arg(dist::cxxabi()).build())
            .env("UNWINDER", "on-underpin");
        let peer = Run::new(program.build()).env("UNWINDER", "libgcc_s.so.1");
        let table = table.on_cores(if case == "two-threads" { 2 } else { 1 });
        table.row(name, self_timed(ours.arg(case)), vec![Some(self_timed(peer.arg(case)))]);
    }
}
