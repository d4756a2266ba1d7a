//! `dladdr`, `dl_iterate_phdr` and `_dl_find_object`. Each also answers for the host's objects.

use core::ffi::{CStr, c_char, c_int, c_void};
use core::ops::ControlFlow;
use core::ptr::{self, NonNull};

use underpin_elf::{Symbol, SymbolKind};

use super::loader;
use crate::close::Walk;
use crate::state::object::Object;

const RTLD_DL_SYMENT: c_int = 1;
const RTLD_DL_LINKMAP: c_int = 2;

/// `Dl_info`.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct AddressInfo {
    /// The object's path.
    pub path: *const c_char,
    /// Where the object starts.
    pub base: *mut c_void,
    /// The name of the exported symbol that holds the address, or null.
    pub symbol_name: *const c_char,
    /// Where that symbol starts, or null.
    pub symbol_address: *mut c_void,
}

/// `struct dl_phdr_info`.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct PhdrInfo {
    /// How far above its link-time addresses the object is.
    pub bias: usize,
    /// Its path; empty for the program.
    pub path: *const c_char,
    /// Its program headers.
    pub headers: *const u8,
    /// How many there are.
    pub header_count: u16,
    /// How many objects have ever been loaded.
    pub added: u64,
    /// How many have been unloaded.
    pub removed: u64,
    /// Its TLS module id, or 0.
    pub tls_module: usize,
    /// The calling thread's block of that module, or null if it has none yet.
    pub tls_block: *mut u8,
}

/// The start of `struct dl_find_object`; the rest is reserved.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct FoundObject {
    /// Always 0.
    pub flags: u64,
    /// Where the object starts.
    pub start: usize,
    /// Where it ends.
    pub end: usize,
    /// The address of its link map.
    pub link_map: usize,
    /// The address of its `.eh_frame_hdr`, or 0.
    pub eh_frame_hdr: usize,
}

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
/// Calling `visit` with `data` must be sound. If it throws, the process aborts.
pub unsafe extern "C" fn dl_iterate_phdr(
    visit: unsafe extern "C-unwind" fn(*mut PhdrInfo, usize, *mut c_void) -> c_int,
    data: *mut c_void,
) -> c_int {
    // Held throughout, because libgcc relies on it to guard a cache in its callback.
    let walk = Walk::begin(loader());
    let tables = walk.tables();
    let call = |mut info: PhdrInfo| {
        info.added += tables.list.added.get();
        info.removed += tables.list.removed.get();
        // SAFETY: the caller vouches for the callback.
        unsafe { visit(&raw mut info, size_of::<PhdrInfo>(), data) }
    };
    let (mut added, mut removed) = (0, 0);
    let mut visit_resident = |info: &PhdrInfo| {
        (added, removed) = (info.added, info.removed);
        call(*info)
    };
    let answer = tables.loader.host().map_or(0, |host| host.iterate(&mut visit_resident));
    if answer != 0 {
        return answer;
    }
    let visit_ours = |object: &Object| {
        let (headers, tls) = (object.program_headers(), object.tls_module().ok().flatten());
        match call(PhdrInfo {
            bias: object.bias,
            path: object.link_map.name(),
            headers: headers.as_bytes().as_ptr(),
            header_count: headers.len() as u16,
            added,
            removed,
            tls_module: tls.map_or(0, |module| module.id().get()),
            tls_block: tls
                .and_then(|module| module.existing_block())
                .map_or(ptr::null_mut(), NonNull::as_ptr),
        }) {
            0 => ControlFlow::Continue(()),
            answer => ControlFlow::Break(answer),
        }
    };
    tables.loader.for_each_object(visit_ours).unwrap_or(0)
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
    // SAFETY: the caller vouches for the place.
    unsafe { found.write(FoundObject { flags: 0, start, end, link_map, eh_frame_hdr }) };
    0
}
