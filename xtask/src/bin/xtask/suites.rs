//! `test` and `bench`. A further suite is a test target with `test = false` in its manifest, and a
//! benchmark is a bench target, so adding either needs no change here.

use std::collections::BTreeSet;

use crate::cargo::{self, cargo, show};

pub fn test(names: &[&str]) {
    if matches!(names, [] | ["--all"]) {
        show(&cargo().args(["test", "--workspace"]));
    }
    let targets = cargo::targets("test");
    let further = targets.iter().filter(|target| !target.by_default);
    let known: BTreeSet<_> = further.map(|target| target.name.as_str()).collect();
    let names = if names == ["--all"] { known.iter().copied().collect() } else { names.to_vec() };
    for name in &names {
        assert!(known.contains(name), "there is no suite {name:?}; the suites are {known:?}");
    }
    for name in names {
        // `--workspace` keeps the features of the ordinary run, so that nothing is rebuilt.
        show(&cargo().args(["test", "--workspace", "--test", name, "--", "--show-output"]));
    }
}

pub fn bench(words: &[&str]) {
    let (name, rows) = words.split_first().unwrap_or((&"", &[]));
    let targets = cargo::targets("bench");
    let chosen: Vec<_> = targets.iter().filter(|target| target.name.starts_with(name)).collect();
    let known: Vec<_> = targets.iter().map(|target| &target.name).collect();
    assert!(!chosen.is_empty(), "there is no benchmark {name:?}; the benchmarks are {known:?}");
    for target in chosen {
        let bench =
            cargo().args(["bench", "--quiet", "-p", &target.package, "--bench", &target.name]);
        show(&bench.args(target.has_peers.then_some("--features=peers")).arg("--").args(rows));
    }
}
