//! Shows our objects to a debugger, as one more of glibc's namespaces.
//!
//! Since 2.35 glibc chains an `r_debug` for each namespace, and gdb 13 follows the chain.

use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::{mem, ptr};

use crate::state::link_map::DebugInterface;
use crate::state::object::Object;
use crate::support::shared::Shared;

static HOSTS: AtomicPtr<DebugInterface> = AtomicPtr::new(ptr::null_mut());

pub(super) fn find_host(foundation: &[Shared<Object>]) {
    let interface = || {
        // This function arrived in the same release as the chain.
        foundation.iter().find_map(|object| object.definition(b"_dl_find_object"))?;
        let program = foundation.first()?;
        program.elf().word(program.dynamic.debug_slot()?).ok()
    };
    HOSTS.store(ptr::with_exposed_provenance_mut(interface().unwrap_or(0) as usize), Release);
}

pub(super) fn notify(ours: &DebugInterface) {
    // SAFETY: `DT_DEBUG` is null or leads to a structure of this layout that is never freed.
    let Some(first) = (unsafe { HOSTS.load(Acquire).as_ref() }) else { return };
    let breakpoint = first.breakpoint.load(Relaxed);
    // Each time, because glibc overwrites the link when it makes a namespace of its own.
    let mut last = first;
    // SAFETY: so does each link of the chain.
    let follow = |link| unsafe { ptr::with_exposed_provenance::<DebugInterface>(link).as_ref() };
    while let Some(next) = follow(last.next.load(Acquire)).filter(|_| !ptr::eq(last, ours)) {
        last = next;
    }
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
    // SAFETY: `r_brk` is null, or an empty function that is there for debuggers to break on.
    if let Some(stop_here) = unsafe {
        mem::transmute::<*const (), Option<extern "C" fn()>>(ptr::with_exposed_provenance(
            breakpoint,
        ))
    } {
        stop_here();
    }
}
