//! Running Cargo, and asking it what the workspace has.

use serde_json::Value;
use xtask::Run;

/// A target of some package.
pub struct CargoTarget {
    pub package: String,
    pub name: String,
    /// Whether a plain `cargo test` runs it.
    pub by_default: bool,
    /// Whether its package keeps other people's crates behind a `peers` feature.
    pub has_peers: bool,
    /// Whether its package's manifest asks for its ordinary tests to run on aarch64 too.
    pub on_aarch64: bool,
}

/// Runs a command on our own terminal, and requires success.
pub fn show(run: &Run) {
    let mut command = run.command();
    let status = command.status().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(status.success(), "{command:?}: {status}");
}

/// The workspace's targets of one kind: `lib`, `test` or `bench`.
pub fn targets(kind: &str) -> Vec<CargoTarget> {
    let metadata = Run::cargo().args(["metadata", "--no-deps", "--format-version=1"]).stdout();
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
                on_aarch64: package["metadata"]["underpin"]["aarch64"] == true,
            }
        }));
    }
    found
}
