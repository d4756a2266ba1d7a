//! A user's crate that binds in its build script. It is built for aarch64, where a hidden result
//! travels in `x8`, and by the minimum version of Rust.

use std::path::PathBuf;
use std::time::Duration;
use std::{env, fs};

use xtask::{Run, Target, paths, tool};

use crate::ledger::assert_twins_agree;
use crate::program::{Standard, fixture};

#[test]
fn twins_agree_on_aarch64_and_a_changed_header_is_bound_again() {
    let (target, home) = (Target::Aarch64, paths::output("objforge/build-script"));
    let driver = Standard::Gnu.driver().target(target).source(fixture("ledger.cc")).build();
    let manifest = format!(
        "[package]\nname = 'ledger'\nedition = '2024'\n[workspace]\n[profile.dev]\ndebug = false\n\
         [[bin]]\nname = 'ledger'\npath = {:?}\n\
         [dependencies]\nunderpin-objforge.path = {:?}\n\
         [build-dependencies]\nunderpin-bind.path = {:?}\n",
        fixture("ledger.rs"),
        paths::root().join("objforge"),
        paths::root().join("objforge/bind"),
    );
    paths::write(home.join("Cargo.toml"), manifest);
    fs::copy(paths::root().join("Cargo.lock"), home.join("Cargo.lock")).unwrap();
    fs::copy(fixture("build.rs"), home.join("build.rs")).unwrap();
    paths::write(home.join("outer.h"), "#include \"the inner.h\"\n");
    let inner = |text: &str| paths::write(home.join("the inner.h"), text);
    inner(&format!("#include {:?}\n", fixture("ledger.h")));

    let advice = "set UNDERPIN_MSRV_TOOLCHAIN, as for the aarch64 suite";
    let bin = PathBuf::from(env::var_os("UNDERPIN_MSRV_TOOLCHAIN").expect(advice)).join("bin");
    let build = Run::host(bin.join("cargo")).args(["build", "--target", &target.triple()]);
    let build = (build.dir(&home).timeout(Duration::from_secs(1200)))
        .env("RUSTC", bin.join("rustc"))
        .env("CARGO_TARGET_DIR", home.join("target"))
        .env("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER", target.gnu_tool("gcc"))
        .env("UNDERPIN_CLANG", tool::require("clang++-16", "clang-16"))
        .env("DRIVER", &driver);
    build.stdout();
    let [emulator, options @ ..] = target.emulator().unwrap();
    let program = home.join("target").join(target.triple()).join("debug/ledger");
    assert_twins_agree(&Run::host(emulator).args(options).arg(program).arg(&driver).stdout());

    let unchanged = build.outcome();
    assert!(!unchanged.stderr.contains("Compiling"), "{unchanged:?}");
    inner("#error it has changed\n");
    let again = build.outcome();
    assert!(!again.status.success() && again.stderr.contains("it has changed"), "{again:?}");
}
