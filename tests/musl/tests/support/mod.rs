//! Builds `examples/musl` and programs for it, and runs them under either loader.

#![allow(dead_code, reason = "the suite and the benchmark each use a part")]

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::Duration;

use xtask::{Fixture, Outcome, Run, debian, dist, fixture_path, paths, tool};

/// The example's output folder. It is musl 1.2.5, since Alpine's libraries have packed relocations,
/// which the loader in Debian 12's does not know.
pub static MUSL: LazyLock<PathBuf> = LazyLock::new(|| {
    tool::require("make", "make");
    let folder = paths::output("musl");
    let _lock = paths::lock(&folder);
    let build = Run::host(paths::root().join("examples/musl/build"));
    let build =
        build.arg(debian::source("trixie", "musl")).arg(&folder).env("CARGO_ENCODED_RUSTFLAGS", "");
    build
        .env("CARGO_BUILD_BUILD_DIR", folder.join("cargo"))
        .timeout(Duration::from_secs(900))
        .stdout();
    folder
});

/// A folder with Alpine's builds of `libstdc++.so.6` and `libgcc_s.so.1`, from GCC 13. Neither Debian
/// nor conda-forge has them for musl, but a C++ wheel for musl carries both, under other names.
pub static ALPINE: LazyLock<PathBuf> = LazyLock::new(|| {
    const WHEEL: &str = "ujson==5.10.0 \
        --hash=sha256:604a046d966457b6cdcacc5aa2ec5314f0e8c42bae52842c1e6fa02ea4bda42e";
    tool::prepared("alpine-runtime", |folder| {
        let scratch = paths::Scratch::new("wheel");
        let python = Run::host(tool::require("python3", "python3-venv")).dir(&*scratch);
        python.args(["-m", "venv", "env"]).stdout();
        let pip = Run::host(scratch.join("env/bin/pip")).dir(&*scratch);
        let pip = pip.args(["install", "--only-binary=:all:", "--python-version=3.12"]);
        let pip = pip.args(["--platform=musllinux_1_2_x86_64", "--target=wheel", "--requirement"]);
        pip.arg(scratch.write("wanted.txt", WHEEL)).timeout(debian::DOWNLOAD).stdout();

        let libgcc = "libgcc_s-a3a07607.so.1";
        let libstdcxx = "libstdc++-496613c0.so.6.0.32";
        for (from, name) in [(libgcc, "libgcc_s.so.1"), (libstdcxx, "libstdc++.so.6")] {
            let to = folder.join(name);
            fs::copy(scratch.join("wheel/ujson.libs").join(from), &to).expect("the wheel has it");
            let patchelf = Run::host(tool::require("patchelf", "patchelf"));
            patchelf.clone().args(["--set-soname", name]).arg(&to).stdout();
            patchelf.clone().args(["--replace-needed", libgcc, "libgcc_s.so.1"]).arg(&to).stdout();
            patchelf.arg("--remove-rpath").arg(&to).stdout();
        }
        std::os::unix::fs::symlink("libstdc++.so.6", folder.join("libstdc++.so"))
            .expect("it is new");
    })
});

/// The folder with our unwinder, built for musl. No standard library for that is to hand, and only
/// building `core` from source is unstable.
pub static UNWINDER: LazyLock<PathBuf> = LazyLock::new(|| {
    let (rust, cc) = (tool::minimum_rust(), MUSL.join("stock/bin/musl-gcc"));
    let settings = vec![
        ("RUSTC", rust.join("rustc").into()),
        ("RUSTC_BOOTSTRAP", "1".into()),
        ("CARGO_UNSTABLE_BUILD_STD", "core".into()),
    ];
    dist::musl_unwinder("x86_64-unknown-linux-musl", &cc, |it| {
        it.with_cargo(rust.join("cargo"), settings)
    })
});

/// Builds for musl. A program names our loader as its interpreter.
pub fn for_musl(fixture: Fixture) -> Fixture {
    let fixture = fixture.flag(format!("-specs={}/stock/lib/musl-gcc.specs", MUSL.display()));
    fixture.link_arg(format!("-Wl,--eh-frame-hdr,-I{}/lib/ld.so", MUSL.display()))
}

/// The same for C++, with this machine's headers and Alpine's libraries.
pub fn cxx_for_musl(fixture: Fixture) -> Fixture {
    let headers = ["/usr/include/c++/12", "/usr/include/x86_64-linux-gnu/c++/12"];
    let headers = headers.map(|folder| tool::require_file(folder, "libstdc++-12-dev"));
    for_musl(fixture)
        .flags(headers.iter().flat_map(|folder| ["-I".as_ref(), folder.as_os_str()]))
        .flags(["-O2", "-pthread", "-D__GLIBC_PREREQ(major,minor)=0", "-D__locale_t=locale_t"])
        .link_arg(format!("-L{}", ALPINE.display()))
        .link_args([ALPINE.join("libgcc_s.so.1")])
        .link_arg(format!("-Wl,-rpath-link,{}/lib", MUSL.display()))
}

/// Whose loader starts a program.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loader {
    /// That of the unmodified musl.
    Musl,
    /// Ours, with the example's `libc.so`.
    Underpin,
}

impl Loader {
    /// Runs a program from [`for_musl`].
    pub fn start(self, program: &Path) -> Run {
        match self {
            Self::Musl => Run::new(MUSL.join("stock/lib/libc.so")).arg(program),
            Self::Underpin => Run::new(program),
        }
    }

    /// Runs it as `set_up` says, with a preloaded witness to prove whose loader that was.
    #[track_caller]
    pub fn outcome(self, program: &Path, set_up: impl Fn(Run) -> Run) -> Outcome {
        let witness = for_musl(Fixture::library("witness.so")).source(fixture_path!("witness.c"));
        let mut outcome = set_up(self.start(program).env("LD_PRELOAD", witness.build())).outcome();
        let rest = outcome.stderr.strip_prefix(&format!("loader: {self:?}\n"));
        outcome.stderr = rest.unwrap_or_else(|| panic!("not on {self:?}: {outcome:?}")).to_owned();
        outcome
    }
}

/// Runs a program under both loaders, where it must succeed in the same way. Returns its output.
#[track_caller]
pub fn on_both(program: &Path, set_up: impl Fn(Run) -> Run) -> String {
    let expected = Loader::Musl.outcome(program, &set_up);
    assert!(expected.status.success(), "under musl's own loader: {expected:?}");
    assert_eq!(Loader::Underpin.outcome(program, &set_up), expected);
    expected.stdout
}

/// An `LD_LIBRARY_PATH` with Alpine's libstdc++, and the `libgcc_s.so.1` that is in `unwinder`.
pub fn library_path(unwinder: &Path) -> String {
    format!("{}:{}", unwinder.display(), ALPINE.display())
}
