//! Thread-local storage inside a glibc process, where glibc owns the thread pointer.
//!
//! The runtime needs some static TLS, which is at one offset from the thread pointer in every
//! thread: three words for each thread's vector, and a reserve for initial-exec libraries. Both are
//! ordinary thread-local data of the module that this code is linked into. When glibc's `dlopen`
//! loaded that module, its data is not static, and [`carrier`] borrows from glibc's own surplus.

mod arch;
mod carrier;
mod creators;
pub(super) mod glibc;
mod host;
mod host_object;
mod reserve;
pub(super) mod tasks;

use super::LOADER;
use core::ffi::{c_int, c_void};
use core::mem::offset_of;
use host::GlibcHost;
use host_object::HostObject;
use underpin_tls::{Destructor, Dtv, Error, Linux, Module, Runtime};

static SYSTEM: Linux = Linux::new();
static RUNTIME: Runtime = Runtime::new(&SYSTEM);
static HOST: spin::Once<GlibcHost> = spin::Once::new();

/// Our own thread-local data. glibc takes static TLS out of each thread's stack, so this must leave
/// a thread with the minimum stack, 16 KiB, room to run.
#[repr(C, align(64))]
struct OwnData {
    reserve: [u8; 4096],
    /// For libraries that use descriptors, which are faster here. glibc gives them as much.
    optional: [u8; 512],
    dtv: Dtv,
}

static READY: spin::Once = spin::Once::new();

/// The process's TLS runtime, set up on first use.
pub(crate) fn runtime() -> &'static Runtime {
    if !READY.is_completed() {
        set_up(false);
    }
    &RUNTIME
}

/// If glibc's `dlopen` is loading us, setting up needs its lock. This thread has that now; later it
/// would be waiting for it under the loader's own.
#[used]
#[unsafe(link_section = ".init_array.00100")]
static SET_UP_IF_OPENED: extern "C" fn() = {
    extern "C" fn set_up_if_opened() {
        // A thread is born with the blocks of the modules that the program started with.
        if !READY.is_completed() && own_object().is_some_and(|object| object.tls_block == 0) {
            set_up(true);
        }
    }
    set_up_if_opened
};

/// The program or library that this code is part of.
fn own_object() -> Option<HostObject> {
    // SAFETY: it is loaded for as long as this code can run.
    unsafe { HostObject::holding((&raw const RUNTIME).addr()) }
}

#[cold]
fn set_up(opened_late: bool) {
    // glibc may find room in static TLS even for a module that it opens late.
    let own_data = glibc::static_offset(arch::own_data().cast());
    let opened_late = opened_late || own_data.is_none();
    if opened_late {
        carrier::stay_loaded();
        // SAFETY: our own module is loaded. Asking has glibc note the block, for `Block::find`.
        own_object().map(|object| unsafe { glibc::block(object.tls_id) });
    }
    let dtv_offset = match own_data {
        Some(offset) => Some(offset + offset_of!(OwnData, dtv) as isize),
        None => carrier::load(size_of::<Dtv>(), align_of::<Dtv>()).map(|block| block.offset),
    };
    // Under the lock, so that `fork` never finds this half done. What came before may need the lock
    // of glibc's loader, so cannot be; two threads that both do it waste a few bytes.
    let _tables = LOADER.tables();
    READY.call_once(|| {
        let host = HOST.call_once(|| GlibcHost::new(opened_late));
        // SAFETY: the vector is zero in each new thread, and nothing else knows of it. If the
        // program has set up another runtime, this fails, and so does each later request.
        unsafe {
            let _ = RUNTIME.borrow_threads(host, dtv_offset);
            RUNTIME.forward_destructors(at_thread_exit);
        }
        add_own_reserve();
    });
}

/// Lends the runtime our own data, if that is static and there is memory to note it.
fn add_own_reserve() -> Option<()> {
    // SAFETY: our module stays loaded. Both parts are in its data, and used for nothing else.
    unsafe {
        let block = reserve::Block::find(arch::own_data().cast(), offset_of!(OwnData, dtv))?;
        let (reserve, optional) = block.split_at(offset_of!(OwnData, optional));
        RUNTIME.add_reserve(reserve.adopt()?).ok()?;
        RUNTIME.add_reserve(optional.adopt()?.optional()).ok()
    }
}

/// Puts a destructor on glibc's own list, so that the host's and ours run in one order, before the
/// destructors of pthread keys, and for the main thread in `exit`.
unsafe fn at_thread_exit(destructor: Destructor, object: *mut c_void) -> bool {
    unsafe extern "C" {
        fn __cxa_thread_atexit_impl(f: Destructor, object: *mut c_void, dso: *const u8) -> c_int;
    }
    // SAFETY: the last argument is any address in the module that holds `destructor`: this one.
    unsafe { __cxa_thread_atexit_impl(destructor, object, (&raw const RUNTIME).cast()) == 0 }
}

/// The TLS of a library that glibc loaded, by its `dlpi_tls_modid`.
///
/// # Safety
/// That library stays loaded until the result is dropped.
pub(crate) unsafe fn host_module(id: usize) -> Result<Module, Error> {
    // SAFETY: glibc knows the id, and a block that is static in one thread is static in all.
    unsafe { runtime().register_host_module(id, glibc::static_offset(glibc::block(id))) }
}

/// Keeps other threads from changing modules until one of the two functions below is called.
///
/// # Safety
/// The caller is about to fork, and calls them afterwards.
pub(crate) unsafe fn before_fork() {
    // SAFETY: by the contract.
    unsafe { RUNTIME.before_fork() };
}

/// # Safety
/// This thread called [`before_fork`].
pub(crate) unsafe fn after_fork_in_parent() {
    // SAFETY: by the contract.
    unsafe { RUNTIME.after_fork() };
}

/// The blocks of the threads that did not come along stay until their libraries go, since a
/// library's own fork handler may still walk a list that runs through them.
///
/// # Safety
/// This is the copy of a thread that called [`before_fork`].
pub(crate) unsafe fn after_fork_in_child() {
    // SAFETY: by the contract.
    unsafe { RUNTIME.after_fork() };
    host::forget_process();
    RUNTIME.rename_current_thread();
}

/// Adds to the reserve for initial-exec TLS, and says whether it could. It is for
/// [`tls_reserve!`] and `libunderpin.so`, and is no part of the API.
///
/// # Safety
/// `start` is the calling thread's address of `size` thread-local bytes that nothing else uses, in
/// a module that is never unloaded. They count only if they are initialised data in static TLS.
///
/// [`tls_reserve!`]: crate::tls_reserve
#[doc(hidden)]
pub unsafe fn add_tls_reserve(start: *mut u8, size: usize) -> bool {
    let runtime = runtime();
    // SAFETY: `find` checks where the bytes are, and the caller gives them up for good.
    unsafe {
        let region = reserve::Block::find(start, size).and_then(reserve::Block::adopt);
        region.is_some_and(|region| runtime.add_reserve(region).is_ok())
    }
}

/// Adds to the 4 KiB reserve for libraries that use initial-exec TLS. Use it in the program itself,
/// outside any function.
///
/// The arguments are a size in bytes and, for libraries that need more than 64, an alignment. Every
/// thread pays for the size out of its stack.
///
/// ```
/// underpin_rtld::tls_reserve!(64 * 1024);
/// ```
#[macro_export]
macro_rules! tls_reserve {
    ($size:expr $(,)?) => {
        $crate::tls_reserve!($size, 64);
    };
    ($size:expr, $align:literal $(,)?) => {
        const _: () = {
            #[repr(C, align($align))]
            struct UnderpinReserve(::core::cell::UnsafeCell<[u8; $size]>);

            ::std::thread_local! {
                // Not zero, so that it is initialised data, whose image can be rewritten.
                static UNDERPIN_RESERVE: UnderpinReserve =
                    const { UnderpinReserve(::core::cell::UnsafeCell::new([1; $size])) };
            }

            extern "C" fn add_underpin_reserve() {
                const UNDERPIN_SIZE: usize = $size;
                // SAFETY: nothing else can name the bytes.
                UNDERPIN_RESERVE
                    .with(|r| unsafe { $crate::add_tls_reserve(r.0.get().cast(), UNDERPIN_SIZE) });
            }

            #[used]
            #[unsafe(link_section = ".init_array.00101")]
            static ADD_UNDERPIN_RESERVE: extern "C" fn() = add_underpin_reserve;
        };
    };
}
