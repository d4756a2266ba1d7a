//! glibc's threads: the static TLS that each has, and how to reach every one of them.

use core::ptr;
use core::sync::atomic::AtomicU8;
use core::sync::atomic::Ordering::{Acquire, Relaxed};

use underpin_tls::{Error, thread_pointer};

use super::newborn::{self, Newborn};
use crate::glibc::ThreadList::{Used, User};
use crate::glibc::Threads;
use crate::hosted::process::{path_of, process};
use crate::hosted::{LOADER, debugger};
use crate::state::LinkMap;
use crate::support::{Once, file_name};

unsafe extern "C" {
    safe static __libc_single_threaded: AtomicU8;
}

/// What is the same in every thread.
pub(super) struct Layout {
    /// The offsets from the thread pointer that static TLS covers.
    static_tls: core::ops::Range<isize>,
    /// The alignment of the thread pointer.
    pub align: usize,
    /// Where a thread's descriptor is from its thread pointer.
    descriptor: isize,
    lists: Option<Threads>,
}

pub(super) fn layout() -> Option<&'static Layout> {
    static LAYOUT: Once<Layout> = Once::new();
    let find = || {
        let (libc, loader) = process().ok().and_then(|it| it.libc().zip(it.loader()))?;
        let (mut size, mut align) = (0, 0);
        // SAFETY: the function has had this type since glibc 2.27, and the sanitisers rely on it.
        // A `pthread_t` is the address of a descriptor.
        let descriptor = unsafe {
            let ask: extern "C" fn(&mut isize, &mut usize) =
                loader.function("_dl_get_tls_static_info").ok()?;
            ask(&mut size, &mut align);
            libc::pthread_self() as isize - thread_pointer().addr() as isize
        };
        let static_tls = match descriptor {
            // Variant II. The size includes the descriptor, which is above the thread pointer.
            0 => libc.described("_thread_db_sizeof_pthread").ok()? as isize - size..0,
            _ => 0..size,
        };
        Some(Layout { static_tls, align, descriptor, lists: Threads::find(&libc, &loader).ok() })
    };
    LOADER.once(&LAYOUT, || find().ok_or(())).ok()
}

/// The offset from the thread pointer of one of the calling thread's variables, if it is static.
pub(super) fn static_offset(variable: *mut u8) -> Option<isize> {
    let offset = variable.addr().wrapping_sub(thread_pointer().addr()) as isize;
    layout()?.static_tls.contains(&offset).then_some(offset)
}

/// Whether no other thread exists, and so none is being created.
pub(super) fn is_alone() -> bool {
    // SAFETY: the lists are those of this process's glibc.
    let count = |lists: Threads| unsafe {
        lists.locked(|it| it.descriptors(&[Used, User]).take(2).count())
    };
    __libc_single_threaded.load(Relaxed) != 0
        || layout().and_then(|it| it.lists).map(count) == Some(1)
}

/// Whether an image can be rewritten without missing a thread. The caller holds the load lock.
pub(super) fn can_reach_all() -> bool {
    // A copy of libc in another of glibc's namespaces would create threads past our functions.
    let has_second_libc = || {
        // SAFETY: the load lock keeps every list still.
        let mut maps = debugger::namespaces()
            .skip(1)
            .flat_map(|it| unsafe { LinkMap::list(it.first.load(Acquire)) });
        maps.any(|map| file_name(path_of(map)) == b"libc.so.6")
    };
    (newborn::are_watched() && !has_second_libc()) || is_alone()
}

/// Runs `rewrite`, if an image is to change, and then `write` with each thread's thread pointer.
///
/// # Safety
/// The caller holds the load lock. `write` may be called for threads that are not running.
pub(super) unsafe fn update(
    rewrite: Option<&dyn Fn() -> Result<(), Error>>,
    write: &dyn Fn(*mut u8),
) -> Result<(), Error> {
    if __libc_single_threaded.load(Relaxed) != 0 {
        return rewrite.map_or(Ok(()), |rewrite| rewrite()).map(|()| write(thread_pointer()));
    }
    let reachable = layout().filter(|_| rewrite.is_none() || can_reach_all());
    let Some(&Layout { lists: Some(lists), descriptor, .. }) = reachable else {
        return Err(Error::threads_out_of_reach(
            "open the library, or have Underpin loaded (by linking with it, or LD_PRELOAD), before \
             a second thread starts; or build the library with -ftls-model=global-dynamic",
        ));
    };
    let at = |pointer: usize| ptr::with_exposed_provenance_mut(pointer);
    // SAFETY: the lists are this process's. A thread leaves both kinds of list before it is freed.
    unsafe {
        lists.locked(|threads| {
            let newborn = Newborn::lock();
            rewrite.map_or(Ok(()), |rewrite| newborn.rewrite_image(rewrite))?;
            for thread in
                threads.descriptors(&[Used, User]).map(|it| it.wrapping_sub_signed(descriptor))
            {
                newborn.remove(thread);
                write(at(thread));
            }
            newborn.threads().for_each(|thread| write(at(thread)));
            Ok(())
        })
    }
}
