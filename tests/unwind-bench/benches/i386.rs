//! Runs the same i386 programs on our static unwinder and on the system's libgcc_s.

use std::env;

use xtask::bench::{Table, self_timed};
use xtask::{Fixture, Run, Target, dist, fixture_path};

fn main() {
    // SAFETY: there is no other thread yet.
    unsafe { env::set_var(Target::VARIABLE, Target::I386.name()) };
    let plugin = Fixture::library("libplugin.so").flag("-O2").source(fixture_path!("plugin.cpp"));
    let frames = Fixture::program("frames").flags(["-O2", "-pthread", "-std=c++23"]);
    let frames = frames.source(fixture_path!("frames.cpp")).needs(plugin.build());
    let system = Run::new(frames.build()).env("UNWINDER", "libgcc_s.so.1");
    let ours = frames.link_arg(dist::static_unwinder()).build();
    let ours = Run::new(&ours).env("UNWINDER", &ours);

    let table = Table::new("Exceptions on i386", "ns", &["libgcc"]);
    for (case, argument) in [
        ("Depth 1", "depth-1"),
        ("Depth 10", "depth-10"),
        ("Depth 10, a destructor in each frame", "destructors"),
        ("Depth 100", "depth-100"),
    ] {
        let [ours, system] = [&ours, &system].map(|run| self_timed(run.clone().arg(argument)));
        table.row(case, ours, vec![Some(system)]);
    }
}
