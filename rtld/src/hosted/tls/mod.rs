//! Thread-local storage inside a glibc process, where glibc owns the thread pointer.
//!
//! The runtime needs some static TLS, which is at one offset from the thread pointer in every
//! thread: a few words for each thread, and a reserve for initial-exec libraries. Both are
//! ordinary thread-local data of the module that this code is linked into. When that reserve is
//! full, or is not static because glibc's `dlopen` loaded the module, glibc's surplus is used.

pub(super) mod arch;
mod exit_list;
mod host;
mod newborn;
mod reserve;
mod threads;

use core::mem::offset_of;
use core::ops::ControlFlow::{Break, Continue};

use underpin_tls::{
    Dtv, Error, Linux, Module, Region, Runtime, Sanitiser, TlsIndex, thread_pointer,
};

use self::host::GlibcHost;
use self::reserve::Block;
use super::{LOADER, system_loader};
use crate::state::{Object, ThreadRecord};
use crate::support::{Once, Shared};

static SYSTEM: Linux = Linux::new();
pub(super) static RUNTIME: Runtime = Runtime::new(&SYSTEM);
static HOST: Once<GlibcHost> = Once::new();

/// Our own thread-local data. glibc takes static TLS out of each thread's stack, and a thread with the
/// minimum of 16 KiB has little to spare. So this is small, and glibc's surplus serves what does not fit.
#[repr(C, align(64))]
struct OwnData {
    reserve: [u8; 512],
    /// The rest of the reserve, also open to libraries that use descriptors, which are faster here.
    /// glibc gives them as much.
    optional: [u8; 512],
    fixed: Fixed,
}

/// The part that must be at one offset from every thread pointer, if it can be anywhere.
#[repr(C)]
pub(super) struct Fixed {
    dtv: Dtv,
    link: newborn::Link,
    pub record: ThreadRecord,
}

static READY: Once<()> = Once::new();

/// The process's TLS runtime, set up on first use. A step that lacks memory is tried again later.
pub(crate) fn runtime() -> &'static Runtime {
    if READY.get().is_none() {
        set_up(false);
    }
    &RUNTIME
}

/// This is our best chance to find the process with one thread. It is also the last to see that
/// glibc's `dlopen` is loading us: the other modules' blocks were made with the thread.
#[used]
#[unsafe(link_section = ".init_array.00100")]
static AT_START: extern "C" fn() = {
    extern "C" fn at_start() {
        super::watch_forks();
        if threads::layout().is_some() && own_module().is_some_and(|(_, has_block)| !has_block) {
            set_up(true);
        }
        if let Some(offset) = fixed_offset().filter(|_| threads::is_alone()) {
            // SAFETY: we are alone, the part is zero in each thread, and we stay loaded.
            unsafe { newborn::watch(offset + offset_of!(Fixed, link) as isize) };
        }
    }
    at_start
};

/// glibc's id for the module that this code is part of, and whether it has noted this thread's block.
fn own_module() -> Option<(usize, bool)> {
    system_loader::walk(0, |_, object| match object.holds((&raw const RUNTIME).addr()) {
        true => Break((object.0.tls_module, !object.0.tls_block.is_null())),
        false => Continue(()),
    })
}

/// Where [`Fixed`] is from every thread pointer, if static TLS could be had for it.
fn fixed_offset() -> Option<isize> {
    static OFFSET: Once<Option<isize>> = Once::new();
    let find = || match threads::static_offset(arch::own_data().cast()) {
        Some(offset) => Some(offset + offset_of!(OwnData, fixed) as isize),
        None => {
            Block::from_surplus(size_of::<Fixed>(), align_of::<Fixed>()).map(|block| block.offset)
        }
    };
    *LOADER.once(&OFFSET, || Ok::<_, ()>(find())).ok()?
}

/// The calling thread's [`Fixed`].
#[inline]
pub(super) fn own_fixed() -> *mut Fixed {
    match fixed_offset() {
        Some(offset) => thread_pointer().wrapping_offset(offset).cast(),
        None => arch::own_data().wrapping_byte_add(offset_of!(OwnData, fixed)).cast(),
    }
}

#[cold]
fn set_up(opened_late: bool) {
    // glibc may find room in static TLS even for a module that it opens late.
    let opened_late = opened_late || threads::static_offset(arch::own_data().cast()).is_none();
    if opened_late {
        system_loader::stay_loaded();
        // SAFETY: our own module is loaded. Asking has glibc note the block, for `Block::find`.
        own_module().map(|(id, _)| unsafe { glibcs_block(id) });
    }
    let (dtv_offset, own) =
        (fixed_offset(), Block::find(arch::own_data().cast(), offset_of!(OwnData, fixed)));
    // The rest runs no foreign code, and must be done once and not be cut short by a `fork`.
    let _tables = LOADER.tables();
    if HOST.get().is_none() {
        // SAFETY: the vector is zero in each new thread, and nothing else knows of it. If the
        // program has set up another runtime, this fails, and so does each later request.
        unsafe {
            let _ = RUNTIME.borrow_threads(HOST.set(GlibcHost::new(opened_late)), dtv_offset);
            RUNTIME.forward_runs(exit_list::add, exit_list::is_newest);
        }
    }
    if READY.get().is_none() && own.is_none_or(|own| add_own_reserve(own).is_some()) {
        READY.set(());
    }
}

/// Lends the runtime our own data, if there is memory to note it.
fn add_own_reserve(own: Block) -> Option<()> {
    let skipped = offset_of!(OwnData, optional);
    let (start, size) = (own.offset + skipped as isize, own.size - skipped);
    let optional = Region::new(start, size, threads::layout()?.align).optional();
    // SAFETY: our module stays loaded. The block is in its data, and used for nothing else.
    unsafe {
        RUNTIME.add_reserve(own.adopt()?).ok()?;
        // Libraries that would have used this part work without it.
        let _ = RUNTIME.add_reserve(optional);
    }
    Some(())
}

/// The calling thread's block of glibc's module `id`.
///
/// # Safety
/// That module is loaded.
unsafe fn glibcs_block(id: usize) -> *mut u8 {
    unsafe extern "C" {
        fn __tls_get_addr(index: &TlsIndex) -> *mut u8;
    }
    // SAFETY: by the contract.
    unsafe { __tls_get_addr(&TlsIndex { module: id, offset: 0 }) }
}

/// The TLS of a library that glibc loaded, by its `dlpi_tls_modid`.
///
/// # Safety
/// That library stays loaded until the result is dropped.
pub(crate) unsafe fn host_module(id: usize) -> Result<Module, Error> {
    // SAFETY: glibc knows the id, and a block that is static in one thread is static in all.
    unsafe { runtime().register_host_module(id, threads::static_offset(glibcs_block(id))) }
}

/// Tells the program's sanitiser, if it has one, of our blocks.
pub(super) fn find_sanitiser(startup: &[Shared<Object>]) {
    // SAFETY: start-up objects stay, and a sanitiser starts no later than the first `malloc`.
    unsafe {
        let found = Sanitiser::find(|name| startup.iter().find_map(|it| it.definition(name)));
        found.inspect(|&checker| SYSTEM.show_to(checker, &RUNTIME));
    }
}

/// The blocks of the threads that did not come along stay until their libraries go, since a
/// library's own fork handler may still walk a list that runs through them.
pub(super) fn after_fork_in_child() {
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
        let region = Block::find(start, size).and_then(|block| block.adopt());
        region.is_some_and(|region| runtime.add_reserve(region).is_ok())
    }
}

/// Adds to the 1 KiB reserve for libraries that use initial-exec TLS. Use it in the program itself,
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
