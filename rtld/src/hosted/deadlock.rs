//! Notices when our operation lock and the lock of glibc's loader are taken in opposite orders.
//!
//! A thread that holds ours may need glibc's, to open libm or in a constructor that calls `iconv`. A
//! constructor that glibc runs holds glibc's, and may call us. No interface says whether a thread
//! holds that lock, so this looks through the loader's state for a recursive mutex that this thread
//! owns. It only reads, relies on no offset, and at worst finds nothing.

use core::ptr;
use core::sync::atomic::AtomicI32;
use core::sync::atomic::Ordering::Relaxed;

use underpin_elf::{Name, Query, Wanted};

use super::LOADER;

/// The start of `pthread_mutex_t`, as `<bits/struct_mutex.h>` has it.
#[repr(C)]
struct Mutex {
    state: AtomicI32,
    depth: AtomicI32,
    owner: AtomicI32,
    _users: AtomicI32,
    kind: AtomicI32,
}

const LOCKED_WITH_WAITERS: i32 = 2;
/// For how many milliseconds somebody must have waited. It might be a third thread, so the holder
/// of our lock gets that long to finish by itself.
const PATIENCE: u32 = 50;

#[cold]
pub(super) fn is_deadlocked(try_again: &mut dyn FnMut() -> bool) -> bool {
    // The search needs glibc's objects, which the holder of our lock may still be adopting.
    while LOADER.foundation().is_empty() {
        super::platform::sleep(1000);
        if try_again() {
            return false;
        }
    }
    let Some(mutex) = held_by_this_thread() else { return false };
    let mut waited = 0;
    while waited < PATIENCE {
        super::platform::sleep(1000);
        if try_again() {
            return false;
        }
        waited += u32::from(mutex.state.load(Relaxed) == LOCKED_WITH_WAITERS);
    }
    true
}

fn held_by_this_thread() -> Option<&'static Mutex> {
    let query = Query::new(Name::new(b"_rtld_global"), Wanted::Default);
    let (start, size) = LOADER.foundation().iter().find_map(|object| {
        let (_, symbol) = object.find(&query)?;
        Some((object.address_of(&symbol), symbol.size() as usize))
    })?;
    // SAFETY: it takes no arguments.
    let me = unsafe { libc::syscall(libc::SYS_gettid) } as i32;
    let places = (start..start + size.checked_sub(size_of::<Mutex>())?).step_by(8);
    // SAFETY: each place is aligned and inside a variable that lasts as long as the process.
    places.map(|place| unsafe { &*ptr::with_exposed_provenance::<Mutex>(place) }).find(|mutex| {
        mutex.owner.load(Relaxed) == me
            && mutex.kind.load(Relaxed) == libc::PTHREAD_MUTEX_RECURSIVE
            && mutex.depth.load(Relaxed) > 0
    })
}
