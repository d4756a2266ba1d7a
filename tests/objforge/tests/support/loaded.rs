//! Libraries that the system's loader has loaded.

use std::ffi::{CStr, CString, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use underpin_objforge::rtti::{Elf, Library};

/// Loads a library for good, and returns the address of one of its symbols.
pub fn symbol(path: &Path, name: &CStr) -> *mut c_void {
    let path = CString::new(path.as_os_str().as_bytes()).unwrap();
    // SAFETY: the tests load only their own fixtures and the C++ runtime.
    unsafe {
        let handle = libc::dlopen(path.as_ptr(), libc::RTLD_NOW);
        assert!(!handle.is_null(), "{:?}", CStr::from_ptr(libc::dlerror()));
        let address = libc::dlsym(handle, name.as_ptr());
        assert!(!address.is_null(), "{path:?} lacks {name:?}");
        address
    }
}

/// Loads a library that defines the symbol `name`, and returns its image's classes.
pub fn library(path: &Path, name: &CStr) -> Library<'static> {
    // SAFETY: `dladdr` gives the mapped header of a library that is never unloaded.
    let elf = unsafe {
        let mut info = std::mem::zeroed();
        assert_ne!(libc::dladdr(symbol(path, name), &mut info), 0);
        Elf::from_mapped_header(info.dli_fbase.cast())
    };
    Library::new(elf.unwrap()).unwrap()
}
