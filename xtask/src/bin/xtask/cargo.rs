//! Running Cargo, and asking it what the workspace has.

use std::env;
use std::process::Command;

use serde_json::Value;
use xtask::{Run, paths};

/// A test or benchmark target of some package.
pub struct CargoTarget {
    pub package: String,
    pub name: String,
    /// Whether a plain `cargo test` runs it.
    pub by_default: bool,
    /// Whether its package keeps other people's crates behind a `peers` feature.
    pub has_peers: bool,
}

pub fn cargo() -> Run {
    Run::host(env::var_os("CARGO").unwrap_or_else(|| "cargo".into())).dir(paths::root())
}

/// Runs a command on our own terminal, and requires success.
pub fn show(run: &Run) {
    let mut command: Command = run.command();
    let status = command.status().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(status.success(), "{command:?}: {status}");
}

/// The workspace's targets of one kind: `test` or `bench`.
pub fn targets(kind: &str) -> Vec<CargoTarget> {
    let metadata = cargo().args(["metadata", "--no-deps", "--format-version=1"]).stdout();
    let metadata: Value = serde_json::from_str(&metadata).expect("Cargo prints JSON");
    let text = |value: &Value| value.as_str().expect("a name is a string").to_owned();
    let mut found = Vec::new();
    for package in metadata["packages"].as_array().into_iter().flatten() {
        let targets = package["targets"].as_array().into_iter().flatten();
        found.extend(targets.filter(|target| target["kind"][0] == kind).map(|target| {
            CargoTarget {
                package: text(&package["name"]),
                name: text(&target["name"]),
                by_default: target["test"] == true,
                has_peers: !package["features"]["peers"].is_null(),
            }
        }));
    }
    found
}
