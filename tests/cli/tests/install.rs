//! Installing the command and depending on the crates, as a user outside the workspace does: from
//! a git URL, and from the packaged crates.

mod support;

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{env, fs};

use crate::support::whose_runtime;
use xtask::paths::{self, Scratch};
use xtask::{Fixture, Run, fixture_path, tool};

const LIBRARIES: [&str; 6] = ["cxxabi", "elf", "objforge", "rtld", "tls", "unwind"];
const VERSION: &str = env!("CARGO_PKG_VERSION");

/// A user's machine: a repository of the project, and a Cargo home that shares only our downloads.
struct Machine(Scratch);

impl Machine {
    fn new(name: &str) -> Self {
        let scratch = Scratch::outside_checkout(name);
        let git = Run::host(tool::require("git", "git"));
        let list = ["ls-files", "-z", "--cached", "--others", "--exclude-standard"];
        for file in git.clone().args(list).dir(paths::root()).stdout().split('\0') {
            if paths::root().join(file).is_file() {
                scratch
                    .write(Path::new("project").join(file), paths::read(paths::root().join(file)));
            }
        }
        let git = git.dir(scratch.join("project")).args([
            "-c",
            "user.name=test",
            "-c",
            "user.email=test@example.invalid",
        ]);
        for step in [&["init", "-q"][..], &["add", "."], &["commit", "-qm", "Release"]] {
            git.clone().args(step).stdout();
        }

        let home = env::var_os("CARGO_HOME").map(PathBuf::from);
        let home = home.or_else(|| Some(env::home_dir()?.join(".cargo"))).unwrap();
        fs::create_dir(scratch.join("cargo")).unwrap();
        for shared in ["registry", "config.toml"].into_iter().filter(|at| home.join(at).exists()) {
            symlink(home.join(shared), scratch.join("cargo").join(shared)).unwrap();
        }
        Self(scratch)
    }

    fn cargo(&self, folder: &str) -> Run {
        let cargo = Run::cargo().dir(self.0.join(folder)).env("CARGO_HOME", self.0.join("cargo"));
        cargo.env("CARGO_TARGET_DIR", self.0.join("target")).env("CARGO_PROFILE_DEV_DEBUG", "0")
    }

    fn install(&self) -> Run {
        self.cargo("").args(["install", "--debug", "--root"]).arg(self.0.join("installed"))
    }

    /// Builds and runs a program that depends on one crate alone, for each crate.
    fn run_consumers(&self, source: &str) {
        let plugin =
            Fixture::library("libplugin.so").source(fixture_path!("consumers/plugin.cc")).build();
        for library in LIBRARIES {
            let name = format!("uses-{library}");
            let manifest = format!(
                "[package]\nname = '{name}'\nedition = '2024'\n[dependencies]\nunderpin-{library} = {source}\n"
            );
            self.0.write(format!("{name}/Cargo.toml"), manifest);
            self.0.copy(
                fixture_path!(format!("consumers/{library}.rs")),
                format!("{name}/src/main.rs"),
            );
            let output = self.cargo(&name).args(["run", "--"]).arg(&plugin).stdout();
            assert_eq!(output, format!("{library} works\n"));
        }
    }

    /// Removes every source and build folder, then uses the installed command.
    fn run_installed_command(&self) {
        for entry in
            fs::read_dir(&*self.0).unwrap().flatten().filter(|e| e.file_name() != "installed")
        {
            fs::remove_dir_all(entry.path()).unwrap();
        }
        let data = self.0.canonicalize().unwrap().join("data");
        let underpin = Run::host(self.0.join("installed/bin/underpin")).env("XDG_DATA_HOME", &data);
        let run = |mode: &[&str]| underpin.clone().args(mode).arg(whose_runtime()).stdout();
        // The first uses race to unpack the files.
        let outputs =
            std::thread::scope(|s| [(); 4].map(|()| s.spawn(|| run(&["run"]))).map(|t| t.join()));
        let [unwinder, interpreter] =
            ["unwinder", "interpreter"].map(|of| underpin.clone().args(["path", of]).stdout());
        assert!(
            Path::new(&unwinder).starts_with(&data) && interpreter.ends_with("/ld-underpin.so\n")
        );
        for output in outputs {
            assert_eq!(output.unwrap(), format!("caught\n{unwinder}{interpreter}"));
        }

        paths::write(unwinder.trim_end(), "damaged");
        assert!(run(&["run", "--system-loader"]).starts_with(&format!("caught\n{unwinder}")));

        let linked = Fixture::program("linked").source(fixture_path!("whose_runtime.cc"));
        let linked = linked.link_arg(format!("-Wl,--dynamic-linker={}", interpreter.trim_end()));
        assert!(Run::new(linked.build()).stdout().starts_with(&format!("caught\n{unwinder}")));

        let blocked = underpin.env("XDG_DATA_HOME", "/dev/null").args(["run", "true"]).outcome();
        assert!(
            blocked.status.code() == Some(125) && blocked.stderr.contains("XDG_DATA_HOME"),
            "{blocked:?}"
        );
    }
}

#[test]
fn from_a_git_url() {
    let machine = Machine::new("git");
    let url = format!("file://{}", machine.0.join("project").display());
    machine.install().args(["--locked", "--git", &url, "underpin"]).stdout();
    machine.run_consumers(&format!("{{ git = {url:?} }}"));
    machine.run_installed_command();
}

#[test]
fn from_the_packaged_crates() {
    let machine = Machine::new("packages");
    machine.cargo("project").args(["package", "--workspace", "--locked"]).stdout();
    fs::remove_dir_all(machine.0.join("project")).unwrap();

    let unpacked = machine.0.join("crates");
    fs::create_dir(&unpacked).unwrap();
    let mut patches = String::from("[patch.crates-io]\n");
    for entry in fs::read_dir(machine.0.join("target/package")).unwrap().flatten() {
        let file = entry.file_name().into_string().unwrap();
        let Some(name) = file.strip_suffix(&format!("-{VERSION}.crate")) else { continue };
        Run::host("tar").arg("-xf").arg(entry.path()).dir(&unpacked).stdout();
        let folder = unpacked.join(format!("{name}-{VERSION}"));
        if fs::read_to_string(folder.join("Cargo.toml")).unwrap().contains("\npublish = false") {
            continue;
        }
        assert_is_complete(&folder);
        if name != "underpin" {
            patches += &format!("{name}.path = {folder:?}\n");
        }
    }
    let config = machine.0.write(".cargo/config.toml", patches);
    let install = machine.install().arg("--config").arg(config).arg("--path");
    install.arg(unpacked.join(format!("underpin-{VERSION}"))).stdout();
    machine.run_consumers(&format!("{VERSION:?}"));
    machine.run_installed_command();
}

fn assert_is_complete(package: &Path) {
    let text = |file| String::from_utf8(paths::read(package.join(file))).unwrap();
    let manifest = text("Cargo.toml");
    for key in ["description", "license", "readme", "keywords", "categories", "rust-version"] {
        assert!(manifest.contains(&format!("\n{key} = ")), "{package:?} has no {key}");
    }
    assert!(text("LICENSE-MIT").contains("Permission is hereby granted"), "{package:?}");
    assert!(text("LICENSE-APACHE").contains("Apache License"), "{package:?}");
    assert!(text("README.md").contains("```"), "{package:?} has no example in its README");
}
