//! Programs and files from outside the project. What is missing is a failure that names the
//! package to install, never a reason to skip.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs};

use crate::{Run, paths};

/// A program on `PATH`, if it is there. For the optional peers of a benchmark.
pub fn find(program: &str) -> Option<PathBuf> {
    let path = env::var_os("PATH")?;
    env::split_paths(&path).map(|folder| folder.join(program)).find(|file| file.is_file())
}

/// A program on `PATH`, which the Debian package `package` supplies.
#[track_caller]
pub fn require(program: &str, package: &str) -> PathBuf {
    find(program).unwrap_or_else(|| panic!("{program} is missing: install the package {package}"))
}

/// A file, which the Debian package `package` supplies.
#[track_caller]
pub fn require_file(path: impl AsRef<Path>, package: &str) -> PathBuf {
    let path = path.as_ref();
    assert!(path.exists(), "{} is missing: install the package {package}", path.display());
    path.to_owned()
}

/// A folder under `target/outside/` that `fill` fills once. If `fill` fails, the next call starts
/// again from an empty folder.
pub fn prepared(name: &str, fill: impl FnOnce(&Path)) -> PathBuf {
    let home = paths::output(Path::new("outside").join(name));
    let _lock = paths::lock(&home);
    let (folder, done) = (home.join("files"), home.join("done"));
    if !done.exists() {
        let _ = fs::remove_dir_all(&folder);
        fill(&paths::output(&folder));
        paths::write(done, "");
    }
    folder
}

/// The `bin` folder of the second Rust toolchain: the minimum version, with `rust-src` and the
/// standard library for aarch64. `UNDERPIN_MSRV_TOOLCHAIN` names the folder it is installed in.
pub fn minimum_rust() -> PathBuf {
    const MINIMUM: &str = env!("CARGO_PKG_RUST_VERSION");
    let advice = format!(
        "set UNDERPIN_MSRV_TOOLCHAIN to a Rust {MINIMUM} with rust-src and the aarch64 target: \
         conda-forge's rust, rust-src and rust-std-aarch64-unknown-linux-gnu, or rustup's"
    );
    let bin = PathBuf::from(env::var_os("UNDERPIN_MSRV_TOOLCHAIN").expect(&advice)).join("bin");
    let version = Run::host(bin.join("rustc")).arg("--version").stdout();
    assert!(version.starts_with(&format!("rustc {MINIMUM}.")), "found {version}{advice}");
    bin
}

/// conda-forge's files for a release of glibc, as a sysroot. Its libraries are in `lib64`.
pub fn glibc_sysroot(version: &str) -> PathBuf {
    let root = prepared(&format!("glibc-{version}"), |root| {
        let micromamba = Run::host(require("micromamba", "micromamba (from conda-forge)"));
        let create = micromamba.args(["create", "-qy", "--no-deps", "-c", "conda-forge", "-p"]);
        let package = format!("sysroot_linux-64={version}");
        create.arg(root.join("env")).arg(package).timeout(Duration::from_secs(900)).stdout();
    });
    root.join("env/x86_64-conda-linux-gnu/sysroot")
}

/// Installs conda-forge packages under `target/`, and gives the environment's folder. `arguments` are
/// those of `micromamba create`.
pub fn conda_forge(name: &str, arguments: &[&str]) -> PathBuf {
    let home = prepared(name, |folder| {
        let micromamba = find("micromamba").expect("micromamba is missing: install it");
        let create =
            Run::host(micromamba).args(["create", "--quiet", "--yes", "--channel=conda-forge"]);
        let create = create.arg("--prefix").arg(folder.join("env")).args(arguments);
        create.timeout(Duration::from_secs(900)).stdout();
    });
    home.join("env")
}

/// `gcc` or `g++` of conda-forge's GCC 16, which builds for x86-64 and glibc 2.17.
pub fn newest_gcc(driver: &str) -> PathBuf {
    let home = conda_forge("gcc-16", &["gxx_impl_linux-64=16", "sysroot_linux-64=2.17"]);
    home.join(format!("bin/x86_64-conda-linux-gnu-{driver}"))
}

/// Downloads Debian packages and unpacks them together under `target/`, without installing them.
/// The result stands for `/`.
pub fn unpacked(packages: &[&str]) -> PathBuf {
    let name = packages.first().expect("a package to unpack").replace(['/', ':'], "-");
    prepared(&name, |folder| {
        let downloads = paths::Scratch::new("debs");
        let apt = Run::host(require("apt-get", "apt")).arg("download").args(packages);
        apt.dir(&*downloads).timeout(Duration::from_secs(600)).stdout();
        for file in fs::read_dir(&*downloads).expect("the folder was just made").flatten() {
            let dpkg = Run::host(require("dpkg-deb", "dpkg")).arg("-x").arg(file.path());
            dpkg.arg(folder).timeout(Duration::from_secs(600)).stdout();
        }
    })
}

/// The folder of conda-forge's newest `libgcc_s.so.1` and `libstdc++.so.6`.
pub fn newest_gcc_runtime() -> PathBuf {
    conda_forge("gcc-runtime", &["--no-deps", "libgcc>=16", "libstdcxx>=16"]).join("lib")
}
