//! `libunderpin.so` as a guest of a release's own loader.

use std::path::Path;

use xtask::{Fixture, dist};

use crate::support::cases::plugin;
use crate::support::glibc::LOADER;
use crate::support::{Glibc, library, program, requests, witnessed};

/// Runs `stock` on glibc's `dlopen` and on ours, and compares what it prints. Our loader must have
/// mapped a file whose path starts with `mapped`.
fn compare(glibc: &Glibc, stock: Fixture, argument: &Path, mapped: &Path) {
    let renamed =
        ["dlopen", "dlsym", "dlclose", "dlerror"].map(|it| format!("-D{it}=underpin_{it}"));
    let hosted = stock.clone().flags(renamed).needs(dist::capi());
    let [expected, ours] = [stock, hosted].map(|program| {
        let run = glibc.select(glibc.reference(&program.build()), &[]).arg(argument);
        witnessed(LOADER, run.env("UNDERPIN_TRACE", "1").outcome())
    });
    let trace = ours.stderr.lines().filter(|line| !line.starts_with("underpin: bind"));
    let trace = trace.collect::<Vec<_>>().join("\n");
    assert!(expected.status.success(), "on glibc: {expected:?}");
    assert_eq!((ours.status, ours.stdout), (expected.status, expected.stdout), "{trace}");
    assert!(trace.contains(&format!("underpin: map {}", mapped.display())), "{trace}");
}

/// Dynamic and initial-exec variables in old and new threads, `fork`, and an exception.
pub fn serves_threads_forks_and_throws(glibc: &Glibc) {
    let cxx = library("libcxx.so", "cxx_plugin.cpp");
    for (source, opened) in [("threads.c", plugin()), ("fork.c", plugin()), ("cxx.cpp", cxx)] {
        let opened = opened.build();
        compare(glibc, program(source).flag("-fexceptions"), &opened, &opened);
    }
}

/// The tokens in a path, and whether a library may have executable stacks.
pub fn follows_this_glibcs_policies(glibc: &Glibc) {
    let path = &requests::using_tokens().arguments[0];
    let lib = if glibc.folder.as_ref().is_some_and(|it| it.ends_with("lib64")) {
        "lib64"
    } else {
        "lib/x86_64-linux-gnu"
    };
    compare(glibc, program("opens.c"), path, &path.ancestors().nth(3).unwrap().join(lib));
    let demanding = plugin().link_arg("-Wl,-z,execstack").build();
    compare(glibc, program("opens.c"), &demanding, &demanding);
}
