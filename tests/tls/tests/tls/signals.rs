//! First accesses from signal handlers, in a host whose `malloc` fails the test if one calls it.

use crate::support::Model::{GeneralDynamic, LargeDescriptor};
use crate::support::{Loader, Model, copies, host};
use std::path::PathBuf;
use xtask::paths::Scratch;
use xtask::{dist, fixture_path};

fn guarded_host(loader: Loader) -> PathBuf {
    let host = host().source(fixture_path!("host/signals.c"));
    if loader == Loader::Linked { host.needs(dist::capi()) } else { host }.build()
}

#[test]
fn a_first_access_from_a_handler_never_calls_malloc() {
    for &loader in crate::OURS {
        let host = guarded_host(loader);
        for model in Model::ALL {
            let run = loader.case_of(&host, "first_access_in_a_handler", &[model.variables(&[])]);
            run.stdout();
            // Past its first keys, glibc's pthread_setspecific allocates.
            run.env("KEYS", "40").stdout();
        }
    }
}

#[test]
fn the_guard_catches_glibc_calling_malloc_there() {
    let (host, library) = (guarded_host(Loader::System), [GeneralDynamic.variables(&[])]);
    let outcome = Loader::System.case_of(&host, "first_access_in_a_handler", &library).outcome();
    assert!(outcome.stderr.contains("!in_handler"), "{outcome:?}");
}

#[test]
fn a_handler_may_grow_the_table_under_the_code_that_it_interrupted() {
    let host = guarded_host(Loader::Linked);
    for model in [GeneralDynamic, LargeDescriptor] {
        let folder = Scratch::new("signals");
        let libraries = copies(&model.variables(&[]), 140, &folder);
        Loader::Linked.case_of(&host, "handlers_interrupt_accesses", &libraries).stdout();
    }
}
