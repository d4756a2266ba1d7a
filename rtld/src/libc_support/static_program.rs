//! A program that has no interpreter sets up its own thread-local storage and runs its own
//! constructors. None of the loader is linked in.
//!
//! The program must be linked at a fixed address, since nothing relocates it, and so cannot have
//! indirect functions either. It finds itself through symbols that every linker defines.

use core::ffi::{c_char, c_int, c_void};
use core::ptr::{self, NonNull};
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use underpin_elf::{Elf, SegmentKind};
use underpin_tls::{Destructor, Error, Module, Runtime, StaticArea};

use super::__private::CLocation;
use super::threads::{kept, with_own_part};
use super::{PROCESS, Process, process};
use crate::dl::PhdrInfo;
use crate::platform::Platform;
use crate::start::{Heap, Stack, ThreadPlan, set_provisional_thread_pointer};
use crate::support::Once;

type Initialiser = unsafe extern "C" fn(c_int, *const *const c_char, *const *const c_char);
type Finaliser = unsafe extern "C" fn();

unsafe extern "C" {
    static __ehdr_start: u8;
    #[link_name = crate::__indirect_relocations!("start")]
    static __rela_iplt_start: [u8; 0];
    #[link_name = crate::__indirect_relocations!("end")]
    static __rela_iplt_end: [u8; 0];
    static __preinit_array_start: [Initialiser; 0];
    static __preinit_array_end: [Initialiser; 0];
    static __init_array_start: [Initialiser; 0];
    static __init_array_end: [Initialiser; 0];
    static __fini_array_start: [Finaliser; 0];
    static __fini_array_end: [Finaliser; 0];
}

/// The program's variables, if it has any.
static MODULE: Once<Module> = Once::new();

/// The entries of one of the linker's arrays.
fn entries<T>(
    start: *const [T; 0],
    end: *const [T; 0],
) -> impl DoubleEndedIterator<Item = *const T> {
    (start.expose_provenance()..end.addr())
        .step_by(size_of::<T>())
        .map(ptr::with_exposed_provenance)
}

/// The binary that this is linked into. It links only if the binary's headers are mapped, as they
/// are unless a linker script says otherwise.
///
/// # Safety
///
/// The result can also read the binary's variables. Nothing may write a byte while the result is
/// reading it, or while a slice or string that it returned covers it.
pub unsafe fn image() -> Elf<'static> {
    // SAFETY: a linker defines the symbol only if the headers are mapped, and this is that image. The
    // caller vouches for the rest.
    unsafe { Elf::from_mapped_header(&raw const __ehdr_start) }
        .expect("the program's own headers are sound")
}

/// Gives the calling thread its thread-local storage, with `thread_block` bytes for the C library.
/// `tls` is a runtime that has not been used, and [`before_fork`](super::before_fork) will hold
/// `heaps` still. A failure goes to [`Platform::abort`].
///
/// # Safety
///
/// This is the only thread of a static program, and it has no thread pointer yet. Every later thread
/// gets its own from [`create_thread`](super::create_thread).
pub unsafe fn set_up(
    platform: &'static dyn Platform,
    tls: &'static Runtime,
    heaps: &'static [&'static Heap],
    thread_block: usize,
) {
    if entries(&raw const __rela_iplt_start, &raw const __rela_iplt_end).next().is_some() {
        platform.abort(format_args!("a static program cannot have indirect functions (IFUNC)"))
    }
    let mut plan = ThreadPlan::new();
    (plan.block.size, plan.surplus) = (thread_block, 0);
    // SAFETY: the contract is the same.
    let (threads, own_part_at) = unsafe { start_threads(platform, tls, Some(image()), plan) }
        .unwrap_or_else(|error| platform.abort(format_args!("cannot start the program: {error}")));
    PROCESS.set(Process { platform, loader: None, tls, heaps, threads, own_part_at, finalise });
}

/// Lays out static TLS, with the variables of `image` first, and moves this thread into it. Returns
/// the layout, and where our part of a thread block is.
///
/// # Safety
///
/// As for [`set_up`], and `image` is the running program.
pub(super) unsafe fn start_threads(
    platform: &'static dyn Platform,
    tls: &'static Runtime,
    image: Option<Elf<'static>>,
    plan: ThreadPlan,
) -> Result<(StaticArea, usize), Error> {
    let (block, own_part_at) = with_own_part(plan.block);
    let variables = image.and_then(|image| {
        let template = image.tls_template().expect("the program's own headers are sound")?;
        Some((template, image.bias().unwrap_or(0)))
    });
    // SAFETY: no other thread exists, the image is there for good and needs no relocating, and the
    // main thread's storage is never freed.
    unsafe {
        set_provisional_thread_pointer(platform);
        let module = variables.map(|(template, bias)| tls.register(template, bias));
        let module = module.transpose()?.map(|module| MODULE.set(module));
        let threads = tls.own_threads(block, plan.surplus)?;
        module.map_or(Ok(()), Module::publish)?;
        platform.set_thread_pointer(threads.create_thread()?.as_ptr());
        Ok((threads, own_part_at))
    }
}

/// Runs `.preinit_array` and `.init_array`.
///
/// # Safety
///
/// It is called once, after [`set_up`], and the program's constructors are sound.
pub unsafe fn run_constructors(stack: &Stack) {
    let arguments = stack.main_arguments();
    let early = entries(&raw const __preinit_array_start, &raw const __preinit_array_end);
    for entry in early.chain(entries(&raw const __init_array_start, &raw const __init_array_end)) {
        // SAFETY: the linker filled the arrays with constructors, for which the caller vouches.
        unsafe { entry.read()(arguments.count, arguments.values, arguments.environment) };
    }
}

/// # Safety
///
/// The process is about to end.
unsafe extern "C" fn finalise() {
    // A finaliser may itself call `exit`.
    static BEGUN: AtomicBool = AtomicBool::new(false);
    if !BEGUN.swap(true, Relaxed) {
        let finalisers = entries(&raw const __fini_array_start, &raw const __fini_array_end);
        // SAFETY: the linker filled the array with finalisers, and their time has come.
        finalisers.rev().for_each(|entry| unsafe { entry.read()() });
    }
}

/// `__cxa_thread_atexit_impl`: has `destructor(object)` called when the calling thread ends.
///
/// # Errors
///
/// If memory runs out.
///
/// # Safety
///
/// The call must be sound then.
pub unsafe fn at_thread_exit(destructor: Destructor, object: *mut c_void) -> Result<(), Error> {
    // SAFETY: the contract is the same, and a program is never unloaded.
    unsafe { process().tls.at_thread_exit(destructor, object, ()) }
}

/// What `dl_iterate_phdr` says about the program, which is the only object.
pub fn describe() -> PhdrInfo {
    // SAFETY: only the headers are read.
    let (image, module) = (unsafe { image() }, MODULE.get());
    PhdrInfo {
        bias: image.bias().unwrap_or(0),
        path: c"".as_ptr(),
        headers: image.segments().as_bytes().as_ptr(),
        header_count: image.segments().len() as u16,
        added: 1,
        removed: 0,
        tls_module: module.map_or(0, |module| module.id().get()),
        tls_block: module
            .and_then(|module| module.address(0).ok())
            .map_or(ptr::null_mut(), NonNull::as_ptr),
    }
}

/// `underpin_locate`.
#[doc(hidden)]
pub fn locate(address: usize) -> Option<CLocation> {
    // SAFETY: only the headers are read.
    let (segments, bias) = unsafe { (image().segments(), image().bias()?) };
    let extent = segments.extent()?;
    let (start, end) = (extent.start.in_memory(bias), extent.end.in_memory(bias));
    let index = segments.find(SegmentKind::EH_FRAME_HDR).filter(|index| index.mem_size != 0);
    let eh_frame_hdr = index.map_or(0, |index| index.vaddr.in_memory(bias));
    (start..end).contains(&address).then_some(CLocation { start, end, eh_frame_hdr, serial: 0 })
}

/// Fails a `dl` function.
#[doc(hidden)]
pub fn refuse<T>(failure: T) -> T {
    kept().inspect(|kept| kept.was_refused.set(true));
    failure
}

/// `dlerror`.
#[doc(hidden)]
pub fn refusal() -> *const c_char {
    let message = c"the program is statically linked, so it has no loader";
    if kept().is_some_and(|kept| kept.was_refused.take()) { message.as_ptr() } else { ptr::null() }
}
