//! Links C++ objects to our runtime or to GCC's, and compares what they do.

#![allow(dead_code, reason = "each test binary uses a part")]

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use xtask::{Compiler, Fixture, Outcome, Run, Target, dist, fixture_path, paths};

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
    let standard = match (name, compiler) {
        ("specifications", _) => "-std=c++14",
        ("exceptions", Compiler::NewestGcc) => "-std=c++26",
        _ => "-std=c++17",
    };
    let object = Fixture::object()
        .compiler(compiler)
        .flags(["-w", "-fPIC", "-fsized-deallocation", standard])
        .flags(flags);
    object.source(fixture_path!(format!("{name}.cpp"))).build()
}

/// Links an object from [`object`].
pub fn link(name: &str, object: PathBuf, runtime: Runtime) -> Fixture {
    runtime.program(&[object]).link_args(flags_for(name))
}

/// What the link of a fixture needs besides its runtime.
pub fn flags_for(name: &str) -> Option<&'static str> {
    (name == "memory").then_some("-Wl,--wrap=malloc")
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

/// The global symbols that a file defines.
pub fn symbols(file: &Path, flags: &[&str]) -> BTreeSet<String> {
    let listing =
        Run::host(Target::tested().gnu_tool("nm")).args(["--defined-only", "--extern-only", "-j"]);
    listing.args(flags).arg(file).stdout().lines().map(str::to_owned).collect()
}

/// Our library defines all that a program can ask of this `libsupc++.a`.
pub fn assert_has_symbols_of(libsupcxx: &Path) {
    let (ours, theirs) = (symbols(dist::cxxabi(), &[]), symbols(libsupcxx, &[]));
    assert!(theirs.contains("__cxa_throw"));
    // Those that are private to libsupc++ or obsolete, and those that `libstdc++.a` adds on top.
    let left_out = [
        ".o:",
        "DW.ref",
        "get_pc_thunk",
        "_concurrence",
        "_terminate_handlerE",
        "_unexpected_handlerE",
        "__terminateE",
        "__unexpectedE",
        "MS0_FvvE",
        "_M_safe_bool",
        "exception_ptrnt",
        "recursive_init",
        "__cxa_tm_",
        "_addEPVii",
        "demangle",
    ];
    let is_wanted =
        |name: &&String| !name.is_empty() && !left_out.iter().any(|part| name.contains(part));
    assert_eq!(theirs.difference(&ours).filter(is_wanted).collect::<Vec<_>>(), [""; 0]);
}
