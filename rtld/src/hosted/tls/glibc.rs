//! Everything that hosted TLS knows of glibc's insides, for glibc 2.34 and later.
//!
//! Offsets come from the `_thread_db_*` symbols that glibc exports for debuggers. The one that is
//! not exported is cross-checked. What cannot be confirmed is reported as missing, never guessed.

use super::host_object::HostObject;
use core::ptr;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU8, AtomicU32};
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
    libc: HostObject,
    loader: HostObject,
    static_tls: StaticTls,
}

fn glibc() -> Option<&'static Glibc> {
    static GLIBC: spin::Once<Option<Glibc>> = spin::Once::new();
    GLIBC.call_once(Glibc::find).as_ref()
}

/// The value of a variable that `object` exports, if it has the size of a `T`.
fn variable<T: Copy>(object: &HostObject, name: &str) -> Option<T> {
    let (address, _) = object.symbol(name).filter(|&(_, size)| size == size_of::<T>())?;
    // SAFETY: these are integers that glibc never changes after start-up.
    Some(unsafe { ptr::with_exposed_provenance::<T>(address).read_unaligned() })
}

impl Glibc {
    fn find() -> Option<Self> {
        // SAFETY: this only returns the address of a string inside the C library.
        let libc = HostObject::holding(unsafe { libc::gnu_get_libc_version() }.addr())?;
        let loader = HostObject::holding(variable(&libc, "__nptl_rtld_global")?)?;
        let descriptor = variable::<u32>(&libc, "_thread_db_sizeof_pthread")? as usize;

        type Info = unsafe extern "C" fn(size: &mut usize, align: &mut usize);
        let (info, _) = loader.symbol("_dl_get_tls_static_info")?;
        let (mut size, mut align) = (0, 0);
        // SAFETY: the function has had this signature since glibc 2.27; the sanitizers rely on it.
        unsafe { core::mem::transmute::<usize, Info>(info)(&mut size, &mut align) };

        let static_tls = if descriptor_offset() == 0 {
            // Variant II. The size includes the descriptor, which is above the thread pointer.
            let size = size.checked_sub(descriptor)?;
            StaticTls { start: -(size as isize), size, align }
        } else {
            StaticTls { start: 0, size, align }
        };
        Some(Self { libc, loader, static_tls })
    }

    /// The offset of a field. A debugger's description of one is its bits, its count and that.
    fn field(&self, name: &str) -> Option<usize> {
        variable::<[u32; 3]>(&self.libc, name).map(|[_, _, offset]| offset as usize)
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
    /// A futex: 0 is free, 1 is held, 2 is held and wanted.
    lock: AtomicU32,
}

/// glibc's lists of live threads, with their lock held. No thread's memory is freed meanwhile.
pub(super) struct Threads {
    stacks: *const Stacks,
    word: &'static AtomicU32,
    /// Where a thread's link is in its descriptor.
    link_offset: usize,
}

impl Threads {
    /// Takes the lock, unless this glibc is not laid out as we know it.
    pub fn lock() -> Option<Self> {
        let (stacks, link_offset) = Self::locate()?;
        let word = Self::lock_word()?;
        if word.compare_exchange(0, 1, Acquire, Relaxed).is_err() {
            while word.swap(2, Acquire) != 0 {
                super::SYSTEM.wait(word, 2);
            }
        }
        Some(Self { stacks: ptr::with_exposed_provenance(stacks), word, link_offset })
    }

    /// Whether this glibc is laid out as we know it.
    pub fn can_be_reached() -> bool {
        Self::locate().is_some()
    }

    /// Whether some thread holds the lock just now.
    pub fn is_locked() -> bool {
        Self::lock_word().is_some_and(|word| word.load(Relaxed) != 0)
    }

    /// Wakes every thread that waits for the lock, to try again.
    pub fn wake_waiters() {
        if let Some(word) = Self::lock_word() {
            let wake = libc::FUTEX_WAKE | libc::FUTEX_PRIVATE_FLAG;
            // SAFETY: the kernel only uses the address, and a futex's waiters expect idle wake-ups.
            unsafe { libc::syscall(libc::SYS_futex, word.as_ptr(), wake, i32::MAX) };
        }
    }

    fn lock_word() -> Option<&'static AtomicU32> {
        let stacks = ptr::with_exposed_provenance::<Stacks>(Self::locate()?.0);
        // SAFETY: `locate` found the structure, which lives as long as the process.
        Some(unsafe { &(*stacks).lock })
    }

    fn locate() -> Option<(usize, usize)> {
        static PLACES: spin::Once<Option<(usize, usize)>> = spin::Once::new();
        *PLACES.call_once(|| {
            let glibc = glibc()?;
            let (global, size) = glibc.loader.symbol("_rtld_global")?;
            let used = glibc.field("_thread_db_rtld_global__dl_stack_used")?;
            let user = glibc.field("_thread_db_rtld_global__dl_stack_user")?;
            let as_expected = user == used + size_of::<Link>()
                && size == used + size_of::<Stacks>()
                && glibc.field("_thread_db_list_t_next")? == 0;
            as_expected.then_some((global + used, glibc.field("_thread_db_pthread_list")?))
        })
    }

    /// Calls `visit` with each thread's thread pointer.
    pub fn for_each(&self, mut visit: impl FnMut(*mut u8)) {
        let link_from_pointer = descriptor_offset() + self.link_offset as isize;
        // SAFETY: we hold the lock, so both lists are whole and every thread in them is mapped.
        unsafe {
            for head in [&raw const (*self.stacks).used, &raw const (*self.stacks).user] {
                let mut link = (*head).next;
                while link != head {
                    visit(link.cast::<u8>().cast_mut().offset(-link_from_pointer));
                    link = (*link).next;
                }
            }
        }
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        if self.word.swap(0, Release) > 1 {
            super::SYSTEM.wake(self.word);
        }
    }
}
