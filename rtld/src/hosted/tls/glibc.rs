//! Everything that the hosted loader knows of glibc's insides, for glibc 2.34 and later.
//!
//! Offsets come from the `_thread_db_*` symbols that glibc exports for debuggers. The one that is
//! not exported is cross-checked. What cannot be confirmed is reported as missing, never guessed.

use super::host_object::{Exports, HostObject};
use crate::hosted::LOADER;
use core::ops::Range;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicI32, AtomicU8, AtomicU32};
use core::{iter, ptr};
use libc::pid_t;
use underpin_tls::{System, TlsIndex, thread_pointer};

unsafe extern "C" {
    fn __tls_get_addr(index: &TlsIndex) -> *mut u8;
    safe static __libc_single_threaded: AtomicU8;
}

/// The calling thread's block of glibc's module `id`.
///
/// # Safety
/// That module is loaded.
pub(super) unsafe fn block(id: usize) -> *mut u8 {
    // SAFETY: by the contract.
    unsafe { __tls_get_addr(&TlsIndex { module: id, offset: 0 }) }
}

/// True only if the process has no other thread.
pub(super) fn is_single_threaded() -> bool {
    __libc_single_threaded.load(Relaxed) != 0
}

/// The values of the first keys are in the thread's descriptor. Setting any other may allocate.
pub(super) fn key_needs_no_malloc(key: libc::pthread_key_t) -> bool {
    key < 32
}

/// The extent of static TLS, which is the same in every thread.
#[derive(Clone, Copy)]
pub(super) struct StaticTls {
    /// Its lowest offset from the thread pointer.
    start: isize,
    pub size: usize,
    /// The alignment of every thread pointer.
    pub align: usize,
}

struct Glibc {
    static_tls: StaticTls,
    /// Where `_rtld_global` is.
    loader_state: Range<usize>,
    lists: Option<Lists>,
}

fn glibc() -> Option<&'static Glibc> {
    static GLIBC: spin::Once<Option<Glibc>> = spin::Once::new();
    // Under the lock, so that `fork` never finds this half done.
    GLIBC.get().unwrap_or_else(|| (LOADER.tables(), GLIBC.call_once(Glibc::find)).1).as_ref()
}

impl Glibc {
    fn find() -> Option<Self> {
        type Info = unsafe extern "C" fn(size: &mut usize, align: &mut usize);
        let (mut size, mut align) = (0, 0);
        // SAFETY: neither libc nor its loader is ever unloaded, and these variables are integers
        // that never change after start-up. The function has had this signature since glibc 2.27;
        // the sanitisers rely on it.
        let (libc, loader, descriptor) = unsafe {
            let libc = HostObject::holding(libc::gnu_get_libc_version().addr())?.exports()?;
            let loader = HostObject::holding(libc.constant("__nptl_rtld_global")?)?.exports()?;
            let (info, _) = loader.symbol("_dl_get_tls_static_info")?;
            core::mem::transmute::<usize, Info>(info)(&mut size, &mut align);
            let descriptor = libc.constant::<u32>("_thread_db_sizeof_pthread")? as usize;
            (libc, loader, descriptor)
        };
        let static_tls = if descriptor_offset() == 0 {
            // Variant II. The size includes the descriptor, which is above the thread pointer.
            let size = size.checked_sub(descriptor)?;
            StaticTls { start: -(size as isize), size, align }
        } else {
            StaticTls { start: 0, size, align }
        };
        let (state, size) = loader.symbol("_rtld_global")?;
        let loader_state = state..state + size;
        Some(Self { static_tls, lists: Lists::find(&libc, &loader_state), loader_state })
    }
}

/// Where a thread's descriptor is from its thread pointer.
fn descriptor_offset() -> isize {
    // SAFETY: this has no precondition. A `pthread_t` is the descriptor's address.
    (unsafe { libc::pthread_self() } as usize).wrapping_sub(thread_pointer().addr()) as isize
}

pub(super) fn static_tls() -> Option<StaticTls> {
    glibc().map(|glibc| glibc.static_tls)
}

/// The offset from the thread pointer of one of the calling thread's variables, if it is static.
pub(super) fn static_offset(variable: *mut u8) -> Option<isize> {
    let StaticTls { start, size, .. } = static_tls()?;
    let offset = variable.addr().wrapping_sub(thread_pointer().addr()) as isize;
    (start..start + size as isize).contains(&offset).then_some(offset)
}

/// A link of one of glibc's circular lists.
#[repr(C)]
struct Link {
    next: *const Link,
    previous: *const Link,
}

/// The last fields of `_rtld_global`.
#[repr(C)]
struct Stacks {
    /// Threads on stacks that glibc made.
    used: Link,
    /// The main thread, and threads on stacks that the program supplied.
    user: Link,
    _cache: Link,
    _cache_size: usize,
    _in_flight: usize,
    /// A futex: 0 is free, 1 is held, and the third value is [`CONTENDED`].
    lock: AtomicU32,
}

/// Where the lists of threads are, and what they link.
#[derive(Clone, Copy)]
struct Lists {
    /// The address of the [`Stacks`].
    stacks: usize,
    /// Where a thread's link and its id are from its thread pointer.
    link: isize,
    id: isize,
}

impl Lists {
    fn find(libc: &Exports, loader_state: &Range<usize>) -> Option<Self> {
        // SAFETY: a debugger's description of a field is three constants: bits, count and offset.
        let field = |name| unsafe { libc.constant::<[u32; 3]>(name) }.map(|[.., at]| at as usize);
        let used = field("_thread_db_rtld_global__dl_stack_used")?;
        let as_expected = field("_thread_db_rtld_global__dl_stack_user")?
            == used + size_of::<Link>()
            && loader_state.len() == used + size_of::<Stacks>()
            && field("_thread_db_list_t_next")? == 0;
        as_expected.then_some(Self {
            stacks: loader_state.start + used,
            link: descriptor_offset() + field("_thread_db_pthread_list")? as isize,
            id: descriptor_offset() + field("_thread_db_pthread_tid")? as isize,
        })
    }

    fn stacks(self) -> *const Stacks {
        ptr::with_exposed_provenance(self.stacks)
    }

    fn lock_word(self) -> &'static AtomicU32 {
        // SAFETY: `find` confirmed the structure, which lives as long as the process.
        unsafe { &(*self.stacks()).lock }
    }
}

/// glibc's lists of live threads, with their lock held. No thread's memory is freed meanwhile.
pub(in crate::hosted) struct Threads(Lists);

impl Threads {
    /// Takes the lock, unless this glibc is not laid out as we know it.
    pub fn lock() -> Option<Self> {
        let lists = glibc()?.lists?;
        let word = lists.lock_word();
        if word.compare_exchange(0, 1, Acquire, Relaxed).is_err() {
            while word.swap(CONTENDED, Acquire) != 0 {
                super::SYSTEM.wait(word, CONTENDED);
            }
        }
        Some(Self(lists))
    }

    /// Whether this glibc is laid out as we know it.
    pub fn can_be_reached() -> bool {
        glibc().is_some_and(|glibc| glibc.lists.is_some())
    }

    /// Waits until the lock is free, so that they may well get it, and wakes every thread that
    /// sleeps on it.
    pub fn wake_waiters() {
        if let Some(lists) = Self::lock().map(|threads| threads.0) {
            wake_all(lists.lock_word());
        }
    }

    /// Each thread's thread pointer.
    pub fn pointers(&self) -> impl Iterator<Item = *mut u8> {
        let stacks = self.0.stacks();
        // SAFETY: we hold the lock, so both lists are whole and every thread in them is mapped.
        let (heads, next) = unsafe {
            ([&raw const (*stacks).used, &raw const (*stacks).user], |link: &*const Link| {
                Some((**link).next)
            })
        };
        let links =
            move |head| iter::successors(next(&head), next).take_while(move |&link| link != head);
        let thread_pointer = |link: *const Link| link.cast::<u8>().wrapping_offset(-self.0.link);
        heads.into_iter().flat_map(links).map(move |link| thread_pointer(link).cast_mut())
    }

    /// The kernel's ids of the threads that have started and not ended, except the caller.
    pub fn others(&self) -> impl Iterator<Item = pid_t> {
        let caller = thread_pointer();
        self.ids().filter(move |&(pointer, _)| pointer != caller).map(|(_, id)| id)
    }

    /// The kernel's id of the live thread that has this thread pointer.
    pub fn id_at(&self, thread_pointer: usize) -> Option<pid_t> {
        self.ids().find(|(pointer, _)| pointer.addr() == thread_pointer).map(|(_, id)| id)
    }

    fn ids(&self) -> impl Iterator<Item = (*mut u8, pid_t)> {
        // SAFETY: a listed thread's descriptor is mapped. The kernel sets and clears the field.
        let id =
            |pointer: *mut u8| unsafe { AtomicI32::from_ptr(pointer.offset(self.0.id).cast()) };
        self.pointers().map(move |pointer| (pointer, id(pointer).load(Relaxed))).filter(|t| t.1 > 0)
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        let word = self.0.lock_word();
        if word.swap(0, Release) == CONTENDED {
            super::SYSTEM.wake(word);
        }
    }
}

/// The value of a glibc lock that is held, and on which threads may be asleep.
const CONTENDED: u32 = 2;

/// Makes the threads that sleep on a lock try it again, and says whether there were any.
fn wake_all(word: &AtomicU32) -> bool {
    let wake = libc::FUTEX_WAKE | libc::FUTEX_PRIVATE_FLAG;
    // SAFETY: the kernel only uses the address, and a futex's waiters expect idle wake-ups.
    unsafe { libc::syscall(libc::SYS_futex, word.as_ptr(), wake, i32::MAX) > 0 }
}

/// One of the locks of glibc's loader: the start of `pthread_mutex_t` in `<bits/struct_mutex.h>`.
#[repr(C)]
pub(in crate::hosted) struct LoaderMutex {
    word: AtomicU32,
    depth: AtomicI32,
    owner: AtomicI32,
    _users: AtomicI32,
    kind: AtomicI32,
}

impl LoaderMutex {
    pub fn address(&self) -> usize {
        self.word.as_ptr().addr()
    }

    /// Whether a thread waits for it, or did when its owner took it.
    pub fn is_contended(&self) -> bool {
        self.word.load(Relaxed) == CONTENDED
    }

    pub fn has_sleeper(&self) -> bool {
        wake_all(&self.word)
    }
}

/// The loader's locks that `thread` holds. No interface tells, so this looks through the loader's
/// state for recursive mutexes with that owner. It relies on no offset, and at worst finds nothing.
pub(in crate::hosted) fn loader_mutexes_of(
    thread: pid_t,
) -> impl Iterator<Item = &'static LoaderMutex> + Clone {
    let state = glibc().map_or(0..0, |glibc| glibc.loader_state.clone());
    let places = (state.start..state.end.saturating_sub(size_of::<LoaderMutex>())).step_by(8);
    // SAFETY: each place is aligned and inside a variable that lasts as long as the process.
    let mutexes =
        places.map(|place| unsafe { &*ptr::with_exposed_provenance::<LoaderMutex>(place) });
    mutexes.filter(move |mutex| {
        mutex.owner.load(Relaxed) == thread
            && mutex.kind.load(Relaxed) == libc::PTHREAD_MUTEX_RECURSIVE
            && mutex.depth.load(Relaxed) > 0
    })
}
