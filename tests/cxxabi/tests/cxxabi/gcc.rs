//! GCC's own tests of exceptions and types. We must pass all that libsupc++ does.

use std::time::Duration;

use xtask::gcc_tests::{self, EXCEPTIONS, TYPES, Verdict};
use xtask::{Fixture, Run, dist, paths};

/// Only our runtime has this thread-local variable.
const WITNESS: &[u8] = b"underpin_cxxabi_thread";

fn judge(theirs: &Fixture, ours: &Fixture) -> Verdict {
    let run = |program| Run::new(program).timeout(Duration::from_secs(30)).try_outcome();
    match theirs.try_build().map(run) {
        Ok(Ok(outcome)) if outcome.status.success() => {}
        Ok(_) => return Verdict::Excluded("it fails on libsupc++"),
        Err(_) => return Verdict::Excluded("it does not build here"),
    }
    let program = match ours.try_build() {
        Ok(program) => program,
        Err(error) => return Verdict::Failed(error),
    };
    assert!(paths::read(&program).windows(WITNESS.len()).any(|bytes| bytes == WITNESS));
    match run(program) {
        Ok(outcome) if outcome.status.success() => Verdict::Passed,
        Ok(outcome) | Err(outcome) => Verdict::Failed(format!("{outcome:?}")),
    }
}

#[test]
fn gcc_tests_pass_with_the_rest_of_libstdcxx_on_top() {
    gcc_tests::run(&[&EXCEPTIONS[..], &TYPES].concat(), 215, |test| {
        let ours = test
            .program()
            .link_arg(dist::cxxabi())
            .link_args(["-static-libstdc++", "-Wl,--strip-debug"]);
        judge(&test.program(), &ours)
    });
}
