//! Processes whose parts carry their own copies of GCC's unwinder or of libstdc++.

use crate::support::{Build, Deployment};
use xtask::{Fixture, Target, fixture_path};

/// How a part is linked. Without `--exclude-libs`, the first libstdc++ would serve every part.
const ALL_LINKINGS: [&[&str]; 4] = [
    &[],
    &["-static-libgcc"],
    &["-static-libstdc++", "-Wl,--exclude-libs,ALL"],
    &["-static-libgcc", "-static-libstdc++", "-Wl,--exclude-libs,ALL"],
];

/// Under an emulator there is time only for the extremes.
fn linkings() -> impl Iterator<Item = &'static [&'static str]> {
    ALL_LINKINGS.into_iter().step_by(if Target::CURRENT.emulator().is_some() { 3 } else { 1 })
}

/// Runs one scenario with the program and its two libraries linked in every combination.
fn works_in_every_mix(inner_function: &str, middle_function: &str) {
    let libraries = |name| -> Vec<_> {
        let library = Build::USUAL.library(name, &["mixes/part.cpp"]);
        linkings().map(|flags| library.clone().link_args(flags).build()).collect()
    };
    let (inner, middle) = (libraries("inner.so"), libraries("middle.so"));
    let primed = [inner_function, middle_function, "primed"];
    let fresh = &primed[..2];
    for flags in linkings() {
        let program = Fixture::program("mixes").source(fixture_path!("mixes/program.cpp"));
        let program = Build::USUAL.apply(program).link_args(flags);
        let executables =
            [Deployment::System, Deployment::LibraryPath].map(|way| way.link(program.clone()));
        for (inner, middle) in inner.iter().flat_map(|i| middle.iter().map(move |m| (i, m))) {
            let files = [("INNER", inner.clone()), ("MIDDLE", middle.clone())];
            let [system, ours] = executables.clone().map(|each| each.with_files(files.clone()));
            // A copy of GCC's unwinder may need priming, whichever libgcc_s it meets.
            let args = if system.output(fresh).is_ok() { fresh } else { &primed };
            ours.agrees_with(&system, args).unwrap_or_else(|error| panic!("{error}"));
        }
    }
}

#[test]
fn exception_passes_a_cleanup() {
    works_in_every_mix("throw_error", "clean_up");
}

#[test]
fn exception_is_rethrown() {
    works_in_every_mix("throw_error", "rethrow");
}

#[test]
fn thread_exit_passes_a_cleanup() {
    works_in_every_mix("exit_thread", "clean_up");
}

#[test]
fn thread_exit_is_rethrown() {
    works_in_every_mix("exit_thread", "rethrow");
}

#[test]
fn backtrace_sees_every_part() {
    works_in_every_mix("walk", "clean_up");
}
