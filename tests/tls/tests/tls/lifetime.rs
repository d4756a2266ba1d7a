//! Destructors, the release of memory, and fork.

use crate::support::Model::{GeneralDynamic, InitialExec, LargeDescriptor};
use crate::support::{Loader, Model, host};
use crate::{OURS, USUAL, agreed};
use xtask::{Run, dist};

const DESTRUCTION: &str = "destroy second, plain 11\nconstruct afterthought\ndestroy afterthought, plain 12\n\
     destroy first, plain 13\n";
const CONSTRUCTION: &str = "construct first\nconstruct second\n";

/// Runs a case of `destructors.cc` in a C host, and in one that has libstdc++ already.
fn with_and_without_hosts_libstdcxx(case: &str, expected: &str) {
    let library = [GeneralDynamic.library("destructors.cc").build()];
    assert_eq!(agreed(USUAL, case, &library), expected);
    let host = host().link_args(["-Wl,--no-as-needed", "-lstdc++"]).needs(dist::capi()).build();
    assert_eq!(Loader::Linked.case_of(&host, case, &library).stdout(), expected);
}

#[test]
fn destructors_run_newest_first_at_thread_exit_and_at_exit() {
    let expected = format!(
        "{CONSTRUCTION}{DESTRUCTION}joined\n{CONSTRUCTION}leaving main\n{DESTRUCTION}library finalised\n"
    );
    with_and_without_hosts_libstdcxx("destructors", &expected);
}

#[test]
fn a_pending_destructor_keeps_its_library_loaded_and_no_longer() {
    let expected = format!(
        "{CONSTRUCTION}closed, mapped: 1\n{DESTRUCTION}library finalised\njoined, mapped: 0\n"
    );
    with_and_without_hosts_libstdcxx("destructor_keeps_its_library", &expected);
}

#[test]
fn variables_outlive_every_round_of_key_destructors() {
    for model in [GeneralDynamic, LargeDescriptor] {
        agreed(USUAL, "used_by_key_destructors", &[model.variables(&[])]);
    }
    agreed(&[Loader::Starved], "used_by_key_destructors", &[GeneralDynamic.variables(&[])]);
}

fn growth_kib(run: Run) -> i64 {
    run.stdout().trim().parse().unwrap()
}

#[test]
#[cfg(target_arch = "x86_64")] // Under an emulator, the memory measured would be the emulator's.
fn blocks_are_released_when_their_thread_or_their_library_goes() {
    let library = GeneralDynamic.variables(&["ZEROS=1048576"]);
    let after = |threads: &str| {
        Loader::Linked.case("memory_after_threads", &[library.as_os_str(), threads.as_ref()])
    };
    // Of 40 MiB, the last thread's block stays until another thread comes or goes.
    assert!(growth_kib(after("0")) < 5 << 10);
    // With no pthread key to be had, threads end unannounced and are found by a later census.
    assert!(growth_kib(after("200").env("KEYS", "40")) < 10 << 10);
    assert!(growth_kib(Loader::Linked.case("memory_after_close", &[library])) < 200);
}

#[test]
#[cfg(target_arch = "x86_64")] // As above.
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
