//! The seam to another loader in the same process, to whose libraries ours are bound.
//!
//! Only the hosted loader has one. An interpreter is alone, and never reaches this code.

use core::ffi::{CStr, c_int, c_void};

use underpin_elf::{DynamicSymbols, Segments};
use underpin_tls::Module;

use crate::error::ErrorKind;
use crate::platform::FileIdentity;
use crate::state::{AddressInfo, FoundObject, PhdrInfo};
use crate::support::ByteString;

/// An object that the other loader has loaded and initialised.
pub(crate) struct HostLibrary {
    /// Empty for the program.
    pub path: ByteString,
    pub bias: usize,
    pub segments: Segments<'static>,
    /// Its TLS module, as the other loader numbers them; 0 for none.
    pub tls_id: usize,
    /// `None` for an object that is never unloaded.
    pub hold: Option<Hold>,
}

/// Keeps a host library loaded until it is dropped.
pub(crate) struct Hold {
    pub handle: usize,
    pub release: unsafe fn(usize),
}

impl Drop for Hold {
    fn drop(&mut self) {
        // SAFETY: the host made this pair, and it is used once.
        unsafe { (self.release)(self.handle) }
    }
}

/// How a host library is asked for.
#[derive(Clone, Copy)]
#[cfg_attr(not(feature = "hosted"), expect(dead_code, reason = "only a host reads the fields"))]
pub(crate) enum Sought<'a> {
    /// By its path, its `DT_SONAME`, or the name that the other loader searched for it by.
    Name(&'a [u8]),
    /// As a file. Comparing the program headers first saves asking the kernel about each host library.
    File(FileIdentity, Segments<'a>),
    /// By an address in it.
    Address(usize),
}

/// The other loader.
///
/// # Safety
///
/// Each [`HostLibrary`] stays mapped as it describes while its `hold` lives.
pub(crate) unsafe trait Host: Sync {
    /// Adopts the start-up objects. Two threads may both ask.
    fn meet(&self) -> Result<(), ErrorKind>;

    /// Finds a host library. It loads nothing.
    fn find(&self, sought: Sought<'_>) -> Result<Option<HostLibrary>, ErrorKind>;

    /// Whether the system's library with this `DT_SONAME` works only if the other loader loads it.
    fn insists_on(&self, soname: &[u8]) -> bool;

    /// Whether the library with this `DT_SONAME` is part of a C++ runtime. Those are not written to be
    /// unloaded: a thread that `std::thread` started, for one, ends in the runtime's code.
    fn never_unloads(&self, soname: &[u8]) -> bool;

    /// Has the other loader load a library that it insists on in place of `file`, unless `file` only borrows its
    /// name: the other loader would run that file's constructors at once.
    fn load(
        &self,
        soname: &[u8],
        file: Option<FileIdentity>,
    ) -> Result<Option<HostLibrary>, ErrorKind>;

    /// Visits, in order, the host libraries that have joined the host's global scope since start-up.
    /// It need not ask about the one whose bias is `known_local`, nor about those whose symbols are
    /// not `wanted`, which must not call a loader.
    fn later_globals(
        &self,
        known_local: usize,
        wanted: &mut dyn FnMut(&DynamicSymbols<'_>) -> bool,
        visit: &mut dyn FnMut(HostLibrary) -> Result<(), ErrorKind>,
    ) -> Result<(), ErrorKind>;

    /// Looks a symbol up among those host libraries.
    fn later_global_symbol(&self, name: &[u8], version: Option<&CStr>) -> Option<usize>;

    /// The TLS module of the host library with this `tls_id`.
    ///
    /// # Safety
    ///
    /// The library outlives the module.
    unsafe fn tls_module(&self, tls_id: usize) -> Result<Module, underpin_tls::Error>;

    /// `dlsym` or `dlvsym`, if `handle` is the other loader's.
    fn handle_symbol(
        &self,
        handle: *mut c_void,
        name: &CStr,
        version: Option<&CStr>,
    ) -> Option<Result<usize, ErrorKind>>;

    /// `dlclose`, if `handle` is the other loader's.
    ///
    /// # Safety
    ///
    /// As for `dlclose`.
    unsafe fn close_handle(&self, handle: *mut c_void) -> Option<Result<(), ErrorKind>>;

    /// `dlinfo`, if `handle` is the other loader's.
    ///
    /// # Safety
    ///
    /// As for `dlinfo`.
    unsafe fn handle_info(
        &self,
        handle: *mut c_void,
        request: c_int,
        answer: *mut c_void,
    ) -> Option<Result<c_int, ErrorKind>>;

    /// The other loader's handle for the host library whose dynamic table is at `dynamic`.
    fn handle_of(&self, dynamic: usize) -> Option<*mut c_void>;

    /// `dladdr1`.
    ///
    /// # Safety
    ///
    /// As for that function.
    unsafe fn describe_address(
        &self,
        address: usize,
        info: *mut AddressInfo,
        extra: *mut *mut c_void,
        flags: c_int,
    ) -> c_int;

    /// `dl_iterate_phdr`.
    fn iterate(&self, visit: &mut dyn FnMut(&PhdrInfo) -> c_int) -> c_int;

    /// `_dl_find_object`. It takes no lock.
    ///
    /// # Safety
    ///
    /// As for that function.
    unsafe fn find_object(&self, address: usize, found: *mut FoundObject) -> c_int;
}
