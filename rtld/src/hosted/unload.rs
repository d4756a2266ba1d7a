//! A close that does not wait for the calling thread to end. A main thread never does, so otherwise it
//! would keep each old copy of a plugin that has `thread_local` objects.

use super::{LOADER, keys, thread, tls};
use crate::close::reasons::Closed;
use crate::open::Handle;

/// `PTHREAD_DESTRUCTOR_ITERATIONS`: a destructor may set a key's value again.
const ROUNDS: usize = 4;

/// See [`Library::unload`](crate::Library::unload). It is for that and for `libunderpin.so`.
#[doc(hidden)]
pub fn unload(handle: Handle) -> Closed {
    if !core::ptr::eq(handle.object.loader, &LOADER) {
        return handle.close();
    }
    LOADER.operate(|| {
        leave(&handle);
        handle.close()
    })
}

/// Ends the calling thread's life in the libraries that nothing but `handle` and threads hold.
fn leave(handle: &Handle) {
    let tables = LOADER.tables();
    // Short of memory this is an ordinary close, which says why the library stays.
    let Ok(mut objects) = tables.collector.unused_but_for_pins(&handle.object, &tables) else {
        return;
    };
    objects.retain(|object| !object.is_hosts());
    let _postponed = tables.postpone_unloading();
    drop(tables);
    let is_theirs = |owner| objects.iter().any(|object| object.address() == owner);
    // SAFETY: the caller has given up the only way to reach those libraries.
    let round = |_: &usize| unsafe {
        tls::RUNTIME.run_destructors_of(&is_theirs) | keys::destroy_own_values(&objects)
    };
    if (0..ROUNDS).take_while(round).count() != 0 {
        thread::with_record(|record| record.release(&objects));
        // Another thread may keep a library, and this one open it again. It must not find its
        // variables marked as constructed.
        for module in objects.iter().filter_map(|object| object.tls_module().ok().flatten()) {
            // SAFETY: as above.
            unsafe { module.reset_block() };
        }
    }
}
