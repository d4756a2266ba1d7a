//! The steps that every recipe shares: compile a packaging crate, link it, and put the result in
//! place.

use std::ffi::OsString;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, process};

use crate::error::{Error, Result};

/// Builds Underpin's run-time files for one target. A recipe fails if a tool is missing or fails,
/// or if a file cannot be read or written; its output is then left as it was.
#[derive(Clone, Debug)]
pub struct Builder {
    work_dir: PathBuf,
    pub(crate) target: String,
    cc: OsString,
    cargo: OsString,
    cargo_settings: Vec<(&'static str, OsString)>,
    /// Those of the packaging crate.
    pub(crate) features: &'static str,
}

/// What an outer Cargo exports that must not reach the inner one.
const OUTER_SETTINGS: [&str; 3] = ["CARGO_INCREMENTAL", "CLIPPY_ARGS", "RUSTC_WORKSPACE_WRAPPER"];

/// Given here, not in the workspace's manifest, because a packaged crate loses its profiles.
const PROFILE: [(&str, &str); 5] = [
    ("CARGO_PROFILE_RELEASE_PANIC", "abort"),
    ("CARGO_PROFILE_RELEASE_LTO", "fat"),
    ("CARGO_PROFILE_RELEASE_CODEGEN_UNITS", "1"),
    ("CARGO_PROFILE_RELEASE_OPT_LEVEL", "3"),
    ("CARGO_PROFILE_RELEASE_DEBUG_ASSERTIONS", "false"),
];

impl Builder {
    /// A builder that keeps intermediate files in `work_dir`, compiles for the Rust `target` and
    /// links with the GCC driver `cc` of that target.
    pub fn new(work_dir: impl Into<PathBuf>, target: &str, cc: impl Into<OsString>) -> Self {
        Self {
            work_dir: work_dir.into(),
            target: target.to_owned(),
            cc: cc.into(),
            cargo: env::var_os("CARGO").unwrap_or_else(|| "cargo".into()),
            cargo_settings: Vec::new(),
            features: "",
        }
    }

    /// Compiles with this Cargo, rather than the one that started us, and sets these environment
    /// variables for it.
    #[must_use]
    pub fn with_cargo(self, cargo: PathBuf, cargo_settings: Vec<(&'static str, OsString)>) -> Self {
        Self { cargo: cargo.into(), cargo_settings, ..self }
    }

    /// Runs a recipe for the crate in `package`, and gives it the path to write to. That file
    /// replaces `output` in one step, and only if they differ, so programs that are running from
    /// the old file are safe. One recipe runs at a time, across processes.
    pub(crate) fn produce(
        &self,
        package: &Path,
        output: &Path,
        recipe: impl FnOnce(&Path) -> Result<()>,
    ) -> Result<()> {
        let manifest = package.join("Cargo.toml");
        fs::metadata(&manifest).map_err(Error::about(&manifest))?;
        for folder in [Some(self.work_dir.as_path()), output.parent()].into_iter().flatten() {
            fs::create_dir_all(folder).map_err(Error::about(folder))?;
        }
        let lock_path = self.scratch("lock");
        let lock = File::create(&lock_path).map_err(Error::about(&lock_path))?;
        lock.lock().map_err(Error::about(&lock_path))?;

        let fresh = output.with_added_extension(process::id().to_string());
        let result = recipe(&fresh).and_then(|()| {
            let bytes = fs::read(&fresh).map_err(Error::about(&fresh))?;
            if fs::read(output).is_ok_and(|old| old == bytes) {
                return Ok(());
            }
            fs::rename(&fresh, output).map_err(Error::about(output))
        });
        // It is already gone if it was renamed, or if the recipe failed early.
        let _ = fs::remove_file(&fresh);
        result
    }

    /// Compiles the crate in `package`, whose library is called `name`, to a static library that
    /// aborts on panic. Cargo does nothing when it is up to date.
    pub(crate) fn staticlib(&self, package: &Path, name: &str) -> Result<PathBuf> {
        let target_dir = self.scratch("cargo");
        let mut cargo = Command::new(&self.cargo);
        cargo.envs(self.cargo_settings.iter().cloned());
        cargo.args(["rustc", "--quiet", "--lib", "--release", "--crate-type=staticlib"]);
        cargo.args(["--features", self.features]);
        cargo.arg("--manifest-path").arg(package.join("Cargo.toml"));
        cargo.arg("--target-dir").arg(&target_dir).args(["--target", &self.target]);
        // With a shared build directory, we would wait for ever for the outer Cargo's lock.
        cargo.env("CARGO_BUILD_BUILD_DIR", &target_dir).envs(PROFILE);
        // This overrides every other source of flags, the user's `config.toml` included. Those for
        // a sanitiser, for coverage or for a static C library would break code that has no libc.
        cargo.env("CARGO_ENCODED_RUSTFLAGS", "");
        for setting in OUTER_SETTINGS {
            cargo.env_remove(setting);
        }
        run(&mut cargo)?;
        Ok(target_dir.join(&self.target).join("release").join(format!("lib{name}.a")))
    }

    /// The C compiler driver.
    pub(crate) fn cc(&self) -> Command {
        Command::new(&self.cc)
    }

    /// A command that links `archive` into a shared object which exports what `version_script`
    /// says and no more. Add libraries and further flags, then `run` it.
    pub(crate) fn link_shared(
        &self,
        archive: &Path,
        soname: &str,
        version_script: &str,
        output: &Path,
    ) -> Result<Command> {
        let script = self.write_scratch(&format!("{soname}.map"), version_script)?;
        let mut cc = self.cc();
        cc.args(["-shared", "-nostdlib", "-o"]).arg(output);
        cc.arg(format!("-Wl,-soname,{soname}"));
        cc.args(["-Xlinker", "--version-script", "-Xlinker"]).arg(script);
        cc.arg("-Wl,--eh-frame-hdr,--build-id,--gc-sections,--strip-debug,--hash-style=gnu");
        cc.arg("-Wl,-z,now,-z,relro,-z,defs,-z,noexecstack").args(self.hardening());
        cc.arg("-Wl,--whole-archive").arg(archive).arg("-Wl,--no-whole-archive");
        Ok(cc)
    }

    /// Flags for the linker that mark a file with the protections that our code keeps to. Stable Rust
    /// marks no object, and one unmarked library turns the shadow stack off for its whole process.
    pub fn hardening(&self) -> &'static [&'static str] {
        if self.target.starts_with("x86_64-") { &["-Wl,-z,shstk"] } else { &[] }
    }

    /// The flag with which a link into one object file drops what its exports do not use. On RISC-V,
    /// GNU ld 2.40 would then misplace the relocations of `.eh_frame`.
    pub(crate) fn keep_only_what_is_used(&self) -> Option<&'static str> {
        (!self.target.starts_with("riscv")).then_some("-Wl,--gc-sections,--gc-keep-exported")
    }

    /// The path for an intermediate file.
    pub(crate) fn scratch(&self, name: &str) -> PathBuf {
        self.work_dir.join(name)
    }

    /// Writes an intermediate file.
    pub(crate) fn write_scratch(&self, name: &str, contents: &str) -> Result<PathBuf> {
        let path = self.scratch(name);
        fs::write(&path, contents).map_err(Error::about(&path))?;
        Ok(path)
    }
}

/// Runs a command to its end and returns what it printed.
pub(crate) fn run(command: &mut Command) -> Result<String> {
    let program = PathBuf::from(command.get_program());
    let output = command.output().map_err(Error::about(&program))?;
    if !output.status.success() {
        let cause = format!("{}\n{}", output.status, String::from_utf8_lossy(&output.stderr));
        return Err(Error::new(format_args!("{command:?}"), cause));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
