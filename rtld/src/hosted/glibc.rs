//! The public interface of glibc's loader, wrapped. Nothing here relies on its private layout.

use core::ffi::{CStr, c_char, c_int, c_void};
use core::ops::ControlFlow;
use core::ptr;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use core::sync::atomic::{AtomicPtr, AtomicUsize};

use underpin_elf::{Dynamic, Elf, SegmentKind, Segments};

use super::LOADER;
use crate::dl::PhdrInfo;
use crate::error::ErrorKind;
use crate::state::host::{Hold, HostLibrary};
use crate::state::loader::Tables;
use crate::support::byte_string::ByteString;
use crate::support::fallible::OutOfMemory;

/// The start of glibc's `struct link_map`, which is also what its handles point to.
#[repr(C)]
pub(super) struct HostLinkMap {
    _bias: usize,
    _name: *const c_char,
    pub dynamic: usize,
    pub next: *mut HostLinkMap,
}

/// An object in glibc's list. It stays mapped while this is borrowed, but may not be relocated yet.
pub(super) struct Listed<'a>(pub &'a PhdrInfo);

impl Listed<'_> {
    pub fn path(&self) -> &CStr {
        // SAFETY: glibc gives each object a name, if only an empty one.
        unsafe { CStr::from_ptr(self.0.path) }
    }

    pub fn segments(&self) -> Segments<'_> {
        // SAFETY: glibc says that the headers are there.
        unsafe { Segments::from_raw(self.0.headers, self.0.header_count.into()) }
    }

    pub fn dynamic(&self) -> Option<Dynamic<'_>> {
        // SAFETY: glibc unmaps nothing while its list is being walked.
        unsafe { Elf::from_image(self.0.bias, self.segments()) }.dynamic_in_use().ok()?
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
        // SAFETY: the caller bounds their use.
        let segments = unsafe { Segments::from_raw(self.0.headers, self.0.header_count.into()) };
        Ok(HostLibrary {
            path: ByteString::new(self.path().to_bytes())?,
            bias: self.0.bias,
            segments,
            tls_id: self.0.tls_module,
            hold: None,
        })
    }
}

/// glibc's `dl_iterate_phdr`.
pub(super) fn iterate(mut visit: &mut dyn FnMut(&PhdrInfo) -> c_int) -> c_int {
    unsafe extern "C" fn forward(
        info: *mut libc::dl_phdr_info,
        _size: usize,
        visit: *mut c_void,
    ) -> c_int {
        // SAFETY: the two structures have one layout, and `visit` is what was passed below.
        unsafe { (*visit.cast::<&mut dyn FnMut(&PhdrInfo) -> c_int>())(&*info.cast()) }
    }
    // `fork` waits for our lock, so it never copies glibc's while we hold that.
    let _tables = LOADER.tables();
    // SAFETY: `forward` is given what it expects.
    unsafe { libc::dl_iterate_phdr(Some(forward), (&raw mut visit).cast()) }
}

/// Visits glibc's objects, with their positions, from the one at `first`. The visitor must not call
/// glibc's loader.
pub(super) fn walk<T>(
    first: usize,
    mut visit: impl FnMut(usize, &Listed<'_>) -> ControlFlow<T>,
) -> Option<T> {
    let (mut position, mut outcome) = (0, None);
    iterate(&mut |info| {
        if position >= first {
            outcome = visit(position, &Listed(info)).break_value();
        }
        position += 1;
        outcome.is_some().into()
    });
    outcome
}

/// How many calls of [`changing_list`] are in progress.
static CHANGES: AtomicUsize = AtomicUsize::new(0);

/// Makes a call that may change glibc's list. A `fork` in the middle of that would leave the child's
/// copy locked for ever.
pub(super) fn changing_list<T>(call: impl FnOnce() -> T) -> T {
    // Under the lock, so that none begins while `fork` holds it.
    drop((LOADER.tables(), CHANGES.fetch_add(1, AcqRel)));
    let outcome = call();
    let _ = CHANGES.fetch_update(AcqRel, Acquire, |count| count.checked_sub(1));
    outcome
}

/// Takes the tables lock at a moment when no thread of ours is changing glibc's list. It gives up
/// after a second, because that thread may be waiting for this one, or be this one.
pub(super) fn quiesce() -> Tables {
    for _ in 0..5000 {
        let tables = LOADER.tables();
        if CHANGES.load(Acquire) == 0 {
            return tables;
        }
        drop(tables);
        super::platform::sleep(200);
    }
    LOADER.tables()
}

/// For the child of a `fork`.
pub(super) fn forget_changes() {
    CHANGES.store(0, Relaxed);
}

/// glibc's `dlopen`. `None` if it found nothing to complain of, as with `RTLD_NOLOAD`.
pub(super) fn open(name: &CStr, flags: c_int) -> Result<Option<HostLibrary>, ErrorKind> {
    unsafe fn release(handle: usize) {
        // SAFETY: the caller owns an open of this handle.
        changing_list(|| unsafe { libc::dlclose(ptr::with_exposed_provenance_mut(handle)) });
    }
    // SAFETY: this loads only glibc's own libraries, which are as sound as the one that is running.
    let handle = changing_list(|| unsafe { libc::dlopen(name.as_ptr(), flags) });
    if handle.is_null() {
        return take_error().map_or(Ok(None), Err);
    }
    let hold = Some(Hold { handle: handle.expose_provenance(), release });
    // SAFETY: a handle is a link map.
    let dynamic = unsafe { (*handle.cast::<HostLinkMap>()).dynamic };
    let resident = walk(0, |_, listed| match listed.dynamic_address() == Some(dynamic) {
        // SAFETY: the hold goes with it.
        true => ControlFlow::Break(unsafe { listed.to_library() }),
        false => ControlFlow::Continue(()),
    });
    Ok(resident.transpose()?.map(|resident| HostLibrary { hold, ..resident }))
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

/// The handle through which glibc searches its global scope. It is the first of its link maps.
pub(super) fn program_handle() -> *mut c_void {
    static HANDLE: AtomicPtr<c_void> = AtomicPtr::new(ptr::null_mut());

    if HANDLE.load(Relaxed).is_null() {
        // SAFETY: this loads nothing.
        HANDLE.store(unsafe { libc::dlopen(ptr::null(), libc::RTLD_LAZY) }, Relaxed);
    }
    HANDLE.load(Relaxed)
}

/// The first of glibc's link maps that `is_it` picks.
pub(super) fn find_link_map(is_it: impl Fn(&HostLinkMap) -> bool) -> Option<*mut c_void> {
    let first = program_handle().cast::<HostLinkMap>();
    // Only for the lock, which keeps the list still.
    walk(0, |_, _| {
        let mut link = first;
        // SAFETY: each link is null or a live link map.
        while let Some(map) = unsafe { link.as_ref() }.filter(|map| !is_it(map)) {
            link = map.next;
        }
        ControlFlow::Break(link.cast::<c_void>())
    })
    .filter(|link| !link.is_null())
}
