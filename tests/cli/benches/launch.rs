//! What `underpin run` and the wheel add to the start of a process.

use std::fs;

use xtask::bench::{self, Side, Table};
use xtask::paths::{self, Scratch};
use xtask::{Fixture, Run, dist, fixture_path, package, tool};

/// The mean of several runs.
fn timed(run: Run) -> Side<'static> {
    const COUNT: u32 = 10;
    let mut once = bench::whole_process(run);
    Box::new(move || (0..COUNT).map(|_| once()).sum::<f64>() / f64::from(COUNT))
}

fn row(case: &str, ours: Run, plain: Run) {
    if Table::wants(case) {
        let cost = bench::compare(&mut timed(ours), &mut timed(plain), 1);
        // From the median ratio, which a drift in the core's speed does not move.
        let extra = cost.peer / cost.speedup - cost.peer;
        println!("| {case} | {:.0} | {extra:+.0} |", cost.peer);
    }
}

fn main() {
    let scratch = Scratch::new("launch");
    // As it would be installed: a linker leaves its output in the page cache in small pieces.
    let tree = dist::whole();
    for file in package::files(&tree) {
        let copy =
            scratch.write(file.strip_prefix(&tree).expect("it is there"), paths::read(&file));
        let permissions = file.metadata().expect("it was just read").permissions();
        fs::set_permissions(copy, permissions).expect("it is ours");
    }
    let underpin = Run::host(scratch.join("bin/underpin")).arg("run");
    let thrower = Fixture::program("whose").source(fixture_path!("whose_runtime.cc")).build();

    println!("\n### Start-up costs\n\n| Case | Plain (µs) | Added (µs) |\n|---|--:|--:|");
    for mode in [None, Some("--system-loader")] {
        let variables = underpin.clone().args(mode).arg("printenv").stdout();
        let variables = variables.lines().filter_map(|line| line.split_once('='));
        let ours = variables.filter(|(name, _)| ["LD_AUDIT", "UNDERPIN_RUN"].contains(name));
        let suffix = mode.map_or(String::new(), |mode| format!(", `{mode}`"));
        for (name, plain) in
            [("`true`", Run::host("/bin/true")), ("a C++ program", Run::new(&thrower))]
        {
            let child = ours.clone().fold(plain.clone(), |run, (name, value)| run.env(name, value));
            row(&format!("The handover of {name}{suffix}"), child, plain);
        }
    }
    let env = Run::host("/usr/bin/env").arg("/bin/true");
    row("`underpin run true`, beside `env true`", underpin.arg("/bin/true"), env);

    let case = "`python -c pass` with the wheel";
    if Table::wants(case) {
        let python = tool::require_file("/usr/bin/python3", "python3-venv");
        let [with, without] = ["a", "b"].map(|name| {
            Run::host(&python).args(["-m", "venv"]).arg(scratch.join(name)).stdout();
            Run::host(scratch.join(name).join("bin/python"))
        });
        with.clone().args(["-m", "pip", "install", "--no-index"]).arg(package::wheel()).stdout();
        row(case, with.args(["-c", "pass"]), without.args(["-c", "pass"]));
    }
}
