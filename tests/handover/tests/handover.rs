//! The handover back to glibc's loader, which is the only one on aarch64.

use underpin_handover::protocol::{FIRST_SETTINGS, LIBRARY, NO_CHILDREN, SYSTEM_LOADER};
use xtask::{Fixture, Run, Target, dist, paths};

fn handed_over(source: &str, settings: &str) -> (Run, Run) {
    let source = paths::root().join("tests/cli/fixtures").join(source);
    let plain = Run::new(Fixture::program("program").source(source).build());
    let run = plain.clone().env("LD_AUDIT", dist::handover_dir().join(LIBRARY));
    (run.env(FIRST_SETTINGS, settings), plain)
}

#[test]
fn program_throws_on_our_unwinder_and_is_told_if_that_is_all() {
    let is_x86 = Target::CURRENT == Target::X86_64;
    let outcome =
        handed_over("whose_runtime.cc", if is_x86 { SYSTEM_LOADER } else { "" }).0.outcome();
    let expected = format!("caught\n{}\n", dist::libgcc_s().display());
    assert!(outcome.stdout.starts_with(&expected), "{outcome:?}");
    assert_eq!(outcome.stderr.contains("gets our unwinder alone"), !is_x86, "{outcome:?}");
}

#[test]
fn environment_is_put_back() {
    let (run, plain) = handed_over("any_libc.c", &format!("{SYSTEM_LOADER},{NO_CHILDREN}"));
    let [ours, plain] = [run, plain].map(|run| run.stdout());
    let (unwinder, variables) = ours.split_once('\n').unwrap();
    assert_eq!(unwinder, format!("unwinder {}", dist::libgcc_s().display()));
    assert_eq!(variables, plain.split_once('\n').unwrap().1);
}
