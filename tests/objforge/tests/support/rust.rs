//! Compiles Rust fixtures against objforge, as a user's crate would be.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::Duration;

use xtask::{Run, Target, paths, tool};

const PATIENCE: Duration = Duration::from_secs(900);

/// What a panic does.
#[derive(Clone, Copy, Debug, Hash)]
pub enum Panic {
    /// It unwinds.
    Unwind,
    /// It aborts.
    Abort,
}

impl Panic {
    fn name(self) -> &'static str {
        ["unwind", "abort"][self as usize]
    }
}

fn home() -> PathBuf {
    paths::output(format!("objforge/{}", Target::CURRENT.name()))
}

/// `cargo SUBCOMMAND` on the objforge package, in the fixtures' own target folder.
pub fn cargo(subcommand: &str) -> Run {
    let cargo = Run::host(env!("CARGO")).args([subcommand, "--quiet", "-p", "underpin-objforge"]);
    let cargo = cargo.arg("--target").arg(Target::CURRENT.triple()).arg("--target-dir").arg(home());
    cargo.dir(paths::root()).timeout(PATIENCE)
}

/// The crate's rlib. Cargo gives both builds one name, so each is copied out.
fn objforge(panic: Panic) -> &'static Path {
    static BUILT: [OnceLock<PathBuf>; 2] = [const { OnceLock::new() }; 2];
    BUILT[panic as usize].get_or_init(|| {
        let _lock = paths::lock(&paths::output(home().join("lock")));
        cargo("build").arg(format!("--config=profile.dev.panic='{}'", panic.name())).stdout();
        let name = "libunderpin_objforge.rlib";
        let built = paths::read(home().join(Target::CURRENT.triple()).join("debug").join(name));
        let copy = paths::output(home().join(panic.name())).join(name);
        if fs::read(&copy).ok().as_ref() != Some(&built) {
            paths::write(&copy, built);
        }
        copy
    })
}

/// `rustc` for `source`, which may use `underpin_objforge`.
pub fn rustc(source: &Path, panic: Panic) -> Run {
    let triple = Target::CURRENT.triple();
    let folders = [home().join("debug/deps"), home().join(&triple).join("debug/deps")];
    Run::host("rustc")
        .args(["--edition=2024", "--target", &triple, "-C", &format!("panic={}", panic.name())])
        .arg(format!("-Clinker={}", Target::CURRENT.gnu_tool("gcc").display()))
        .arg(format!("--extern=underpin_objforge={}", objforge(panic).display()))
        .args(folders.map(|folder| format!("-Ldependency={}", folder.display())))
        .arg(source)
        .dir(paths::root())
        .timeout(PATIENCE)
}

/// Builds `source` as a shared library, unless that has been done. It must give no warning.
pub fn library(source: &Path, panic: Panic, flags: &[&str]) -> PathBuf {
    let mut hasher = DefaultHasher::new();
    (paths::read(source), paths::read(objforge(panic)), panic, flags).hash(&mut hasher);
    let folder = tool::prepared(&format!("objforge-{:016x}", hasher.finish()), |folder| {
        let rustc = rustc(source, panic).args(["--crate-type=cdylib", "-Dwarnings"]).args(flags);
        rustc.args(["-Cstrip=debuginfo", "-o"]).arg(folder.join("libforged.so")).stdout();
    });
    folder.join("libforged.so")
}
