//! `dladdr`, `dl_iterate_phdr` and `_dl_find_object`. Each also answers for the host's objects.

use core::ffi::{CStr, c_int, c_void};
use core::mem;
use core::ptr::{self, NonNull};
use core::sync::atomic::Ordering::Relaxed;

use underpin_elf::{Symbol, SymbolKind};

use super::loader;
use crate::state::{AddressInfo, FoundObject, Loader, Object, PhdrInfo};
use crate::support::unwinding::may_throw;

const RTLD_DL_SYMENT: c_int = 1;
const RTLD_DL_LINKMAP: c_int = 2;

/// Describes the object and the symbol that hold `address`. Returns 0 if no object does.
///
/// # Safety
///
/// `info` is writable.
pub unsafe extern "C" fn dladdr(address: *const c_void, info: *mut AddressInfo) -> c_int {
    // SAFETY: the caller vouches for `info`, and no extra is asked for.
    unsafe { dladdr1(address, info, ptr::null_mut(), 0) }
}

/// [`dladdr`], and in `extra` the symbol's entry (`RTLD_DL_SYMENT`) or the link map (`RTLD_DL_LINKMAP`).
///
/// # Safety
///
/// `info` is writable, and so is `extra` if `flags` is one of those.
pub unsafe extern "C" fn dladdr1(
    address: *const c_void,
    info: *mut AddressInfo,
    extra: *mut *mut c_void,
    flags: c_int,
) -> c_int {
    let (loader, address) = (loader(), address.addr());
    let Some(object) = loader.tables().object_at(address) else {
        // SAFETY: the caller upholds the same contract.
        return loader
            .host()
            .map_or(0, |host| unsafe { host.describe_address(address, info, extra, flags) });
    };
    let symbol = object.symbol_at(address);
    let description = AddressInfo {
        path: object.path().as_ptr(),
        base: ptr::with_exposed_provenance_mut(object.range().start),
        symbol_name: symbol
            .and_then(|(_, symbol)| object.symbols.name(&symbol).ok())
            .map_or(ptr::null(), CStr::as_ptr),
        symbol_address: ptr::with_exposed_provenance_mut(
            symbol.map_or(0, |(_, symbol)| object.address_of(&symbol)),
        ),
    };
    // SAFETY: the caller vouches for both places.
    unsafe {
        info.write(description);
        match flags {
            RTLD_DL_SYMENT => extra.write(symbol.map_or(ptr::null_mut(), |(index, _)| {
                object.symbols.entry_locations(index)[0].cast_mut().cast()
            })),
            RTLD_DL_LINKMAP => extra.write(ptr::with_exposed_provenance_mut(object.address())),
            _ => {}
        }
    }
    1
}

impl Object {
    fn describe(&self, (added, removed): (u64, u64)) -> PhdrInfo {
        let (headers, tls) = (self.program_headers(), self.tls_module().ok().flatten());
        PhdrInfo {
            bias: self.bias,
            path: self.link_map.name(),
            headers: headers.as_bytes().as_ptr(),
            header_count: headers.len() as u16,
            added,
            removed,
            tls_module: tls.map_or(0, |module| module.id().get()),
            tls_block: tls
                .and_then(|it| it.existing_block())
                .map_or(ptr::null_mut(), NonNull::as_ptr),
        }
    }

    /// The innermost exported symbol that holds `address`; of several there, the first.
    fn symbol_at(&self, address: usize) -> Option<(u32, Symbol)> {
        let symbols = self
            .symbols
            .searchable()
            .ok()?
            .filter_map(|index| Some((index, self.symbols.get(index).ok()?)));
        let has_address = |symbol: &Symbol| {
            (symbol.is_defined() || symbol.value() != 0)
                && !symbol.is_absolute()
                && symbol.kind() != SymbolKind::Tls
        };
        let depth = |symbol: &Symbol| address.wrapping_sub(self.address_of(symbol)) as u64;
        let holds = |symbol: &Symbol| {
            symbol.is_visible() && has_address(symbol) && depth(symbol) < symbol.size().max(1)
        };
        symbols.filter(|(_, symbol)| holds(symbol)).min_by_key(|(_, symbol)| depth(symbol))
    }
}

/// Calls `visit` for each object, until it returns something other than 0, and returns that.
///
/// # Safety
///
/// Calling `visit` with `data` must be sound.
pub unsafe extern "C-unwind" fn dl_iterate_phdr(
    visit: unsafe extern "C-unwind" fn(*mut PhdrInfo, usize, *mut c_void) -> c_int,
    data: *mut c_void,
) -> c_int {
    // SAFETY: the contract is the same.
    unsafe { iterate(loader(), visit, data, |info| info) }
}

/// [`dl_iterate_phdr`], with what it says of the loader's own objects passed through `edit`.
///
/// # Safety
///
/// As for that function.
#[inline]
pub(crate) unsafe fn iterate(
    loader: &'static Loader,
    visit: unsafe extern "C-unwind" fn(*mut PhdrInfo, usize, *mut c_void) -> c_int,
    data: *mut c_void,
    edit: fn(PhdrInfo) -> PhdrInfo,
) -> c_int {
    type Visit = may_throw!(fn(*mut PhdrInfo, usize, *mut c_void) -> c_int);
    // SAFETY: the two types differ at most in what the compiler does about exceptions.
    let visit = unsafe { mem::transmute::<*const (), Visit>(visit as *const ()) };
    let call = |mut info: PhdrInfo| {
        info.added += loader.list.added.load(Relaxed);
        info.removed += loader.list.removed.load(Relaxed);
        // SAFETY: the caller vouches for the callback.
        unsafe { visit(&raw mut info, size_of::<PhdrInfo>(), data) }
    };
    // The list lock is held throughout, because libgcc relies on it to guard a cache in its callback.
    loader.walking(|| {
        let mut hosts_counts = (0, 0);
        let mut visit_hosts = |info: &PhdrInfo| {
            hosts_counts = (info.added, info.removed);
            call(*info)
        };
        let answer = loader.host().map_or(0, |host| host.iterate(&mut visit_hosts));
        // SAFETY: nothing is unlisted during a walk.
        let ours =
            unsafe { loader.listed() }.map(|object| call(edit(object.describe(hosts_counts))));
        [answer].into_iter().chain(ours).find(|&answer| answer != 0).unwrap_or(0)
    })
}

/// `_dl_find_object`: finds the unwind tables for `address`, without a lock. Returns 0, or -1 if no
/// object holds it.
///
/// # Safety
///
/// `found` points to a writable `struct dl_find_object`.
pub unsafe extern "C" fn dl_find_object(address: *const c_void, found: *mut FoundObject) -> c_int {
    let loader = loader();
    let Some(crate::Location { start, end, link_map, eh_frame_hdr, .. }) =
        loader.locate(address.addr())
    else {
        // SAFETY: the caller upholds the same contract.
        return loader.host().map_or(-1, |host| unsafe { host.find_object(address.addr(), found) });
    };
    let answer = FoundObject {
        flags: 0,
        start,
        end,
        link_map,
        eh_frame_hdr,
        #[cfg(target_arch = "x86")]
        data_base: 0,
    };
    // SAFETY: the caller vouches for the place.
    unsafe { found.write(answer) };
    0
}
