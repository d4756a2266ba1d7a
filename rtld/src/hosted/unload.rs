//! A close that does not wait for the calling thread to end. A main thread never does, so otherwise it
//! would keep each old copy of a plugin that has `thread_local` objects.

use super::{LOADER, keys, thread, tls};
use crate::close::reasons::Closed;
use crate::open::Handle;
use crate::state::{Object, Stage};
use crate::support::Shared;

/// `PTHREAD_DESTRUCTOR_ITERATIONS`: a destructor may set a key's value again.
const ROUNDS: usize = 4;

/// See [`Library::unload`](crate::Library::unload). It is for that and for `libunderpin.so`.
#[doc(hidden)]
pub fn unload(handle: Handle) -> Closed {
    // A running destructor may be kept loaded only by the pin of an older one.
    if !core::ptr::eq(handle.object.loader, &LOADER) || tls::RUNTIME.is_in_destructor() {
        return handle.close();
    }
    LOADER.operate(|| {
        let library = (*handle.object).clone();
        // Short of memory this is an ordinary close, which says why the library stays.
        let tables = LOADER.tables();
        let mut objects =
            tables.collector.unused_but_for_pins(&library, &tables).unwrap_or_default();
        objects.retain(|object| !object.is_hosts());
        drop(tables);
        // SAFETY: the caller is giving up the only way to reach those libraries.
        let had_destructors = unsafe { leave(&objects) };
        drop(handle);
        // The finalisers have run. They may have made new objects, or opened a library again.
        objects.retain(|object| object.links(&LOADER.tables()).opens.get() == 0);
        // SAFETY: nothing reaches the rest any more.
        unsafe {
            if LOADER.operate(|| leave(&objects)) || had_destructors {
                // Another thread may keep a library, and this one open it again. It must not find
                // its variables marked as constructed.
                let kept = objects.iter().filter(|object| object.stage() < Stage::Finalised);
                kept.filter_map(|it| it.tls_module().ok().flatten())
                    .for_each(|it| it.reset_block());
            }
        }
        LOADER.why_loaded(core::ptr::without_provenance_mut(library.address()))
    })
}

/// Runs the calling thread's destructors for `objects`, and says whether it had any.
///
/// # Safety
///
/// The thread is done with those libraries, and holds the load lock.
unsafe fn leave(objects: &[Shared<Object>]) -> bool {
    let _postponed = LOADER.tables().postpone_unloading();
    let is_theirs = |owner| objects.iter().any(|object| object.address() == owner);
    // SAFETY: by the contract.
    let round = |_: &usize| unsafe {
        tls::RUNTIME.run_destructors_of(&is_theirs) | keys::destroy_own_values(objects)
    };
    let had_any = (0..ROUNDS).take_while(round).count() != 0;
    if had_any {
        thread::with_record(|record| record.release(objects));
    }
    had_any
}
