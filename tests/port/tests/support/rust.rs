//! Builds the Rust parts of a userland, each as a static library.

use std::path::PathBuf;
use std::sync::LazyLock;
use std::time::Duration;

use xtask::{Outcome, Run, Target, paths};

use super::example;

/// `cargo SUBCOMMAND --release`, and the folder where it puts its results. It has none of the outer
/// Cargo's settings: sanitisers and coverage would break code that has no libc.
fn cargo(subcommand: &str, folder: &str) -> (Run, PathBuf) {
    let target_dir = paths::output(folder);
    let cross = (Target::tested() != Target::X86_64).then(|| Target::tested().triple());
    let (cargo, settings) = Target::tested().cargo();
    let cargo = (settings.into_iter().fold(Run::host(cargo), |run, (name, to)| run.env(name, to)))
        .args([subcommand, "--quiet", "--release"])
        .args(cross.iter().flat_map(|triple| ["--target", triple]))
        .env("CARGO_TARGET_DIR", &target_dir)
        .env("CARGO_BUILD_BUILD_DIR", &target_dir)
        .env("CARGO_ENCODED_RUSTFLAGS", "")
        .timeout(Duration::from_secs(900));
    (cargo, target_dir.join(cross.unwrap_or_default()).join("release"))
}

/// A package of the example's workspace, all of which is built together.
pub fn of_example(package: &str) -> PathBuf {
    static RESULTS: LazyLock<PathBuf> = LazyLock::new(|| build_example("--workspace"));
    RESULTS.join(format!("lib{}.a", package.replace('-', "_")))
}

/// The one package of the example that does not depend on its kernel, or on x86-64.
pub fn forged() -> PathBuf {
    build_example("--package=forged").join("libforged.a")
}

fn build_example(packages: &str) -> PathBuf {
    let (cargo, results) = cargo("build", "port/example");
    cargo.arg(packages).dir(example("")).stdout();
    results
}

/// An example of `tests/port/bare`, with the profile of the hobby OS.
pub fn of_bare_linux(name: &str) -> PathBuf {
    let (cargo, results) = for_bare_linux();
    cargo.args(["--package=tests-port-bare", "--crate-type=staticlib", "--example", name]).stdout();
    results.join(format!("examples/lib{name}.a"))
}

/// What comes of building the loader for use inside a glibc process.
pub fn hosted_loader() -> Outcome {
    let hosted = ["--package=underpin-rtld", "--no-default-features", "--features=hosted"];
    for_bare_linux().0.args(hosted).outcome()
}

fn for_bare_linux() -> (Run, PathBuf) {
    let (cargo, results) = cargo("rustc", "port/bare");
    let profile = ["panic='abort'", "opt-level='z'", "lto='fat'", "codegen-units=1"];
    let profile = profile.map(|setting| format!("--config=profile.release.{setting}"));
    (cargo.args(profile).dir(paths::root()), results)
}
