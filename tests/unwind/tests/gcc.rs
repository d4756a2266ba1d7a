//! GCC's own exception tests. We must pass all that libgcc does.

mod support;

use std::time::Duration;

use support::witnessed;
use xtask::gcc_tests::{self, Test, Verdict};
use xtask::{Fixture, Run, dist, fixture_path};

fn main() {
    gcc_tests::run(&gcc_tests::EXCEPTIONS, 190, judge);
}

fn judge(test: &Test) -> Verdict {
    let witness = Fixture::object().source(fixture_path!("support/witness.c"));
    let program = (test.program())
        .link_arg(witness.flags(["-fPIC", "-DREPORT_AT_START"]).build())
        .link_args(["-Wl,--no-as-needed", "-lgcc_s"]);
    let Ok(program) = program.try_build() else {
        return Verdict::Excluded("it does not build here");
    };

    let run = Run::new(program).timeout(Duration::from_secs(30));
    match run.try_outcome() {
        Ok(outcome) if outcome.status.success() && witnessed(&outcome, "system") => {}
        _ => return Verdict::Excluded("it fails on libgcc"),
    }
    match run.env("LD_LIBRARY_PATH", dist::libgcc_dir()).try_outcome() {
        Ok(outcome) if outcome.status.success() && witnessed(&outcome, "underpin") => {
            Verdict::Passed
        }
        Ok(outcome) | Err(outcome) => Verdict::Failed(format!("{outcome:?}")),
    }
}
