//! Our `libunwind.so.1` beside LLVM's under a libc++ program, and what it costs a JIT to register.

use std::path::Path;

use xtask::bench::{Table, self_timed};
use xtask::{Compiler, Fixture, Run, dist, fixture_path, tool};

fn main() {
    tool::require_file("/usr/lib/llvm-19/lib/libc++.so", "libc++-19-dev");
    let program = Fixture::program("drop-in")
        .flags(["-O2", "-std=c++17"])
        .source(fixture_path!("drop_in.cpp"));
    let with_libcxx =
        Run::new(program.clone().compiler(Compiler::Clang).flag("-stdlib=libc++").build());
    let with_libstdcxx = Run::new(program.build());
    // The program checks that it has the library whose path contains `UNWINDER`.
    let row = |table: &Table, case: &str, run: Run, ours: &Path| {
        let system = Path::new("x86_64-linux-gnu").join(ours.file_name().expect("it is a file"));
        let system = self_timed(run.clone().env("UNWINDER", system));
        let ours = run.env("LD_LIBRARY_PATH", dist::libgcc_dir()).env("UNWINDER", ours);
        table.row(case, self_timed(ours), vec![Some(system)]);
    };

    let table = Table::new("Exceptions under libc++", "ns", &["LLVM libunwind"]);
    for (case, argument) in [
        ("Depth 1", "depth-1"),
        ("Depth 10", "depth-10"),
        ("Through one of 1,000 registered functions", "registered"),
    ] {
        row(&table, case, with_libcxx.clone().arg(argument), dist::libunwind());
    }

    for (measure, unit) in [("time", "ns"), ("memory", "bytes")] {
        let title = format!("Registering each FDE of a section in turn: {measure} for each");
        let table = Table::new(&title, unit, &["libgcc"]);
        for count in ["500", "4000"] {
            let run = with_libstdcxx.clone().args([measure, count]);
            row(&table, &format!("{count} FDEs"), run, dist::libgcc_s());
        }
    }
}
