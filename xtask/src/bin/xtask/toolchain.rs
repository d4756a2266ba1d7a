//! The suites that need a second Rust toolchain: see [`tool::minimum_rust`].

use std::collections::BTreeSet;
use std::env;
use std::path::PathBuf;

use xtask::{Run, Target, paths, tool};

use crate::cargo::{self, show};

const LIBRARIES: [&str; 6] = [
    "underpin-cxxabi",
    "underpin-elf",
    "underpin-objforge",
    "underpin-rtld",
    "underpin-tls",
    "underpin-unwind",
];

/// That toolchain's Cargo, with a subcommand.
fn cargo(subcommand: &str) -> Run {
    let bin = tool::minimum_rust();
    let inherited = env::var_os("PATH").unwrap_or_default();
    let path = env::join_paths([bin.clone()].into_iter().chain(env::split_paths(&inherited)));
    let cargo = Run::host(bin.join("cargo")).dir(paths::root()).env("CARGO", bin.join("cargo"));
    let cargo = cargo.env("PATH", path.expect("PATH can name the toolchain"));
    cargo.arg(subcommand).arg("--target-dir").arg(paths::output("cross"))
}

/// Every published crate compiles with the minimum version.
pub fn msrv() {
    let published = LIBRARIES.into_iter().chain(["underpin", "underpin-capi"]);
    // Otherwise the command's build script would build the run-time files again, to carry them.
    let check = cargo("check").env("UNDERPIN_RUNTIME_DIR", "../lib/underpin");
    show(&check.args(published.map(|name| format!("--package={name}"))));
}

/// Each library builds alone for a target with no operating system.
pub fn bare() {
    for library in LIBRARIES {
        // Only building `core` from source needs the unstable flag; the library uses no feature.
        let build = cargo("build").env("RUSTC_BOOTSTRAP", "1").arg("-Zbuild-std=core,alloc");
        let products = "--features=cxx,dotnet,frozen,stack";
        let build = build.args((library == "underpin-objforge").then_some(products));
        show(&build.args(["--target=x86_64-unknown-none", "--no-default-features", "-p", library]));
    }
}

/// The ordinary tests and their fixtures, cross-compiled and run under qemu-user.
pub fn aarch64() {
    let target = Target::Aarch64;
    let emulator = target.emulator().expect("aarch64 is emulated").map(PathBuf::into_os_string);
    let libraries = cargo::targets("lib").into_iter().chain(cargo::targets("test"));
    let packages: BTreeSet<_> = libraries.filter(|t| t.on_aarch64).map(|t| t.package).collect();
    let test = cargo("test")
        .env("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER", target.gnu_tool("gcc"))
        .env("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER", emulator.join(" ".as_ref()))
        // qemu-user forks without taking the lock of GLib's slice allocator, so the child of a
        // program with threads can hang for ever (QEMU issue 285).
        .env("G_SLICE", "always-malloc")
        .args(["--tests", "--no-fail-fast", "--target", &target.triple()]);
    show(&test.args(packages.iter().map(|name| format!("--package={name}"))));
}

/// The tests that need only a port's crates: programs with no libc but the example's, and the static
/// unwinder and C++ runtime beside GCC's.
pub fn port(target: Target) {
    // The whole workspace is named, so that these are the binaries of the ordinary tests.
    let test = Run::cargo().env(Target::VARIABLE, target.name());
    let test = test.args(["test", "--workspace", "--no-fail-fast"]);
    let own = format!("on_{}_", target.name());
    show(&test.clone().args(["--lib", "plan::tests::rows::every_row"]));
    show(&test.clone().args(["--test=port", "--", "bare_linux::", "architecture::"]));
    show(&test.clone().args(["--test=port", "--", "--ignored", &own]));
    // Two are about `libgcc_s.so.1`, which a port lacks. Those of scale take minutes in an emulator.
    let left_out = ["shared_unwinder_", "cache_is_touched_only"].into_iter();
    let left_out = left_out.chain(target.emulator().map(|_| "hundred_thousand"));
    let test = test.args(["--test=cases", "--test=runtime", "--"]);
    show(&test.args(left_out.map(|name| format!("--skip={name}"))));
}
