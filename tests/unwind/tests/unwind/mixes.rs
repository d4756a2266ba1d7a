//! Processes whose parts carry their own copies of GCC's unwinder or of libstdc++.

use tests_unwind::{Build, Deployment};
use xtask::{Fixture, fixture_path};

/// How a part is linked. Without `--exclude-libs`, the first libstdc++ would serve every part.
const LINKINGS: [&[&str]; 4] = [
    &[],
    &["-static-libgcc"],
    &["-static-libstdc++", "-Wl,--exclude-libs,ALL"],
    &["-static-libgcc", "-static-libstdc++", "-Wl,--exclude-libs,ALL"],
];

/// Runs one scenario with the program and its two libraries linked in every combination. libgcc
/// itself fails some, where a copy of it is handed a context before it has ever run.
fn works_wherever_libgcc_does(inner_function: &str, middle_function: &str) {
    let libraries = |name| {
        LINKINGS
            .map(|flags| Build::USUAL.library(name, &["mixes/part.cpp"]).link_args(flags).build())
    };
    let (inner, middle) = (libraries("inner.so"), libraries("middle.so"));
    let args = [inner_function, middle_function];
    let mut compared = 0;
    for flags in LINKINGS {
        let program = Fixture::program("mixes").source(fixture_path!("mixes/program.cpp"));
        let program = Build::USUAL.apply(program).link_args(flags);
        let executables =
            [Deployment::System, Deployment::LibraryPath].map(|way| way.link(program.clone()));
        for (inner, middle) in inner.iter().flat_map(|i| middle.iter().map(move |m| (i, m))) {
            let files = [("INNER", inner.clone()), ("MIDDLE", middle.clone())];
            let [system, ours] = executables.clone().map(|each| each.with_files(files.clone()));
            if let Ok(expected) = system.output(&args) {
                assert_eq!(ours.output(&args).unwrap_or_else(|error| panic!("{error}")), expected);
                compared += 1;
            }
        }
    }
    println!("libgcc passes {compared} of 64");
    assert!(compared >= 16, "libgcc passes only {compared} of 64");
}

#[test]
fn exception_passes_a_cleanup() {
    works_wherever_libgcc_does("throw_error", "clean_up");
}

#[test]
fn exception_is_rethrown() {
    works_wherever_libgcc_does("throw_error", "rethrow");
}

#[test]
fn thread_exit_passes_a_cleanup() {
    works_wherever_libgcc_does("exit_thread", "clean_up");
}

#[test]
fn thread_exit_is_rethrown() {
    works_wherever_libgcc_does("exit_thread", "rethrow");
}

#[test]
fn backtrace_sees_every_part() {
    works_wherever_libgcc_does("walk", "clean_up");
}
