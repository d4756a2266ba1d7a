//! The fixture programs: their sources, their libraries and the flags they are built with.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use xtask::{Compiler, Fixture, Run, Target, dist, fixture_path, paths, tool};

use super::{Deployment, Executable};

/// A compiler and its options.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Build {
    /// Its name among the tests.
    pub name: &'static str,
    /// The compiler.
    pub compiler: Compiler,
    /// Flags for compiling.
    pub flags: &'static [&'static str],
    /// Flags for linking a program.
    pub link_flags: &'static [&'static str],
}

impl Build {
    /// How most programs are built.
    pub const USUAL: Self = Self::gcc("O2", &["-O2", "-fomit-frame-pointer"]);

    /// A build with GCC.
    pub const fn gcc(name: &'static str, flags: &'static [&'static str]) -> Self {
        Self { name, compiler: Compiler::Gcc, flags, link_flags: &[] }
    }

    /// Gives `fixture` this compiler, these flags and the shared headers.
    pub fn apply(self, fixture: Fixture) -> Fixture {
        let architecture = format!("arch/{}", Target::tested().name());
        let includes = [fixture_path!("support"), fixture_path!(architecture)];
        let includes = includes.iter().flat_map(|folder| ["-I".as_ref(), folder.as_os_str()]);
        // Before release 13, GCC for RISC-V makes these only when it is asked.
        let tables =
            (Target::tested() == Target::Riscv64).then_some("-fasynchronous-unwind-tables");
        fixture
            .compiler(self.compiler)
            .flags(self.flags)
            .flag("-pthread")
            .flags(includes)
            .flags(tables)
    }

    /// A shared library of these sources.
    pub fn library(self, name: &str, sources: &[&str]) -> Fixture {
        let library = self.apply(Fixture::library(name)).flag("-fPIC");
        sources.iter().fold(library, |library, source| library.source(source_path(source)))
    }

    /// Both variants of a plugin, under the names by which its host looks for them.
    pub fn plugins(
        self,
        sources: &[&str],
        flags: &[impl AsRef<OsStr>],
    ) -> [(&'static str, PathBuf); 2] {
        [("PLUGIN_0", "-DVARIANT=0"), ("PLUGIN_1", "-DVARIANT=1")].map(|(variable, variant)| {
            let is_macro =
                |flag: &&_| AsRef::<OsStr>::as_ref(flag).as_encoded_bytes().starts_with(b"-D");
            let plugin = self.library("plugin.so", sources).flag(variant);
            let plugin = plugin.flags(flags.iter().filter(is_macro)).link_args(flags);
            (variable, plugin.link_args(preferred_address(0x5000_0000)).build())
        })
    }

    fn object(self, source: &str) -> PathBuf {
        let flags: &[&str] = match source {
            "language/specifications.cpp" => &["-std=c++14", "-Wno-deprecated-declarations"],
            "interface/c_frames.c" => &["-fexceptions"],
            "cfi/signals.cpp" => &["-fnon-call-exceptions"],
            "helpers/features.c" => &[
                "-ftrampoline-impl=heap",
                "-fharden-control-flow-redundancy",
                "--param=hardcfr-max-inline-blocks=0",
            ],
            "llvm/cursor.cpp" | "llvm/registration.cpp" => {
                tool::require_file("/usr/include/libunwind/libunwind.h", "libunwind-19-dev");
                &["-idirafter", "/usr/include/libunwind"]
            }
            _ => &[],
        };
        self.apply(Fixture::object()).flags(flags).source(source_path(source)).build()
    }
}

/// Linux gives a library the addresses that the last one freed. qemu-user must be asked for them.
fn preferred_address(address: u32) -> Option<String> {
    Target::tested().emulator().map(|_| format!("-Wl,-Ttext-segment={address:#x}"))
}

fn source_path(source: &str) -> PathBuf {
    fixture_path!(source.replace("ARCH", Target::tested().name()))
}

/// How the two variants of a plugin are linked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Plugins {
    /// They have the same build-id, as a patched file and its original do.
    SameBuildId,
    /// They have none, as in conda's packages.
    NoBuildId,
    /// patchelf has moved their notes to a new last segment, as in wheels.
    Patched,
    /// They fill their last page.
    NoRoom,
    /// They have a private copy of our unwinder.
    OwnUnwinder,
}

impl Plugins {
    fn build(self, build: Build) -> [(&'static str, PathBuf); 2] {
        let flags: Vec<OsString> = match self {
            Self::SameBuildId | Self::Patched => vec!["-Wl,--build-id=0x0123456789abcdef".into()],
            Self::NoBuildId => vec!["-Wl,--build-id=none".into()],
            Self::NoRoom => vec!["-DNO_ROOM".into()],
            Self::OwnUnwinder => {
                vec![dist::static_unwinder().into(), "-Wl,-Bsymbolic-functions".into()]
            }
        };
        let plugins = build.plugins(&["reload/plugin_frame.S", "reload/plugin.cpp"], &flags);
        plugins.map(|(variable, file)| {
            (variable, if self == Self::Patched { patched(&file) } else { file })
        })
    }
}

fn patched(library: &Path) -> PathBuf {
    let copy = library.with_extension("patched.so");
    let _lock = paths::lock(library.parent().expect("it is in a folder"));
    if !copy.exists() {
        let patchelf = Run::host(tool::require("patchelf", "patchelf"));
        patchelf
            .args(["--set-rpath", "$ORIGIN/../wheel.libs", "--output"])
            .arg(&copy)
            .arg(library)
            .stdout();
    }
    copy
}

/// A program that is a set of cases: see `fixtures/support/cases.h`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Program {
    /// What C++ programs do with exceptions.
    Language,
    /// The rest of the `_Unwind_*` interface, and frame registration.
    Interface,
    /// Hand-written tables, signal frames and other stacks.
    Cfi,
    /// The cache under pressure, signals and fork.
    Cache,
    /// Code that is replaced at the same address, by plugins of this kind.
    Reload(Plugins),
    /// Rust frames among C++ ones.
    Rust,
    /// The exports of libgcc_s that are not the unwinder.
    Helpers,
    /// What only GCC 14 and later need of those.
    NewerHelpers,
    /// What is asked of a glibc that has no `_dl_find_object`.
    OldGlibc,
    /// JITs that register through LLVM's `libunwind.so.1`, which the program is linked with.
    LlvmJit,
    /// That library's other functions.
    LlvmCursor,
}

impl Program {
    /// The files that hold its cases, and what only they need.
    pub fn sources(self) -> Vec<PathBuf> {
        self.source_names().into_iter().map(source_path).collect()
    }

    fn source_names(self) -> Vec<&'static str> {
        let mut names = match self {
            Self::Language => vec![
                "language/catching.cpp",
                "language/hooks.cpp",
                "language/large.cpp",
                "language/libraries.cpp",
                "language/registers.cpp",
                "language/rethrowing.cpp",
                "language/specifications.cpp",
                "language/terminating.cpp",
                "language/verdicts.cpp",
            ],
            Self::Interface => vec![
                "interface/backtrace.cpp",
                "interface/c_frames.c",
                "interface/forced.cpp",
                "interface/foreign.cpp",
                "interface/provenance.cpp",
                "interface/registration.cpp",
            ],
            Self::Cfi => vec![
                "cfi/edges.S",
                "cfi/encodings.cpp",
                "cfi/failures.cpp",
                "cfi/rules.S",
                "cfi/rules.cpp",
                "cfi/signals.cpp",
                "cfi/stacks.cpp",
            ],
            Self::Cache => vec![
                "cache/heap.cpp",
                "cache/interruptions.cpp",
                "cache/pressure.cpp",
                "cache/sites.S",
            ],
            Self::Reload(Plugins::NoRoom) => vec!["reload/host.cpp", "reload/no_room.cpp"],
            Self::Reload(_) => vec!["reload/host.cpp", "reload/cached.cpp"],
            Self::Rust => vec!["rust/languages.cpp"],
            Self::Helpers => vec!["helpers/arithmetic.cpp", "helpers/emutls.cpp"],
            Self::NewerHelpers => vec!["helpers/features.c"],
            Self::OldGlibc => vec!["reload/old_glibc.cpp"],
            Self::LlvmJit => vec!["llvm/registration.cpp"],
            Self::LlvmCursor => vec!["llvm/cursor.cpp"],
        };
        match (self, Target::tested()) {
            (Self::Cache, Target::X86_64) => names.push("arch/x86_64/stepping.S"),
            (Self::Cache, Target::I386) => {
                names.extend(["arch/i386/stepping.S", "arch/i386/memory.c"])
            }
            (Self::Helpers, Target::X86_64) => names.push("arch/x86_64/cpu_model.cpp"),
            (Self::Helpers, Target::Aarch64) => names.push("arch/aarch64/helpers.cpp"),
            _ => {}
        }
        names
    }

    /// Compiles and links it.
    pub fn executable(self, build: Build, deployment: Deployment) -> Executable {
        let own = self.source_names().into_iter().map(|source| build.object(source));
        let shared = ["support/jit.cpp", "arch/ARCH/registers.S"];
        let program = Fixture::program("cases").source(fixture_path!("support/main.cpp"));
        // Only its own compiler links with the C library that the newest GCC's objects are for.
        let linker = if build.compiler == Compiler::NewestGcc { build } else { Build::USUAL };
        let program = linker.apply(program).link_args(build.link_flags).link_args(own);
        let program = program.link_args(shared.map(|source| linker.object(source)));

        let neighbour = "language/neighbour.cpp";
        match self {
            Self::Language if deployment.is_static() => {
                deployment.link(program.link_arg(build.object(neighbour)))
            }
            Self::Language => {
                deployment.link(program.needs(build.library("neighbour.so", &[neighbour]).build()))
            }
            Self::Reload(plugins) => {
                let dependent = ["reload/dependent.cpp", "reload/dependent_frame.S"];
                let dependent = build.library("dependent.so", &dependent);
                let dependent = dependent.link_args(preferred_address(0x5100_0000)).build();
                (deployment.link(program.link_arg("-rdynamic")))
                    .with_files(plugins.build(build))
                    .with_files([("DEPENDENT", dependent)])
            }
            Self::Rust => deployment.link(program.link_arg(rust_library())),
            Self::OldGlibc => {
                let plugin = build.library("caller.so", &["reload/caller.c"]).build();
                deployment.link(program.link_arg("-rdynamic")).with_files([("PLUGIN", plugin)])
            }
            Self::LlvmJit | Self::LlvmCursor => {
                deployment.link(program.link_arg("-rdynamic").link_arg(libunwind()))
            }
            _ => deployment.link(program),
        }
    }
}

/// LLVM's unwinder, to link with. For aarch64 there is only ours.
pub fn libunwind() -> PathBuf {
    match Target::tested() {
        Target::X86_64 => tool::require_file("/usr/lib/llvm-19/lib/libunwind.so.1", "libunwind-19"),
        _ => dist::libunwind().to_owned(),
    }
}

/// The Rust compiler, set to build `source` for the architecture under test.
pub fn rustc(source: &str, output: &Path) -> Run {
    let linker = format!("-Clinker={}", Target::tested().gnu_tool("gcc").display());
    let rustc = Run::host(tool::require("rustc", "rustc"));
    let rustc =
        rustc.args(["--edition=2024", "-O", &linker, "--target", &Target::tested().triple()]);
    rustc.arg(fixture_path!(source)).arg("-o").arg(output)
}

/// A static library of Rust frames: see `fixtures/rust/library.rs`.
pub fn rust_library() -> &'static Path {
    static LIBRARY: std::sync::LazyLock<PathBuf> = std::sync::LazyLock::new(|| {
        let folder = paths::output(format!("fixtures/rust-{}", Target::tested().name()));
        let library = folder.join("libframes.a");
        rustc("rust/library.rs", &library).arg("--crate-type=staticlib").stdout();
        library
    });
    &LIBRARY
}
