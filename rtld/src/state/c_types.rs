//! The structures in which either loader describes an object to C code.

use core::ffi::{c_char, c_void};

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
    /// What `datarel` pointers in those tables start from. It is 0, since linkers leave none in a module.
    #[cfg(target_arch = "x86")]
    pub data_base: usize,
}
