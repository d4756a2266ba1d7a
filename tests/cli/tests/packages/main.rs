//! Each package, installed away from the checkout and given a program that throws.

#[path = "../support/mod.rs"]
mod support;
mod wheel;

use std::fs;
use std::path::Path;

use crate::support::{MODES, whose_runtime};
use xtask::paths::{self, Scratch};
use xtask::{Run, fixture_path, package, tool};

/// Requires that the command under `prefix` runs a program on the files under the same prefix.
fn assert_command_works(prefix: &Path) {
    let prefix = prefix.canonicalize().unwrap();
    let underpin = Run::host(prefix.join("bin/underpin"));
    for mode in MODES {
        let outcome = underpin.clone().args(mode).arg(whose_runtime()).outcome();
        let expected = format!("caught\n{}/lib/underpin/libgcc_s.so.1\n", prefix.display());
        assert!(outcome.stdout.starts_with(&expected) && outcome.stderr.is_empty(), "{outcome:?}");
    }
    let counted = underpin.clone().arg("stat").arg(whose_runtime()).outcome();
    assert!(counted.stderr.starts_with("underpin: 1 throw"), "{counted:?}");
    assert!(underpin.arg("check").arg(whose_runtime()).stdout().contains(": yes, "));
}

/// Builds and installs a project that uses each CMake target, and runs its programs.
fn assert_cmake_works(prefix: &Path, scratch: &Scratch, compiler: &str, flags: &str) {
    let cmake =
        Run::host(tool::require("cmake", "cmake")).env("CXX", compiler).env("CXXFLAGS", flags);
    let (build, installed) = (scratch.join(compiler), scratch.join(compiler).join("installed"));
    let configure = cmake.clone().arg("-S").arg(fixture_path!("cmake")).arg("-B").arg(&build);
    let outcome = configure.arg(format!("-DCMAKE_PREFIX_PATH={}", prefix.display())).outcome();
    assert!(outcome.status.success() && outcome.stderr.is_empty(), "{outcome:?}");
    cmake.clone().arg("--build").arg(&build).stdout();
    cmake.arg("--install").arg(&build).arg("--prefix").arg(&installed).stdout();
    for name in ["unwind", "unwind_static", "cxxabi"]
        .into_iter()
        .filter(|&name| name != "cxxabi" || !flags.contains("libc++"))
    {
        for folder in [&build, &installed.join("bin")] {
            assert_eq!(Run::new(folder.join(name)).stdout(), "Underpin\n", "{folder:?} {name}");
        }
    }
    assert!(Run::new(build.join("loader")).stdout().contains("libabsent.so"));
}

#[test]
fn tarball_has_one_folder_with_the_command_and_a_cmake_package() {
    let scratch = Scratch::outside_checkout("tarball");
    let home = paths::output(scratch.join("with a space"));
    Run::host("tar").arg("-xf").arg(package::tarball()).dir(&home).stdout();
    let tops: Vec<_> = fs::read_dir(&home).unwrap().map(|entry| entry.unwrap().path()).collect();
    let [prefix] = &tops[..] else { panic!("{tops:?}") };
    assert_command_works(prefix);
    assert_cmake_works(prefix, &scratch, "g++", "-Wl,--as-needed");
    assert_cmake_works(prefix, &scratch, "clang++-19", "-stdlib=libc++");

    let old = tool::glibc_sysroot("2.17").join("lib64");
    let loader = Run::host(old.join("ld-linux-x86-64.so.2")).arg("--library-path");
    let path = std::env::join_paths([old, prefix.join("lib/underpin")]).unwrap();
    let version = loader.arg(path).arg(prefix.join("bin/underpin")).arg("--version").stdout();
    assert!(version.starts_with("underpin "), "{version}");
}

#[test]
fn deb_installs_shadows_nothing_and_is_removed_whole() {
    let scratch = Scratch::outside_checkout("deb");
    let root = paths::output(scratch.join("root"));
    // A database that says what this machine has, so that dpkg checks dependencies and conflicts.
    let database = paths::output(root.join("var/lib/dpkg"));
    paths::output(database.join("updates"));
    let status = Run::host("dpkg-query").args(["--status", "libc6", "libgcc-s1"]).stdout();
    paths::write(database.join("status"), status);
    let dpkg = Run::host(tool::require("dpkg", "dpkg")).arg("--root").arg(&root);
    let dpkg =
        dpkg.arg("--log").arg(scratch.join("log")).args(["--force-not-root", "--force-bad-path"]);
    dpkg.clone().arg("--install").arg(package::deb()).stdout();
    let usr = root.join("usr");
    assert_command_works(&usr);
    assert_cmake_works(&usr, &scratch, "g++", "");

    // Whatever the system's search for programs, libraries or headers can reach has our own name.
    for file in package::files(&usr) {
        let name = file.strip_prefix(&usr).unwrap().to_str().unwrap().to_lowercase();
        assert!(name.contains("underpin"), "{name}");
    }
    let unwinder = Run::new(whose_runtime()).env("LD_LIBRARY_PATH", usr.join("lib")).stdout();
    assert_eq!(unwinder, Run::new(whose_runtime()).stdout());

    dpkg.args(["--purge", "underpin"]).stdout();
    assert!(!usr.exists());
}
