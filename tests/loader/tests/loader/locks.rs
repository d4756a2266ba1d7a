//! The loader's locks, against glibc's, foreign code and `fork`.

use crate::support::{Whose, host, library, quiet};
use xtask::{Run, dist};

/// Our loader in each of its forms.
const OURS: &[Whose] = &[
    Whose::Underpin,
    #[cfg(target_arch = "x86_64")]
    Whose::Interpreter,
];

#[test]
fn stalled_open_stops_neither_look_ups_nor_a_forked_child_and_waiters_sleep() {
    let program = host("stalled_open.c", Whose::Underpin).link_arg("-rdynamic").build();
    let (hooked, other) = (library("hooked", "hooked.c").build(), quiet("a").build());
    for stage in ["resolve", "start", "end"] {
        assert_eq!(Run::new(&program).arg(stage).args([&hooked, &other]).stdout(), "done\n");
    }
}

#[test]
fn constructors_and_callbacks_of_either_loader_may_call_the_other_and_get_nothing_half_made() {
    let program = host("crossed_locks.c", Whose::Underpin).link_arg("-rdynamic");
    let mut programs = vec![program.build()];
    // Then the other loader is ours too.
    #[cfg(target_arch = "x86_64")]
    programs.push(
        program.link_arg(format!("-Wl,--dynamic-linker={}", dist::interpreter().display())).build(),
    );
    let libraries = ["hooked", "ours"].map(|name| library(name, "hooked.c").build());
    for program in &mut programs {
        for first in ["ours", "glibc's", "callbacks"] {
            assert_eq!(Run::new(&program).arg(first).args(&libraries).stdout(), "done\n");
        }
    }
}

#[test]
fn stalled_callback_stops_nothing_that_it_does_not_stop_under_glibc() {
    let libraries = [library("counter", "counter.c").build(), quiet("a").build()];
    for &whose in [Whose::Glibc].iter().chain(OURS) {
        let program = host("stalled_callback.cpp", whose).build();
        let ours_only = (whose != Whose::Glibc).then_some("load in child");
        for ending in ["fork", "exit", "cancel"].into_iter().chain(ours_only) {
            assert_eq!(Run::new(&program).arg(ending).args(&libraries).stdout(), "done\n");
        }
    }
}

#[test]
fn exception_or_thread_exit_passes_through_and_leaves_the_loader_usable() {
    let libraries = [library("hooked", "hooked.c").build(), quiet("a").build()];
    for &whose in [Whose::Glibc].iter().chain(OURS) {
        let program = host("unwound.cpp", whose).link_arg("-rdynamic").build();
        // glibc lets one out of a constructor too, but then keeps its lock.
        let places: &[_] = match whose {
            Whose::Glibc => &["callback", "first callback"],
            Whose::Interpreter => &["callback", "start", "end"],
            Whose::Underpin => &["callback", "first callback", "start", "end", "resolve"],
        };
        for case in places.iter().flat_map(|&place| [[place, "throw"], [place, "exit"]]) {
            let run = Run::new(&program).args(case).args(&libraries);
            assert_eq!(run.stdout(), "done\n");
            assert_eq!(run.env("LD_LIBRARY_PATH", dist::libgcc_dir()).stdout(), "done\n");
        }
    }
}

#[test]
#[cfg(target_arch = "x86_64")] // An emulator's own locks do not survive such forks.
fn fork_works_at_every_call_of_an_allocator_that_has_fork_handlers() {
    let needs_libm = library("needy", "counter.c").link_arg("-Wl,--no-as-needed,-lm").build();
    let plugin = library("counter", "counter.c").flag("-ftls-model=initial-exec");
    let plugin = plugin.needs(quiet("a").build()).build();
    let run = Run::new(host("allocator.c", Whose::Underpin).build()).args([needs_libm, plugin]);
    assert_eq!(run.stdout(), "done\n");
}

#[test]
#[cfg(target_arch = "x86_64")] // An emulator does not apply the limits.
fn open_works_again_after_a_shortage() {
    let plugin = library("counter", "counter.c").flag("-ftls-model=initial-exec").build();
    for &whose in OURS {
        let run = Run::new(host("shortage.c", whose).build());
        let run = run.env("LD_LIBRARY_PATH", plugin.parent().unwrap());
        for lacking in ["memory", "descriptors"] {
            assert_eq!(run.clone().args([lacking, "libcounter.so"]).stdout(), "done\n");
        }
    }
}

#[test]
#[cfg(target_arch = "x86_64")] // The emulator's own locks do not survive such a fork.
fn child_forked_at_any_moment_of_another_threads_open_or_close_can_load() {
    // It needs libm, so that the other thread may be inside glibc's loader.
    let plugin = library("counter", "counter.c").link_arg("-Wl,--no-as-needed,-lm").build();
    let run = Run::new(host("busy_fork.c", Whose::Underpin).build()).arg(plugin);
    assert_eq!(run.stdout(), "done\n");
}

#[test]
fn fork_handler_of_an_earlier_library_may_wait_for_a_thread_that_loads() {
    let (early, plugin) = (library("early", "early_lock.c").build(), quiet("a").build());
    for &whose in [Whose::Glibc].iter().chain(OURS) {
        let program = host("waiting_fork.c", whose).needs(&early).build();
        assert_eq!(Run::new(program).arg(&plugin).stdout(), "done\n");
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
fn child_forked_during_start_up_and_an_open_keeps_the_start_up_libraries() {
    let [hooked, other] = ["hooked", "other"].map(|name| library(name, "hooked.c").build());
    for whose in [Whose::Glibc, Whose::Interpreter] {
        let program = host("starting_fork.c", whose).link_arg("-rdynamic").needs(&hooked).build();
        assert_eq!(Run::new(program).env("OTHER", &other).stdout(), "done\n");
    }
}

#[test]
fn closed_library_is_gone_before_the_next_open_can_begin() {
    let program = host("watched_unlock.c", Whose::Underpin).build();
    assert_eq!(Run::new(program).arg(quiet("a").build()).stdout(), "done\n");
}

#[test]
fn panic_out_of_a_callback_leaves_the_loader_usable() {
    use underpin_rtld::dl::{PhdrInfo, dl_iterate_phdr};
    unsafe extern "C-unwind" fn visit(
        _: *mut PhdrInfo,
        _: usize,
        fail: *mut std::ffi::c_void,
    ) -> i32 {
        if fail.is_null() { 7 } else { std::panic::resume_unwind(Box::new(())) }
    }
    // SAFETY: the callback reads nothing.
    let walk =
        |fail: usize| unsafe { dl_iterate_phdr(visit, std::ptr::without_provenance_mut(fail)) };
    assert!(std::panic::catch_unwind(|| walk(1)).is_err());
    assert_eq!(std::thread::spawn(move || walk(0)).join().unwrap(), 7);
}
