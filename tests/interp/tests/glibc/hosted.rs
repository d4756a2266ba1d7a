//! `libunderpin.so` as a guest of a release's own loader.

use xtask::{Fixture, dist};

use crate::support::cases::plugin;
use crate::support::glibc::LOADER;
use crate::support::{Glibc, library, program, witnessed};

/// Runs the program in `source` on glibc's `dlopen` and on ours, and compares what it prints.
fn compare(glibc: &Glibc, source: &str, opened: &Fixture) {
    let (stock, opened) = (program(source).flag("-fexceptions"), opened.build());
    let renamed =
        ["dlopen", "dlsym", "dlclose", "dlerror"].map(|it| format!("-D{it}=underpin_{it}"));
    let hosted = stock.clone().flags(renamed).needs(dist::capi());
    let [expected, ours] = [stock, hosted].map(|program| {
        let run = glibc.select(glibc.reference(&program.build()), &[]).arg(&opened);
        witnessed(LOADER, run.env("UNDERPIN_TRACE", "1").outcome())
    });
    let trace = ours.stderr.lines().filter(|line| !line.starts_with("underpin: bind"));
    let trace = trace.collect::<Vec<_>>().join("\n");
    assert!(expected.status.success(), "on glibc: {expected:?}");
    assert_eq!((ours.status, ours.stdout), (expected.status, expected.stdout), "{trace}");
    assert!(trace.contains(&format!("underpin: map {}", opened.display())), "{trace}");
}

/// Dynamic and initial-exec variables in old and new threads, `fork`, and an exception.
pub fn serves_threads_forks_and_throws(glibc: &Glibc) {
    compare(glibc, "threads.c", &plugin());
    compare(glibc, "fork.c", &plugin());
    compare(glibc, "cxx.cpp", &library("libcxx.so", "cxx_plugin.cpp"));
}
