//! Calls of glibc's loader.

use core::ffi::{CStr, c_int, c_void};
use core::ops::ControlFlow;
use core::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicUsize};
use core::{mem, ptr};

use underpin_elf::{Dynamic, Elf, SegmentKind, Segments};

use super::process::{Process, process};
use super::{LOADER, exports};
use crate::error::ErrorKind;
use crate::state::{Hold, HostLibrary, LinkMap, PhdrInfo, Tables};
use crate::support::unwinding::may_throw;
use crate::support::{ByteString, LongLock, OutOfMemory};

/// An object in glibc's list. It stays mapped while this is borrowed, but may not be relocated yet.
pub(super) struct Listed<'a>(pub &'a PhdrInfo);

impl Listed<'_> {
    pub fn path(&self) -> &CStr {
        // SAFETY: glibc gives each object a name, if only an empty one.
        unsafe { CStr::from_ptr(self.0.path) }
    }

    pub fn segments(&self) -> Segments<'_> {
        // SAFETY: glibc unmaps nothing while its list is being walked.
        unsafe { self.lasting_segments() }
    }

    /// # Safety
    ///
    /// The result is used only while the object stays loaded.
    unsafe fn lasting_segments(&self) -> Segments<'static> {
        // SAFETY: glibc says that the headers are there, and the caller bounds their use.
        unsafe { Segments::from_raw(self.0.headers, self.0.header_count.into()) }
    }

    pub fn dynamic(&self) -> Option<Dynamic<'_>> {
        // SAFETY: glibc unmaps nothing while its list is being walked.
        unsafe { self.lasting_dynamic() }
    }

    /// # Safety
    ///
    /// The result is used only while the object stays loaded.
    pub unsafe fn lasting_dynamic(&self) -> Option<Dynamic<'static>> {
        // SAFETY: the object is mapped at that bias, and the caller bounds the use.
        unsafe { Elf::from_image(self.0.bias, self.lasting_segments()) }.dynamic_in_use().ok()?
    }

    pub fn dynamic_address(&self) -> Option<usize> {
        Some(self.segments().find(SegmentKind::DYNAMIC)?.vaddr.in_memory(self.0.bias))
    }

    pub fn holds(&self, address: usize) -> bool {
        self.segments()
            .containing(underpin_elf::Vaddr(address.wrapping_sub(self.0.bias) as u64), 1)
            .is_some()
    }

    /// # Safety
    ///
    /// The result is used only while the object stays loaded.
    pub unsafe fn to_library(&self) -> Result<HostLibrary, OutOfMemory> {
        // SAFETY: the contract is the same.
        let segments = unsafe { self.lasting_segments() };
        Ok(HostLibrary {
            path: ByteString::new(self.path().to_bytes())?,
            bias: self.0.bias,
            segments,
            tls_id: self.0.tls_module,
            hold: None,
        })
    }
}

type Forward = unsafe extern "C-unwind" fn(&PhdrInfo, usize, *mut c_void) -> c_int;

/// Where our import of `dl_iterate_phdr` leads just now.
pub(super) fn imported_iterate() -> usize {
    libc::dl_iterate_phdr as *const () as usize
}

/// Where it led at first. [`imports`](super::imports), here or in another copy of this loader, may since
/// have pointed it at a function that lists more than glibc's objects.
static FIRST_ITERATE: AtomicUsize = AtomicUsize::new(0);

pub(super) fn glibcs_iterate() -> usize {
    if FIRST_ITERATE.load(Acquire) == 0 {
        let (imported, libc) = (imported_iterate(), process().ok().and_then(Process::libc));
        let original = libc.and_then(|libc| exports::original(&libc, b"dl_iterate_phdr", imported));
        replace_iterate(0, original.unwrap_or(imported));
    }
    FIRST_ITERATE.load(Acquire)
}

/// Calls `new` from now on, if `old` is what has been called so far.
pub(super) fn replace_iterate(old: usize, new: usize) {
    let _ = FIRST_ITERATE.compare_exchange(old, new, SeqCst, SeqCst);
}

/// Calls a `dl_iterate_phdr`.
///
/// # Safety
///
/// `function` is the address of one.
pub(super) unsafe fn iterate(
    function: usize,
    mut visit: &mut dyn FnMut(&PhdrInfo) -> c_int,
) -> c_int {
    type Iterate = may_throw!(fn(Forward, *mut c_void) -> c_int);
    unsafe extern "C-unwind" fn forward(info: &PhdrInfo, _: usize, visit: *mut c_void) -> c_int {
        // SAFETY: `visit` is what was passed below.
        unsafe { (*visit.cast::<&mut dyn FnMut(&PhdrInfo) -> c_int>())(info) }
    }
    // SAFETY: by the contract, and `forward` is given what it expects.
    unsafe {
        let function = mem::transmute::<*const (), Iterate>(ptr::with_exposed_provenance(function));
        function(forward, (&raw mut visit).cast())
    }
}

/// Visits glibc's objects, with their positions, from the one at `first`. The visitor must not call
/// glibc's loader.
pub(super) fn walk<T>(
    first: usize,
    mut visit: impl FnMut(usize, &Listed<'_>) -> ControlFlow<T>,
) -> Option<T> {
    let (mut position, mut outcome) = (0, None);
    let mut step = |info: &PhdrInfo| {
        if position >= first {
            outcome = visit(position, &Listed(info)).break_value();
        }
        position += 1;
        outcome.is_some().into()
    };
    // SAFETY: it is such a function.
    unsafe { iterate(glibcs_iterate(), &mut step) };
    outcome
}

/// glibc is loading a library for us, and a `fork` would not wait for that.
static IS_LOADING: AtomicBool = AtomicBool::new(false);
/// This process was forked at such a time.
static WAS_INTERRUPTED: AtomicBool = AtomicBool::new(false);

pub(super) fn after_fork_in_child() {
    WAS_INTERRUPTED.fetch_or(IS_LOADING.swap(false, Relaxed), Relaxed);
}

/// Has glibc load, for good, a library that has no code but glibc's own. Returns its handle.
///
/// A `fork` in the middle of that leaves glibc's loader broken in the child. So `fork` is made to
/// wait, unless foreign code could hold the load up: a replacement `malloc` that has been locked
/// for that very `fork`, for one. The child then refuses to use glibc's loader.
pub(super) fn load(path: &CStr) -> Result<*mut c_void, ErrorKind> {
    let (process, _load) = (process()?, LOADER.lock(LongLock::Load));
    let called = [
        libc::dlopen as *const (),
        libc::malloc as _,
        libc::calloc as _,
        libc::realloc as _,
        libc::free as _,
    ];
    let is_glibc_alone =
        process.libc().is_some_and(|it| called.iter().all(|at| it.holds(at.addr())));
    let tables = is_glibc_alone.then(|| take_list_and_tables(process));
    IS_LOADING.store(true, SeqCst);
    let handle = open(path, libc::RTLD_LAZY);
    IS_LOADING.store(false, SeqCst);
    if tables.is_some() {
        // SAFETY: this thread took the mutex with the tables.
        unsafe { libc::pthread_mutex_unlock(process.list_mutex()) };
    }
    drop(tables);
    Some(handle?)
        .filter(|handle| !handle.is_null())
        .ok_or_else(|| take_error().unwrap_or(ErrorKind::NotLoaded))
}

/// Takes glibc's list lock and our tables lock, and never waits for one while it holds the other. A
/// callback may hold the first and want the second, and a signal handler the other way round.
fn take_list_and_tables(process: &Process) -> Tables {
    loop {
        let tables = LOADER.tables();
        // SAFETY: it is a mutex that lasts as long as the process.
        if unsafe { libc::pthread_mutex_trylock(process.list_mutex()) } == 0 {
            return tables;
        }
        drop(tables);
        drop(LOADER.lock(LongLock::List));
    }
}

fn open(path: &CStr, flags: c_int) -> Result<*mut c_void, ErrorKind> {
    if WAS_INTERRUPTED.load(Relaxed) {
        return Err(ErrorKind::Refused(
            "this process was forked while glibc's loader was loading one of its own libraries; \
             link the program with that library, such as -lm, or open it before other threads fork",
        ));
    }
    // SAFETY: no caller loads any code but glibc's own.
    Ok(unsafe { libc::dlopen(path.as_ptr(), flags) })
}

/// The library that glibc knows by `path`, unless the host has unloaded it since it was seen.
pub(super) fn hold(path: &CStr) -> Result<Option<HostLibrary>, ErrorKind> {
    unsafe fn release(handle: usize) {
        // SAFETY: the caller owns an open of this handle.
        unsafe { libc::dlclose(ptr::with_exposed_provenance_mut(handle)) };
    }
    // SAFETY: `errno` is this thread's.
    let swap_errno = |code| unsafe { libc::__errno_location().replace(code) };
    let callers = swap_errno(0);
    let handle = open(path, libc::RTLD_LAZY | libc::RTLD_NOLOAD)?;
    let is_short_of_memory = swap_errno(callers) == libc::ENOMEM;
    if handle.is_null() {
        take_error();
        // Taking a shortage for absence would load a second copy of the library.
        return if is_short_of_memory { Err(ErrorKind::OutOfMemory) } else { Ok(None) };
    }
    // SAFETY: the hold keeps the handle open.
    unsafe { library_of(handle, Some(Hold { handle: handle.expose_provenance(), release })) }
}

/// # Safety
///
/// `handle` is one of glibc's. It stays open while `hold` lives, or without one for good.
pub(super) unsafe fn library_of(
    handle: *mut c_void,
    hold: Option<Hold>,
) -> Result<Option<HostLibrary>, ErrorKind> {
    // SAFETY: a handle is a link map.
    let dynamic = unsafe { (*handle.cast::<LinkMap>()).dynamic };
    let library = walk(0, |_, listed| match listed.dynamic_address() == Some(dynamic) {
        // SAFETY: the hold goes with it.
        true => ControlFlow::Break(unsafe { listed.to_library() }),
        false => ControlFlow::Continue(()),
    });
    Ok(library.transpose()?.map(|library| HostLibrary { hold, ..library }))
}

/// Makes a call that changes nothing, if a tool has replaced `dlopen`. Profilers such as heaptrack read
/// the list of libraries again only after one.
pub(super) fn alert_interposer() {
    let definer = LOADER
        .startup()
        .iter()
        .find(|it| it.range().contains(&(libc::dlopen as *const () as usize)));
    if definer.is_some_and(|it| it.soname() != Some(c"libc.so.6"))
        && let Ok(program) = open(c"", libc::RTLD_LAZY)
        && !program.is_null()
    {
        // SAFETY: the handle has just been opened.
        unsafe { libc::dlclose(program) };
    }
}

/// Keeps glibc from unloading the library that we are part of, since much will point into it.
pub(super) fn stay_loaded() {
    // SAFETY: `info` is written before it is read, and opening a loaded library runs no code.
    unsafe {
        let mut info: libc::Dl_info = mem::zeroed();
        if libc::dladdr(stay_loaded as *const c_void, &mut info) != 0 {
            libc::dlopen(info.dli_fname, libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE);
        }
    }
}

/// glibc's `dlsym` or `dlvsym`.
///
/// # Safety
///
/// `handle` is one of glibc's, or `RTLD_DEFAULT`.
pub(super) unsafe fn symbol(
    handle: *mut c_void,
    name: &CStr,
    version: Option<&CStr>,
) -> Result<usize, ErrorKind> {
    // SAFETY: the caller vouches for the handle, and the names are C strings.
    let address = unsafe {
        match version {
            Some(version) => libc::dlvsym(handle, name.as_ptr(), version.as_ptr()),
            None => libc::dlsym(handle, name.as_ptr()),
        }
    };
    address.is_null().then(take_error).flatten().map_or(Ok(address.expose_provenance()), Err)
}

/// Reads glibc's `dlerror`, so that the host does not find a failure of ours there.
pub(super) fn take_error() -> Option<ErrorKind> {
    // SAFETY: the result is null or a C string that lasts until this thread's next call.
    let message = unsafe { CStr::from_ptr(libc::dlerror().as_ref()?) };
    Some(ErrorKind::Host(ByteString::or_empty(message.to_bytes())))
}

/// The first of glibc's link maps that `is_it` picks, as a handle.
pub(super) fn find_link_map(is_it: impl Fn(&LinkMap) -> bool) -> Option<*mut c_void> {
    let (first, _list) = (process().ok()?.program, LOADER.lock(LongLock::List));
    // SAFETY: the lock keeps the list still.
    let found = unsafe { LinkMap::list(first) }.find(|map| is_it(map))?;
    Some(ptr::from_ref(found).cast_mut().cast())
}
