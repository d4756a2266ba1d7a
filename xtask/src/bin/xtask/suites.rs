//! `test` and `bench`. A further suite is a test target with `test = false` in its manifest, and a
//! benchmark is a bench target, so adding either needs no change here.

use std::collections::BTreeSet;

use xtask::{Run, Target};

use crate::cargo::{self, show};
use crate::toolchain;

/// The suites that run other tests or checks with another toolchain.
const OTHER_TOOLCHAIN: [(&str, fn()); 5] = [
    ("aarch64", toolchain::aarch64),
    ("bare", toolchain::bare),
    ("i386", || toolchain::port(Target::I386)),
    ("msrv", toolchain::msrv),
    ("riscv64", || toolchain::port(Target::Riscv64)),
];

pub fn test(names: &[&str]) {
    let targets = cargo::targets("test");
    let further = targets.iter().filter(|target| !target.by_default).map(|target| &*target.name);
    let known: BTreeSet<_> = further.chain(OTHER_TOOLCHAIN.map(|suite| suite.0)).collect();
    let (ordinary, names) = match names {
        [] => (true, Vec::new()),
        ["--all"] => (true, Vec::from_iter(known.clone())),
        ["--further"] => (false, Vec::from_iter(known.clone())),
        _ => (false, names.to_vec()),
    };
    for name in &names {
        assert!(known.contains(name), "there is no suite {name:?}; the suites are {known:?}");
    }
    // Every run names the whole workspace, so that features stay the same and nothing is rebuilt.
    let test = Run::cargo().args(["test", "--workspace", "--no-fail-fast"]);
    if ordinary {
        show(&test);
    }
    for name in names {
        let start = std::time::Instant::now();
        match OTHER_TOOLCHAIN.iter().find(|suite| suite.0 == name) {
            Some((_, suite)) => suite(),
            None => show(&test.clone().args(["--test", name, "--", "--show-output"])),
        }
        println!("suite {name} passed in {} s", start.elapsed().as_secs());
    }
}

/// Boots the example kernel: its suite, with nothing else built and its output shown as it comes.
pub fn hobby_os() {
    let test = Run::cargo().args(["test", "--quiet", "--package=tests-port", "--test=hobby-os"]);
    show(&test.args(["--", "--nocapture", "--test-threads=1"]));
}

pub fn bench(words: &[&str]) {
    let (name, rows) = words.split_first().unwrap_or((&"", &[]));
    let targets = cargo::targets("bench");
    let chosen: Vec<_> = targets.iter().filter(|target| target.name.starts_with(name)).collect();
    let known: Vec<_> = targets.iter().map(|target| &target.name).collect();
    assert!(!chosen.is_empty(), "there is no benchmark {name:?}; the benchmarks are {known:?}");
    for target in chosen {
        let bench =
            Run::cargo().args(["bench", "--quiet", "-p", &target.package, "--bench", &target.name]);
        show(&bench.args(target.has_peers.then_some("--features=peers")).arg("--").args(rows));
    }
}
