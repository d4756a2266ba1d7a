//! A loader that is built into one binary, with no `ld.so`: for a unikernel, or a kernel that loads
//! modules.
//!
//! [`set_up`] gives the calling thread a thread pointer and returns the [`Loader`]. From then on the
//! functions of [`libc_support`](super) and of [`dl`] work too. The binary keeps its own entry point,
//! panic handler and global allocator.

use underpin_elf::Elf;
use underpin_tls::Runtime;

use super::exit::{cxa_atexit, cxa_finalize};
use super::static_program::start_threads;
use super::{PROCESS, Process, process, threads};
use crate::dl::{self, ErrorSlot};
use crate::error::{About, Error};
use crate::platform::Platform;
use crate::search::Settings;
use crate::start::{Heap, ThreadPlan};
use crate::state::{Embedder, Loader, Object, Pin};
use crate::support::Once;

/// What [`set_up`] needs to know about the binary.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Binary {
    /// Its own ELF image, which is needed if it has thread-local variables. Where its headers are
    /// mapped, that is [`static_program::image`](super::static_program::image).
    pub image: Option<Elf<'static>>,
    /// The address of a symbol that it offers to modules. This is asked about what no module defines.
    /// The `dl` functions, and those that compilers call for thread-local variables and for
    /// destructors, are there already.
    pub exports: fn(name: &[u8]) -> Option<usize>,
    /// Where to search for a module whose name has no slash: by default in `/lib` and `/usr/lib`.
    pub search: Settings<'static>,
    /// What each thread has besides its variables.
    pub threads: ThreadPlan,
    /// Its global allocator, if that is a [`Heap`] and the binary forks.
    /// [`before_fork`](super::before_fork) then holds it still.
    pub heap: Option<&'static Heap>,
}

impl Binary {
    /// A binary with the default search and threads.
    pub const fn new(image: Option<Elf<'static>>, exports: fn(&[u8]) -> Option<usize>) -> Self {
        Self { image, exports, search: Settings::new(), threads: ThreadPlan::new(), heap: None }
    }
}

struct Builtin {
    binary: Binary,
    tls: Runtime,
}

static TLS_HEAP: Once<Heap> = Once::new();
static HEAPS: Once<[&Heap; 2]> = Once::new();
static BUILTIN: Once<Builtin> = Once::new();
static LOADER: Once<Loader> = Once::new();

/// Takes over the calling thread's thread pointer, and makes the loader.
///
/// The locks of a [`Heap`] tell threads apart by their thread pointers, unless the platform has a
/// [`thread_id`](Platform::thread_id) of its own. So if one is the global allocator, call this before
/// anything allocates.
///
/// # Errors
///
/// If memory runs out, or the image's thread-local variables are beyond the limits.
///
/// # Safety
///
/// It is called once, on the only thread, before any use of a thread-local variable. `binary` tells
/// the truth, and has an image if there are such variables. Every later thread that uses them, the
/// loader or a module gets its thread pointer from [`create_thread`](super::create_thread).
pub unsafe fn set_up(
    platform: &'static dyn Platform,
    binary: Binary,
) -> Result<&'static Loader, Error> {
    let heap = TLS_HEAP.set(Heap::new(platform));
    let builtin = BUILTIN.set(Builtin { binary, tls: Runtime::new(heap) });
    let tls = &builtin.tls;
    // SAFETY: the contract is the same, and no other loader has loaded anything.
    unsafe {
        let (threads, own_part_at) =
            start_threads(platform, tls, binary.image, binary.threads).about(b"")?;
        let loader = LOADER.set(Loader::new(platform, builtin));
        let heaps =
            &HEAPS.set([binary.heap.unwrap_or(heap), heap])[usize::from(binary.heap.is_none())..];
        dl::install(loader);
        let process =
            Process { platform, loader: Some(loader), tls, heaps, threads, own_part_at, finalise };
        PROCESS.set(process);
        Ok(loader)
    }
}

/// # Safety
///
/// The process is about to end.
unsafe extern "C" fn finalise() {
    // SAFETY: the contract is the same.
    process().loader.inspect(|loader| unsafe { loader.finalise_all() });
}

// SAFETY: the caller of `set_up` vouches for the exports, and the rest are what their names say.
unsafe impl Embedder for Builtin {
    fn tls(&self) -> &'static Runtime {
        process().tls
    }

    fn search_settings(&self) -> Settings<'_> {
        self.binary.search
    }

    fn substitute(&self, _definer: Option<&Object>, name: &[u8]) -> Option<usize> {
        (self.binary.exports)(name).or_else(|| match name {
            b"__cxa_atexit" => Some((cxa_atexit as *const ()).expose_provenance()),
            b"__cxa_finalize" => Some((cxa_finalize as *const ()).expose_provenance()),
            _ => dl::symbol(name),
        })
    }

    fn with_error_slot(&self, action: &mut dyn FnMut(&ErrorSlot)) {
        threads::with_error_slot(action);
    }

    fn thread_destructor_ran(&self, pin: Pin) {
        threads::keep_until_thread_is_gone(pin);
    }
}
