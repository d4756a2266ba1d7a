//! Links C++ objects to our runtime or to GCC's, and compares what they do.

#![allow(dead_code, reason = "each test binary uses a part")]

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use xtask::{Compiler, Fixture, Outcome, Run, dist, fixture_path, paths};

/// Whose run-time support a program gets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Runtime {
    /// `libsupc++.a` and libgcc.
    Gcc,
    /// `libunderpin_cxxabi.a`.
    Ours,
    /// Ours, for `-fsjlj-exceptions`.
    Setjmp,
}

impl Runtime {
    /// A program that the C compiler links, so that it can get a C++ runtime from nowhere else.
    pub fn program(self, objects: &[PathBuf]) -> Fixture {
        let program = Fixture::program("program").link_args(objects).link_arg("-pthread");
        match self {
            Self::Gcc => program.link_arg("-lsupc++"),
            Self::Ours => program.link_arg(dist::cxxabi()),
            Self::Setjmp => program.link_arg(&*SETJMP),
        }
    }
}

/// Built by the command in `docs/cxxabi.md`, which is its only one that starts with `cargo rustc`.
static SETJMP: LazyLock<PathBuf> = LazyLock::new(|| {
    let page = String::from_utf8(paths::read(paths::root().join("docs/cxxabi.md")))
        .unwrap()
        .replace("\\\n", "");
    let command = page
        .lines()
        .find_map(|line| line.strip_prefix("cargo rustc "))
        .expect("the page has the command");
    let target_dir = paths::output("cxxabi-setjmp");
    let cargo = Run::cargo()
        .arg("rustc")
        .args(command.split_whitespace().map(|word| word.trim_matches('\'')));
    cargo.env("CARGO_TARGET_DIR", &target_dir).env("CARGO_BUILD_BUILD_DIR", &target_dir).stdout();
    target_dir.join("release/libunderpin_cxxabi_linux.a")
});

/// The fixtures whose cases need only the language's support library.
pub const LANGUAGE: [&str; 6] =
    ["exceptions", "foreign", "memory", "replaced", "specifications", "types"];

/// Compiles one of those, or another fixture that includes `check.h`.
pub fn object(name: &str, compiler: Compiler, flags: &[&str]) -> PathBuf {
    let standard = if name == "specifications" { "-std=c++14" } else { "-std=c++17" };
    let object = Fixture::object()
        .compiler(compiler)
        .flags(["-w", "-fPIC", "-fsized-deallocation", standard])
        .flags(flags);
    object.source(fixture_path!(format!("{name}.cpp"))).build()
}

/// Links an object from [`object`].
pub fn link(name: &str, object: PathBuf, runtime: Runtime) -> Fixture {
    runtime.program(&[object]).link_args((name == "memory").then_some("-Wl,--wrap=malloc"))
}

/// Runs each case of `ours`, and of `theirs` if it has the same. A case of ours alone must succeed,
/// unless it prints the last words that it expects.
pub fn compare_cases(ours: &Path, theirs: &Path) {
    let cases = Run::new(ours).stdout();
    assert!(!cases.is_empty());
    for case in cases.lines() {
        let run = |program| {
            let Outcome { status, stdout, stderr } = Run::new(program).arg(case).outcome();
            // The emulator adds a line of its own about a fatal signal.
            let stderr = stderr.split("qemu: ").next().unwrap_or_default().to_owned();
            Outcome { status, stdout, stderr }
        };
        let outcome = run(ours);
        assert!(!outcome.stdout.contains("FAILED"), "{case}: {outcome:?}");
        if !case.starts_with("ours_") {
            assert_eq!(outcome, run(theirs), "{case} of {ours:?}");
            assert!(
                outcome.status.success() || case.contains("terminate") || case.contains("uncaught"),
                "{case}: {outcome:?}"
            );
        } else if let Some(last_words) = outcome.stdout.strip_prefix("expect: ") {
            assert_eq!((outcome.signal(), &*outcome.stderr), (Some(6), last_words), "{case}");
        } else {
            assert!(outcome.status.success(), "{case}: {outcome:?}");
        }
    }
}
