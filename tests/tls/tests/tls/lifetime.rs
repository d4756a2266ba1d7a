//! The end of a thread.

use crate::support::Model::{GeneralDynamic, LargeDescriptor};
use crate::support::{Loader, host};
use crate::{USUAL, agreed};
use xtask::dist;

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
fn destructors_of_host_and_plugin_run_in_one_order() {
    let library = [GeneralDynamic.library("many_destructors.c").build()];
    assert!(agreed(USUAL, "mixed_destructors", &library).split(' ').count() > 1000);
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
