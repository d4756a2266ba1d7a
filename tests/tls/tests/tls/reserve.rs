//! The reserve for initial-exec libraries.

use crate::support::Model::{GeneralDynamic, InitialExec};
use crate::support::{Loader, Model, host, static_tls};
use crate::{OURS, RESERVED, USUAL, agreed};
use xtask::{dist, fixture_path};

/// `variables.c` has 16 bytes besides its zeros.
fn initial_exec(size: usize) -> std::path::PathBuf {
    InitialExec.variables(&[&format!("ZEROS={}", size - 16)])
}

#[test]
fn what_fits_under_glibc_fits_by_default() {
    for size in [1024, 1600] {
        let library = [initial_exec(size)];
        agreed(RESERVED, "old_and_new_threads", &library);
        Loader::System.case("old_and_new_threads", &library).stdout();
    }
}

/// Elsewhere the minimum is far larger.
#[test]
#[cfg(target_arch = "x86_64")]
fn a_thread_with_the_minimum_stack_can_use_ten_kib_of_it() {
    agreed(USUAL, "minimum_stack_is_deep", &[initial_exec(64)]);
}

#[test]
fn past_the_reserve_the_error_says_how_to_raise_it() {
    let libraries = [initial_exec(100_000), initial_exec(1024)];
    let message = agreed(&[Loader::Linked], "refused_then_next", &libraries);
    for part in ["libvariables.so", "100000 bytes", "1024 free", "UNDERPIN_TLS_RESERVE(bytes)"] {
        assert!(message.contains(part), "{message}");
    }
    let libraries = [InitialExec.variables(&["ALIGN=256"]), initial_exec(1024)];
    let message = agreed(&[Loader::Linked], "refused_then_next", &libraries);
    assert!(message.contains("alignment of 256") && message.contains("_ALIGNED"), "{message}");
}

#[test]
fn a_host_raises_the_reserve_when_it_links() {
    let raised = host().source(fixture_path!("host/raised.c")).flag("-I").flag(dist::include_dir());
    let raised = raised.needs(dist::capi()).build();
    for library in [initial_exec(100_000), InitialExec.variables(&["ALIGN=256"])] {
        Loader::Linked.case_of(&raised, "old_and_new_threads", &[library]).stdout();
    }
}

#[test]
fn a_thread_with_the_minimum_stack_starts_and_uses_every_model() {
    for model in Model::ALL {
        agreed(USUAL, "minimum_stack", &[model.variables(&[])]);
    }
}

#[test]
fn a_thread_created_during_the_load_gets_the_new_values() {
    let window = GeneralDynamic.library("wide_window.c").build();
    let host = host().needs(dist::capi()).needs(window).build();
    let libraries = [InitialExec.variables(&[]), InitialExec.variables(&["INITIAL=7"])];
    Loader::Linked.case_of(&host, "threads_created_during_the_load", &libraries).stdout();
}

#[test]
fn a_thread_whose_creator_holds_the_old_image_gets_the_new_values() {
    let host = host().source(fixture_path!("host/stalled_creator.c")).needs(dist::capi()).build();
    let case = "creator_is_stalled_during_the_load";
    let run = Loader::Linked.case_of(&host, case, &[InitialExec.variables(&[])]);
    run.stdout();
    #[cfg(target_arch = "x86_64")] // The fixture knows where static TLS is only there.
    run.env("REUSE", "1").stdout();
}

#[test]
fn a_loader_that_came_after_a_thread_refuses_what_it_cannot_make_certain() {
    let libraries = [InitialExec, Model::Descriptor].map(|model| model.variables(&[]));
    let run = Loader::Opened.case("refused_beside_an_early_thread", &libraries);
    let message = run.env("EARLY_THREAD", "1").stdout();
    assert!(message.contains("libvariables.so") && message.contains("LD_PRELOAD"), "{message}");
}

#[test]
fn a_limit_on_file_size_is_an_error_and_not_a_signal() {
    let library = [InitialExec.variables(&[])];
    let message = agreed(&[Loader::Opened], "refused_while_no_file_may_grow", &library);
    assert!(message.contains("writing a small file"), "{message}");
}

#[test]
fn an_open_is_no_cancellation_point() {
    for loader in [Loader::System, Loader::Linked, Loader::Opened] {
        loader.case("opened_with_a_cancellation_pending", &[initial_exec(64)]).stdout();
    }
}

#[test]
fn an_opened_loader_borrows_only_what_it_needs_from_glibc() {
    agreed(&[Loader::Opened], "old_and_new_threads", &[initial_exec(1024)]);
    let libraries = [InitialExec.variables(&[]), static_tls(1024).build()];
    agreed(OURS, "glibc_keeps_its_surplus", &libraries);
    let libraries = [initial_exec(4096), initial_exec(1024)];
    let message = agreed(&[Loader::Opened], "refused_then_next", &libraries);
    assert!(message.contains("glibc.rtld.optional_static_tls"), "{message}");
    let run = Loader::Opened.case("old_and_new_threads", &libraries[..1]);
    run.env("GLIBC_TUNABLES", "glibc.rtld.optional_static_tls=8192").stdout();
}

#[test]
fn with_no_static_tls_at_all_only_initial_exec_is_refused() {
    for model in Model::ALL.into_iter().filter(|&model| model != InitialExec) {
        agreed(&[Loader::Starved], "old_and_new_threads", &[model.variables(&[])]);
    }
    let libraries = [InitialExec.variables(&[]), GeneralDynamic.variables(&[])];
    let message = agreed(&[Loader::Starved], "refused_then_next", &libraries);
    assert!(message.contains("has 0 free"), "{message}");
}
