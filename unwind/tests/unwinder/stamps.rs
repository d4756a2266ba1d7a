use std::ffi::CString;
use std::os::unix::ffi::OsStringExt;

use underpin_unwind::tables::{DlIteratePhdr, Stamp, Tables};
use xtask::Fixture;

/// glibc counts a namespace of two libraries as four, which hides two unloads.
#[test]
fn stamp_that_an_unload_ended_is_not_revived_by_a_new_namespace() {
    let library = |name| Fixture::library(name).generated("empty.c", "").link_arg("-nostdlib");
    let pair = library("libouter.so").needs(library("libinner.so").build()).build();
    let pair = CString::new(pair.into_os_string().into_vec()).unwrap();
    let opened = library("libopened.so").generated("variable.c", "int variable;").build();
    let opened = CString::new(opened.into_os_string().into_vec()).unwrap();
    // SAFETY: the libraries have no code, and the address is in one that stays open.
    unsafe {
        let opened = libc::dlopen(opened.as_ptr(), libc::RTLD_NOW);
        let address = libc::dlsym(opened, c"variable".as_ptr()).addr();
        let (_, stamp) = DlIteratePhdr.image(address).unwrap();
        assert!(DlIteratePhdr.is_current(address, stamp));
        // Only what the program started with needs no check.
        for address in
            [libc::getauxval(libc::AT_ENTRY) as usize, libc::gnu_get_libc_version().addr()]
        {
            assert_eq!(DlIteratePhdr.image(address).unwrap().1, Stamp::FOREVER);
        }
        assert_eq!(libc::dlclose(libc::dlopen(pair.as_ptr(), libc::RTLD_NOW)), 0);
        assert!(!DlIteratePhdr.is_current(address, stamp));
        assert!(!libc::dlmopen(libc::LM_ID_NEWLM, pair.as_ptr(), libc::RTLD_NOW).is_null());
        assert!(!DlIteratePhdr.is_current(address, stamp));
    }
}
