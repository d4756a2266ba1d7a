//! Runs whole programs on our unwinder, on the libgcc that each comes with, and on the newest one.
//!
//! Each prints its result, and then the milliseconds that its work took. Every run must give the result
//! that the program gives by itself.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use xtask::bench::{Side, Table};
use xtask::{Fixture, Run, dist, fixture_path, paths, tool};

type Preparation = fn() -> Program;

const PROGRAMS: [(&str, Preparation); 10] = [
    ("osmium, from its wheel", || python(&wheels(), "osmium_tags.py")),
    ("DuckDB, from its wheel", || python(&wheels(), "duckdb_try.py")),
    ("DuckDB, from conda-forge", || {
        python(&tool::conda_forge("duckdb", &["python=3.12", "python-duckdb"]), "duckdb_try.py")
    }),
    ("Nix's `tryEval`", nix),
    ("nlohmann-json, half of the lines bad", || {
        let headers = tool::unpacked(&["nlohmann-json3-dev"]).join("usr/include");
        compiled(cpp("json_lines.cpp").flag("-isystem").flag(headers))
    }),
    ("Rust panics", || rust("panic")),
    ("Rust's `Backtrace::force_capture`", || rust("backtrace")),
    ("gdb, half of the expressions bad", || {
        let gdb = Run::host(tool::require("gdb", "gdb")).args(["--batch", "--nx", "-x"]);
        Program::self_timed(gdb.arg(fixture_path!("whole/gdb_errors.py")))
    }),
    ("Lua's `pcall`, in its C++ build", || {
        let root = tool::unpacked(&["liblua5.4-dev", "liblua5.4-0"]).join("usr");
        let [common, specific] = ["include", "include/x86_64-linux-gnu"].map(|f| root.join(f));
        let host = cpp("lua_pcall.cpp").flag("-isystem").flag(common).flag("-isystem");
        compiled(host.flag(specific).needs(root.join("lib/x86_64-linux-gnu/liblua5.4-c++.so.0")))
    }),
    ("AddressSanitizer's exact allocation traces", || {
        let program = cpp("sanitised_map.cpp").flag("-fsanitize=address").build();
        let options = "fast_unwind_on_malloc=0:verify_asan_link_order=0:detect_leaks=0";
        Program::self_timed(Run::new(program).env("ASAN_OPTIONS", options))
    }),
];

struct Program {
    run: Run,
    /// Otherwise the whole process is timed.
    prints_time: bool,
}

fn main() {
    let table = Table::new("Whole programs", "ms", &["Its own libgcc", "Newest libgcc"]);
    let newest = tool::newest_gcc_runtime().join("libgcc_s.so.1");
    for (name, prepare) in PROGRAMS.into_iter().filter(|(name, _)| Table::wants(name)) {
        let program = prepare();
        let (expected, _) = program.sample(&program.run);
        let side = |unwinder| program.side(unwinder, &expected);
        table.row(
            name,
            side(Some(dist::libgcc_s())),
            vec![Some(side(None)), Some(side(Some(&newest)))],
        );
    }
}

impl Program {
    fn self_timed(run: Run) -> Self {
        Self { run, prints_time: true }
    }

    /// The result and the milliseconds of one run.
    fn sample(&self, run: &Run) -> (String, f64) {
        let start = Instant::now();
        let output = run.stdout();
        if !self.prints_time {
            return (output, start.elapsed().as_secs_f64() * 1e3);
        }
        let (result, time) = output.trim_end().rsplit_once('\n').expect("a result and a time");
        (result.to_owned(), time.parse().expect("the last line is a number"))
    }

    /// The program with an unwinder preloaded, or with its own.
    fn side<'a>(&'a self, unwinder: Option<&Path>, expected: &'a str) -> Side<'a> {
        let run = unwinder.iter().fold(self.run.clone(), |run, file| run.env("LD_PRELOAD", file));
        if let Some(file) = unwinder {
            assert_binds_to(&run, file);
        }
        Box::new(move || {
            let (result, time) = self.sample(&run);
            assert_eq!(result, expected, "{:?}", run.command());
            time
        })
    }
}

/// Has the loader report where each reference to the unwinder leads.
fn assert_binds_to(run: &Run, unwinder: &Path) {
    let report = run.clone().env("LD_DEBUG", "bindings").outcome().stderr;
    let targets = report.lines().filter(|line| line.contains("symbol `_Unwind_"));
    let targets: Vec<_> = targets.filter_map(|line| line.split_once(" to ")).collect();
    let is_right = |(_, to): &(_, &str)| to.starts_with(&format!("{} [", unwinder.display()));
    // A sanitiser wraps some of the functions.
    let is_wrapper = |(_, to): &(_, &str)| to.contains("/libasan.so");
    let is_used = targets.iter().any(is_right);
    assert!(is_used && targets.iter().all(|to| is_right(to) || is_wrapper(to)), "{targets:#?}");
}

fn python(environment: &Path, driver: &str) -> Program {
    let python = Run::host(environment.join("bin/python"));
    Program::self_timed(python.arg(fixture_path!(format!("whole/{driver}"))))
}

fn wheels() -> PathBuf {
    tool::prepared("bench-wheels", |folder| {
        Run::host(tool::require("python3", "python3-venv"))
            .args(["-m", "venv"])
            .arg(folder)
            .stdout();
        let pip = Run::host(folder.join("bin/pip")).args(["install", "--only-binary=:all:"]);
        pip.args(["duckdb", "osmium"]).timeout(Duration::from_secs(900)).stdout();
    })
}

fn nix() -> Program {
    let root = tool::unpacked(&[
        "nix-bin",
        "libarchive13",
        "libboost-context1.74.0",
        "libcpuid16",
        "libgc1",
        "libsodium23",
    ]);
    let folders = ["usr/lib/nix", "usr/lib/x86_64-linux-gnu"].map(|folder| root.join(folder));
    let folders = std::env::join_paths(folders).expect("the checkout's path has no colon");
    let nix = Run::host(root.join("usr/bin/nix-instantiate")).env("LD_LIBRARY_PATH", folders);
    let nix = nix.args(["--store", "dummy://", "--eval", "--readonly-mode"]);
    Program { run: nix.arg(fixture_path!("whole/packages.nix")), prints_time: false }
}

fn cpp(source: &str) -> Fixture {
    Fixture::program("program").flag("-O2").source(fixture_path!(format!("whole/{source}")))
}

fn compiled(program: Fixture) -> Program {
    Program::self_timed(Run::new(program.build()))
}

fn rust(mode: &str) -> Program {
    let program = paths::output("fixtures/rust-jobs").join("jobs");
    let rustc = Run::host(tool::require("rustc", "rustc")).args(["--edition=2024", "-O", "-o"]);
    rustc.arg(&program).arg(fixture_path!("whole/jobs.rs")).stdout();
    Program::self_timed(Run::new(program).arg(mode))
}
