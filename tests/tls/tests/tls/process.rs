//! The release of memory, and fork. An emulator runs neither truly: the memory measured would be
//! its own, and qemu-user fails when a forked child of several threads starts another.

use crate::support::Model::{GeneralDynamic, InitialExec, LargeDescriptor};
use crate::support::{Loader, Model, host};
use crate::{OURS, USUAL, agreed};
use xtask::{Run, dist, fixture_path};

fn growth_kib(run: Run) -> i64 {
    run.stdout().trim().parse().unwrap()
}

#[test]
fn blocks_are_released_when_their_thread_or_their_library_goes() {
    let library = GeneralDynamic.variables(&["ZEROS=1048576"]);
    let after = |threads: &str| {
        Loader::Linked.case("memory_after_threads", &[library.as_os_str(), threads.as_ref()])
    };
    // Of 40 MiB, the last thread's block stays until another thread comes or goes.
    assert!(growth_kib(after("0")) < 5 << 10);
    // With no pthread key to be had, threads end unannounced and are found by a later sweep.
    assert!(growth_kib(after("200").env("KEYS", "40")) < 10 << 10);
    assert!(growth_kib(Loader::Linked.case("memory_after_close", &[library])) < 200);
}

#[test]
fn ten_thousand_cycles_of_open_use_and_close_do_not_grow_memory() {
    let libraries = Model::ALL.map(|model| model.variables(&[]));
    for loader in crate::RESERVED {
        let growth = growth_kib(loader.case("memory_after_cycles", &libraries));
        assert!(growth <= 16, "{loader:?}: {growth} KiB");
    }
}

#[test]
fn a_child_keeps_its_variables_and_can_load_whatever_other_threads_were_doing() {
    let libraries = [GeneralDynamic, LargeDescriptor, InitialExec].map(|m| m.variables(&[]));
    agreed(OURS, "fork", &libraries);
}

#[test]
fn a_first_access_does_not_wait_for_a_fork() {
    let libraries = [GeneralDynamic, LargeDescriptor].map(|model| model.variables(&[]));
    agreed(USUAL, "first_access_while_a_fork_waits", &libraries);
}

#[test]
fn a_child_forked_in_the_middle_of_our_walk_of_glibcs_list_can_load() {
    let libraries = [InitialExec.variables(&[]), InitialExec.variables(&["INITIAL=7"])];
    let host = || host().source(fixture_path!("host/forks.c"));
    for (loader, host) in [(Loader::Linked, host().needs(dist::capi())), (Loader::Opened, host())] {
        let case = "fork_during_each_call_of_glibcs_loader";
        loader.case_of(&host.build(), case, &libraries).stdout();
    }
}

#[test]
fn a_child_does_not_wait_for_a_first_access_that_it_left_behind() {
    agreed(OURS, "fork_during_first_accesses", &[GeneralDynamic.library("bulky.c").build()]);
}
