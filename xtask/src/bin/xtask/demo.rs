//! `demo`: builds `examples/demo` and runs it on Underpin's loader, TLS and unwinder.

use std::path::{Path, PathBuf};

use xtask::bench::{self, figure};
use xtask::{Fixture, Run, dist, paths};

pub fn show() {
    eprintln!("Building Underpin, two C++ plugins and their host. The first run takes a minute.\n");
    let [first, second] = ["libfirst.so", "libsecond.so"]
        .map(|name| with_source(Fixture::library(name), "plugin.cc").build());
    let host = on_underpin(with_source(Fixture::program("host"), "host.cc")).build();
    print!("{}", Run::new(host).args([&first, &second, &rust_library()]).stdout());
    run_installed_program();
    time_a_throw(&first);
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

fn run_installed_program() {
    let run = Run::host(dist::cli()).args(["run", "sh", "-c", "cat /proc/self/maps; :"]);
    assert!(run.stdout().contains("/ld-underpin.so"), "the program ran on another interpreter");
    println!("run       the system's own `sh`, and a `cat` that it started, ran on ld-underpin.so");
}

fn time_a_throw(plugin: &Path) {
    let program = with_source(Fixture::program("throw_cost"), "throw_cost.cc");
    let programs = [on_underpin(program.clone()).build(), program.build()];
    for (depth, frames) in [("1", "1 frame"), ("10", "10 frames")] {
        let [mut ours, mut system] = programs
            .each_ref()
            .map(|path| bench::self_timed(Run::new(path).arg(plugin).arg(depth)));
        let cost = bench::compare(&mut ours, &mut system, 1);
        let [ours, system, speedup] = [cost.ours, cost.peer, cost.speedup].map(figure);
        println!(
            "speed     a throw through {frames} of the plugin: {ours} ns, against {system} ns with \
             the system's libgcc ({speedup}x)"
        );
    }
}
