//! The cases of the C and C++ fixtures, and some generated programs, built by GCC. A test's name
//! gives its program, build, deployment and case, so the filter `Cfi::O2::Static` runs one group.

use std::process::ExitCode;

use libtest_mimic::Arguments;
use tests_unwind::Deployment::{Archive, LibraryPath, Preload, Rpath, Static, StaticPie};
use tests_unwind::cases::trials;
use tests_unwind::{Build, Program, generator};

const OTHER_BUILDS: [Build; 3] = [
    // Its tables hold absolute addresses.
    Build {
        link_flags: &["-no-pie"],
        ..Build::gcc("O2_frame_pointers_no_pie", &["-O2", "-fno-omit-frame-pointer", "-fno-pie"])
    },
    Build::gcc("O0", &["-O0", "-fomit-frame-pointer"]),
    Build::gcc("O0_frame_pointers", &["-O0", "-fno-omit-frame-pointer"]),
];

fn main() -> ExitCode {
    let everywhere = [LibraryPath, Preload, Rpath, Archive, Static, StaticPie];
    let mut groups = vec![
        trials(Program::Language, Build::USUAL, &everywhere),
        trials(Program::Interface, Build::USUAL, &everywhere),
        trials(Program::Cfi, Build::USUAL, &[LibraryPath, Static]),
        trials(Program::Cache, Build::USUAL, &[LibraryPath]),
        trials(Program::Reload, Build::USUAL, &[LibraryPath, Archive]),
        trials(Program::ReloadWithoutBuildId, Build::USUAL, &[LibraryPath]),
        trials(Program::Rust, Build::USUAL, &[LibraryPath, Archive, Static]),
        trials(Program::Helpers, Build::USUAL, &[LibraryPath]),
    ];
    groups
        .extend(OTHER_BUILDS.map(|build| trials(Program::Language, build, &[LibraryPath, Static])));
    let [with_frame_pointers, unoptimised, _] = OTHER_BUILDS;
    let builds = [Build::USUAL, with_frame_pointers, unoptimised, Build::gcc("Os", &["-Os"])];
    groups.push(generator::trials(0..8, &builds));
    libtest_mimic::run(&Arguments::from_args(), groups.into_iter().flatten().collect()).exit_code()
}
