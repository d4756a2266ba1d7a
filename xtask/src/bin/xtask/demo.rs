//! `demo`: builds `examples/demo` and runs it on Underpin's loader, TLS and unwinder.

use std::path::{Path, PathBuf};
use std::time::Instant;

use xtask::bench::{self, figure};
use xtask::{Fixture, Run, dist, paths};

pub fn show() {
    eprintln!("Building Underpin, two C++ plugins and their host.");
    eprintln!("A first build takes 5 to 6 minutes of processor time, shared among your cores.");
    let start = Instant::now();
    let [first, second] = ["libfirst.so", "libsecond.so"]
        .map(|name| with_source(Fixture::library(name), "plugin.cc").build());
    let host = on_underpin(with_source(Fixture::program("host"), "host.cc")).build();
    let thrower = with_source(Fixture::program("throw_cost"), "throw_cost.cc").build();
    let (rust_library, underpin) = (rust_library(), Run::host(dist::cli()));
    eprintln!("This one took {} s.\n", start.elapsed().as_secs());

    print!("{}", Run::new(host).args([&first, &second, &rust_library]).stdout());
    run_installed_program(&underpin);
    let answer = underpin.clone().args(["check", "./throw_cost"]).dir(thrower.with_file_name(""));
    println!("check     {}", answer.stdout().lines().next().unwrap_or_default());
    time_a_throw(&underpin, &thrower, &first);
}

fn with_source(fixture: Fixture, source: &str) -> Fixture {
    let source = paths::root().join("examples/demo").join(source);
    fixture.source(source).flags(["-O2", "-std=c++20", "-pthread"])
}

fn on_underpin(program: Fixture) -> Fixture {
    let program = program.flags(["-DUNDERPIN".as_ref(), "-I".as_ref(), dist::include_dir()]);
    program.needs(dist::capi()).needs(dist::libgcc_s())
}

fn rust_library() -> PathBuf {
    let target_dir = paths::output("artefacts/cli");
    let cargo = Run::cargo().args(["build", "--quiet", "--release", "--package=demo-forge"]);
    cargo.arg("--target-dir").arg(&target_dir).stdout();
    target_dir.join("release/libdemo_forge.so")
}

fn run_installed_program(underpin: &Run) {
    let run = underpin.clone().args(["run", "sh", "-c", "cat /proc/self/maps; :"]);
    assert!(run.stdout().contains("/ld-underpin.so"), "the program ran on another interpreter");
    println!("run       the system's own `sh`, and a `cat` that it started, ran on ld-underpin.so");
}

/// Times one unmodified program, with `underpin run` and without.
fn time_a_throw(underpin: &Run, program: &Path, plugin: &Path) {
    for (depth, frames) in [("1", "1 frame"), ("10", "10 frames")] {
        let runs = [underpin.clone().arg("run").arg(program), Run::new(program)];
        let [mut ours, mut system] = runs.map(|run| bench::self_timed(run.arg(plugin).arg(depth)));
        let cost = bench::compare(&mut ours, &mut system, 1);
        let [ours, system, speedup] = [cost.ours, cost.peer, cost.speedup].map(figure);
        println!(
            "speed     a throw through {frames} of the plugin: {ours} ns under `underpin run`, and \
             {system} ns without ({speedup}x)"
        );
    }
}
