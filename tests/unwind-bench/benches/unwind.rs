//! Runs the same C++ programs on our libgcc_s, on the system's, and on three other unwinders.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use xtask::bench::{Table, self_timed};
use xtask::paths::{self, Scratch};
use xtask::{Fixture, Run, Target, dist, fixture_path, tool};

const LLVM: &str = "/usr/lib/llvm-19/lib/libunwind.so.1";

struct Bench {
    table: Table,
    /// The other unwinders, to preload.
    peers: [Option<PathBuf>; 3],
}

fn main() {
    let plugin = Fixture::library("libplugin.so").flag("-O2").source(fixture_path!("plugin.cpp"));
    let frames = program("frames").source(fixture_path!("frames.cpp")).needs(plugin.build());
    let frames = Run::new(frames.build());
    let rotation = program("rotation").flag("-DSITES=200000").source(fixture_path!("sites.S"));
    let rotation = Run::new(rotation.source(fixture_path!("rotation.cpp")).build()).arg("rotation");
    let programs = Run::new(program("programs").source(fixture_path!("programs.cpp")).build());
    let case = |program: &Run, name: &str| program.clone().arg(name);

    let scratch = Scratch::new("unwind-bench");
    let copies = (0..200).map(|number| scratch.copy(plugin.build(), format!("lib{number}.so")));
    let many = case(&frames, "opened").arg("throw_from_library").args(copies);
    let ten_in = |library: &Path| case(&frames, "opened").arg("throw_through_ten").arg(library);
    let anonymous = plugin.clone().link_arg("-Wl,--build-id=none").build();
    let patched = scratch.copy(plugin.clone().link_arg("-Wl,--build-id").build(), "patched.so");
    let patchelf = Run::host(tool::require("patchelf", "patchelf"));
    patchelf.args(["--set-rpath", "$ORIGIN/../wheel.libs"]).arg(&patched).stdout();

    let newest = tool::newest_gcc_runtime().join("libgcc_s.so.1");
    let llvm = Some(PathBuf::from(LLVM)).filter(|path| path.exists());
    let peers = [Some(newest), llvm, unwinding_crate()];
    let names = ["libgcc", "Newest libgcc", "LLVM libunwind", "`unwinding`"];
    let table = Table::new("Exceptions", "ns", &names);
    let two_cores = Bench { table: table.on_cores(2), peers: peers.clone() };
    let bench = Bench { table, peers };
    bench.row("Depth 1", case(&frames, "depth-1"));
    bench.row("Across a library", case(&frames, "library"));
    bench.row("With 200 libraries open", many);
    bench.row("5,000 sites in rotation", case(&rotation, "5000"));
    bench.row("3,000 sites, 144 bytes apart", case(&rotation, "3000").arg("9"));
    bench.row("Depth 10", case(&frames, "depth-10"));
    bench.row("Depth 10, in an opened library with no build-id", ten_in(&anonymous));
    bench.row("Depth 10, in an opened library after patchelf", ten_in(&patched));
    two_cores.row("Depth 10, on two threads at once", case(&frames, "two-threads"));
    bench.row("Depth 10, a destructor in each frame", case(&frames, "destructors"));
    bench.row("Depth 10, by a random route", case(&frames, "random"));
    bench.row("Depth 10, by a random route, with destructors", case(&frames, "random-destructors"));
    bench.row("Depth 100", case(&frames, "depth-100"));
    bench.row("Rethrow", case(&frames, "rethrow"));
    bench.row("Backtrace of 32 frames", case(&frames, "backtrace"));
    bench.row("First throw in a process", case(&frames, "first").arg("1"));
    bench.row("First ten throws in a process", case(&frames, "first").arg("10"));
    bench.row("200,000 sites in rotation", case(&rotation, "200000"));
    bench.row("`std::out_of_range` from `vector::at`", case(&programs, "at"));
    bench.row("`std::invalid_argument` from `stoi`", case(&programs, "stoi"));
    bench.row("Five frames of strings and smart pointers", case(&programs, "owners"));
    bench.row("Ten frames whose handlers do not match", case(&programs, "mismatched"));
    bench.row("A handler among 300 call sites", case(&programs, "large"));

    let uncached = without_a_cache();
    for (name, argument) in [
        ("depth 1", "depth-1"),
        ("depth 10", "depth-10"),
        ("ten destructors", "destructors"),
        ("backtrace", "backtrace"),
    ] {
        let run = case(&frames, argument);
        let ours = run.clone().env("LD_PRELOAD", &uncached).env("UNWINDER", &uncached);
        bench.compare(&format!("No cache: {name}"), ours, run);
    }

    let table =
        Table::new("A throw beside a returned error", "ns", &["Error code", "`std::expected`"]);
    for depth in [1, 10, 100] {
        let returned = |how| on_ours(case(&frames, &format!("returned-{depth}")).arg(how));
        let peers = ["code", "expected"].map(|how| Some(self_timed(returned(how))));
        let throw = self_timed(on_ours(case(&frames, &format!("depth-{depth}"))));
        table.row(&format!("An error from depth {depth}"), throw, peers.into());
    }
}

impl Bench {
    fn row(&self, case: &str, run: Run) {
        self.compare(case, on_ours(run.clone()), run);
    }

    fn compare(&self, case: &str, ours: Run, run: Run) {
        let system = run.clone().env("UNWINDER", system_folder());
        let preloaded = self.peers.iter().map(|peer| {
            peer.as_ref().map(|peer| run.clone().env("LD_PRELOAD", peer).env("UNWINDER", peer))
        });
        let peers = [Some(system)].into_iter().chain(preloaded).map(|run| run.map(self_timed));
        self.table.row(case, self_timed(ours), peers.collect());
    }
}

fn program(name: &str) -> Fixture {
    Fixture::program(name).flags(["-O2", "-pthread", "-std=c++23"])
}

fn on_ours(run: Run) -> Run {
    run.env("LD_LIBRARY_PATH", dist::libgcc_dir()).env("UNWINDER", dist::libgcc_s())
}

/// The end of the path of the system's libgcc_s, whichever way the loader spells its start.
fn system_folder() -> OsString {
    let library = Target::CURRENT.system_library("libgcc_s.so.1");
    let library = library.canonicalize().expect("the system has a libgcc_s");
    let folder = library.parent().and_then(Path::file_name).expect("it is in a folder");
    Path::new(folder).join("libgcc_s.so.1").into()
}

/// Builds `examples/uncached.rs`, optimised as the shipped unwinder is.
fn without_a_cache() -> PathBuf {
    let output = paths::output("uncached");
    let cargo = Run::cargo().args(["build", "--quiet", "--release", "--example=uncached"]);
    let cargo = cargo.args(["--package", env!("CARGO_PKG_NAME"), "--target-dir"]).arg(&output);
    let settings = ["lto='fat'", "codegen-units=1", "panic='abort'"];
    cargo.args(settings.map(|setting| format!("--config=profile.release.{setting}"))).stdout();
    output.join("release/examples/libuncached.so")
}

/// Builds the `unwinding` crate, if a nightly compiler is installed and can.
fn unwinding_crate() -> Option<PathBuf> {
    let manifest = Path::new(env!("CARGO_MANIFEST_DIR")).join("peer/Cargo.toml");
    let output = paths::output("unwinding-peer");
    let cargo = Run::host(tool::find("rustup")?).args(["run", "nightly", "cargo", "build"]);
    let cargo = cargo.args(["--quiet", "--release", "--manifest-path"]).arg(manifest);
    let outcome = cargo.arg("--target-dir").arg(&output).outcome();
    if !outcome.status.success() {
        eprintln!("leaving out the `unwinding` crate: {}", outcome.stderr);
        return None;
    }
    Some(output.join("release/libunwinding_peer.so"))
}
