//! The loader's locks, against glibc's and against `fork`.

use crate::support::{Whose, host, library, quiet};
use xtask::Run;

#[test]
fn stalled_open_stops_neither_look_ups_nor_a_forked_child_and_waiters_sleep() {
    let program = host("stalled_open.c", Whose::Underpin).link_arg("-rdynamic").build();
    let (hooked, other) = (library("hooked", "hooked.c").build(), quiet("a").build());
    for stage in ["resolve", "start", "end"] {
        assert_eq!(Run::new(&program).arg(stage).args([&hooked, &other]).stdout(), "done\n");
    }
}

/// Has a constructor that glibc runs call us, while another thread is `doing` something in here.
fn cross_locks(doing: &str) {
    let program = host("crossed_locks.c", Whose::Underpin).link_arg("-rdynamic").build();
    let libraries = [("hooked", "hooked.c"), ("ours", "hooked.c"), ("counter", "counter.c")];
    let libraries = libraries.map(|(name, source)| library(name, source).build());
    assert_eq!(Run::new(program).arg(doing).args(libraries).stdout(), "done\n");
}

#[test]
fn constructor_run_by_glibc_may_call_us_while_another_thread_waits_for_glibc() {
    cross_locks("waiting");
}

#[test]
fn constructor_run_by_glibc_may_call_us_while_another_thread_sets_the_loader_up() {
    cross_locks("setting up");
}

#[test]
#[cfg(target_arch = "x86_64")] // Under an emulator, `/proc` describes the emulator's system calls.
fn constructor_run_by_glibc_waits_for_a_thread_that_is_only_slow() {
    cross_locks("constructing");
}

#[test]
fn unloading_spares_a_load_that_went_ahead_of_the_lock() {
    cross_locks("unloading");
}

#[test]
#[cfg(target_arch = "x86_64")] // The emulator's own locks do not survive such a fork.
fn child_forked_at_any_moment_of_another_threads_open_or_close_can_load() {
    // It needs libm, so that the other thread is sometimes inside glibc's loader.
    let plugin = library("counter", "counter.c").link_arg("-Wl,--no-as-needed,-lm").build();
    let run = Run::new(host("busy_fork.c", Whose::Underpin).build()).arg(plugin);
    assert_eq!(run.stdout(), "done\n");
}

#[test]
fn fork_waits_while_we_close_a_handle_of_glibcs() {
    let program = host("closing_fork.c", Whose::Underpin).link_arg("-rdynamic").build();
    assert_eq!(Run::new(program).arg(library("hooked", "hooked.c").build()).stdout(), "done\n");
}
