//! The cases of the C and C++ fixtures, and some generated programs, built by GCC. A test's name
//! gives its program, build, deployment and case, so the filter `Cfi::O2::Static` runs one group.

mod support;

use std::process::ExitCode;

use libtest_mimic::{Arguments, Trial};
use support::Deployment::{
    Archive, Hosted, Interpreter, LibraryPath, LoaderCommand, Preload, Rpath, Static, StaticPie,
};
use support::cases::trials;
use support::{Build, Deployment, Plugins, Program, generator, routes};
use xtask::Target;

/// Without PIE, the tables hold absolute addresses.
const FIXED: Build = Build {
    link_flags: &["-no-pie"],
    ..Build::gcc("O2_frame_pointers_no_pie", &["-O2", "-fno-omit-frame-pointer", "-fno-pie"])
};

fn main() -> ExitCode {
    let programs = [
        Program::Language,
        Program::Interface,
        Program::Cfi,
        Program::Cache,
        Program::Reload(Plugins::SameBuildId),
        Program::Reload(Plugins::NoBuildId),
    ];
    // A port has neither Rust's standard library nor a libgcc_s of ours.
    let further =
        [Program::Rust, Program::Helpers].into_iter().filter(|_| !Target::tested().is_port());
    let usually = |program| trials(program, Build::USUAL, &[Deployment::usual()]);
    let mut groups: Vec<_> = programs.into_iter().chain(further).map(usually).collect();
    groups.extend(match Target::tested() {
        Target::X86_64 => other_builds_and_deployments(),
        Target::Aarch64 => signed_return_addresses(),
        Target::I386 => port(Build::gcc("any_alignment", &["-O2", "-mpreferred-stack-boundary=2"])),
        Target::Riscv64 => port(Build::gcc("shared_prologues", &["-Os", "-msave-restore"])),
    });
    libtest_mimic::run(&Arguments::from_args(), groups.into_iter().flatten().collect()).exit_code()
}

/// These differ in nothing that depends on the architecture, so they are not emulated as well.
fn other_builds_and_deployments() -> Vec<Vec<Trial>> {
    let plain = Build::gcc("O0", &["-O0", "-fomit-frame-pointer"]);
    let framed = Build::gcc("O0_frame_pointers", &["-O0", "-fno-omit-frame-pointer"]);
    let hosted = Build::gcc(
        "hosted",
        &[
            "-O2",
            "-Ddlopen=underpin_dlopen",
            "-Ddlsym=underpin_dlsym",
            "-Ddlclose=underpin_dlclose",
            "-Ddladdr=underpin_dladdr",
            "-Ddl_iterate_phdr=underpin_dl_iterate_phdr",
        ],
    );
    vec![
        trials(Program::Language, Build::USUAL, &[Preload, Rpath, Archive, Static, StaticPie]),
        trials(Program::Language, FIXED, &[LibraryPath, Static]),
        trials(Program::Language, plain, &[LibraryPath, Static]),
        trials(Program::Language, framed, &[LibraryPath, Static]),
        trials(Program::Interface, Build::USUAL, &[Preload, Rpath, Archive, Static, StaticPie]),
        trials(Program::Cfi, Build::USUAL, &[Static]),
        trials(
            Program::Reload(Plugins::SameBuildId),
            Build::USUAL,
            &[Archive, LoaderCommand, Interpreter],
        ),
        trials(Program::Reload(Plugins::SameBuildId), hosted, &[Hosted]),
        trials(Program::Reload(Plugins::NoRoom), Build::USUAL, &[LibraryPath, Interpreter]),
        trials(Program::Reload(Plugins::OwnUnwinder), Build::USUAL, &[LibraryPath]),
        trials(Program::Rust, Build::USUAL, &[Archive, Static]),
        routes::trials(0..8, &[Build::USUAL, FIXED, framed, Build::gcc("Os", &["-Os"])]),
        generator::trials(0..8, &[Build::USUAL, FIXED, plain, Build::gcc("Os", &["-Os"])]),
    ]
}

fn signed_return_addresses() -> Vec<Vec<Trial>> {
    let key_a = Build::gcc("key_a", &["-O2", "-mbranch-protection=pac-ret+leaf"]);
    let key_b = Build::gcc("key_b", &["-O1", "-mbranch-protection=pac-ret+b-key"]);
    vec![
        trials(Program::Language, key_a, &[Static]),
        trials(Program::LlvmCursor, key_a, &[LibraryPath]),
        trials(Program::LlvmJit, key_a, &[LibraryPath]),
        generator::trials(0..2, &[key_a, key_b]),
        routes::trials(0..3, &[Build::USUAL, Build::USUAL, key_a]),
    ]
}

/// `own` is a build that only this architecture has.
fn port(own: Build) -> Vec<Vec<Trial>> {
    // A route's digest has distances within functions, which a RISC-V linker changes as it can.
    let unrelaxed = Build { link_flags: &["-Wl,--no-relax"], ..Build::USUAL };
    vec![
        trials(Program::Interface, Build::USUAL, &[Static]),
        generator::trials(0..3, &[Build::USUAL, FIXED, own]),
        routes::trials(0..2, &[unrelaxed]),
    ]
}
