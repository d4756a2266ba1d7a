//! Shows our objects to a debugger, as one more of glibc's namespaces.
//!
//! Since 2.35 glibc chains an `r_debug` for each namespace, and gdb 13 follows the chain.

use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::{iter, ptr};

use crate::state::{DebugInterface, Object};
use crate::support::Shared;

static HOSTS: AtomicUsize = AtomicUsize::new(0);

pub(super) fn find_host(startup: &[Shared<Object>]) {
    let interface = || {
        // This function arrived in the same release as the chain.
        startup.iter().find_map(|object| object.definition(b"_dl_find_object"))?;
        let program = startup.first()?;
        program.elf().word(program.dynamic.debug_slot()?).ok()
    };
    HOSTS.store(interface().unwrap_or(0) as usize, Release);
}

/// The `r_debug` of each namespace, the main one first.
pub(super) fn namespaces() -> impl Iterator<Item = &'static DebugInterface> {
    // SAFETY: `DT_DEBUG`, and each link of the chain, is null or leads to a structure of this layout
    // that is never freed.
    let follow = |link| unsafe { ptr::with_exposed_provenance::<DebugInterface>(link).as_ref() };
    iter::successors(follow(HOSTS.load(Acquire)), move |last| follow(last.next.load(Acquire)))
}

pub(super) fn notify(ours: &DebugInterface) {
    let Some(first) = namespaces().next() else { return };
    let breakpoint = first.breakpoint.load(Relaxed);
    // Each time, because glibc overwrites the link when it makes a namespace of its own.
    let last =
        namespaces().find(|it| ptr::eq(*it, ours) || it.next.load(Acquire) == 0).unwrap_or(ours);
    if !ptr::eq(last, ours) {
        ours.next.store(0, Relaxed);
        ours.version.store(2, Relaxed);
        ours.breakpoint.store(breakpoint, Relaxed);
        ours.interpreter.store(first.interpreter.load(Relaxed), Relaxed);
        let _ = last.next.compare_exchange(
            0,
            ptr::from_ref(ours).expose_provenance(),
            Release,
            Relaxed,
        );
        first.version.fetch_max(2, Release);
    }
    first.stop_for_debugger();
}
