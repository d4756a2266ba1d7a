//! Images that glibc and the kernel mapped into this process.

use std::ffi::CStr;
use std::mem;

use underpin_elf::{Elf, Name, Wanted};
use xtask::paths;

#[test]
fn mapped_libc_reads_like_its_file() {
    // SAFETY: `dladdr` fills in the zeroed struct for an address inside libc, which stays loaded.
    let (image, path) = unsafe {
        let mut info: libc::Dl_info = mem::zeroed();
        assert_ne!(libc::dladdr(libc::getpid as *const _, &mut info), 0);
        (Elf::from_mapped_header(info.dli_fbase.cast()).unwrap(), CStr::from_ptr(info.dli_fname))
    };
    let bytes = paths::read(path.to_str().unwrap());
    let file = Elf::parse(&bytes).unwrap();
    assert_eq!(image.build_id().unwrap().unwrap(), file.build_id().unwrap().unwrap());
    assert_eq!(image.tls_template(), file.tls_template());
    assert_eq!(image.eh_frame_hdr(), file.eh_frame_hdr());

    let (mapped, stored) = (image.dynamic_in_use().unwrap().unwrap(), crate::dynamic(&bytes));
    assert!(mapped.relocations().unwrap().eq(stored.relocations().unwrap()));
    assert!(mapped.all_symbols().unwrap().iter().eq(stored.all_symbols().unwrap().iter()));
    let wanted = Wanted::Exactly(c"GLIBC_2.2.5");
    let (_, getpid) = mapped.symbols().unwrap().find(&Name::new(b"getpid"), wanted).unwrap();
    assert_eq!(
        getpid.address().in_memory(image.bias().unwrap()),
        libc::getpid as *const () as usize
    );
}

#[test]
fn vdso_function_is_found_and_runs() {
    // SAFETY: the kernel maps the vDSO there, read-only, for the life of the process.
    let vdso = unsafe { Elf::from_mapped_header(libc::getauxval(libc::AT_SYSINFO_EHDR) as _) };
    let vdso = vdso.unwrap();
    let symbols = vdso.dynamic_in_use().unwrap().unwrap().symbols().unwrap();
    let (_, time) = symbols.find(&Name::new(b"__vdso_time"), Wanted::Default).unwrap();
    // SAFETY: vdso(7) gives this signature, and both functions accept a null pointer.
    let (ours, libcs) = unsafe {
        let time: extern "C" fn(usize) -> i64 =
            mem::transmute(time.address().in_memory(vdso.bias().unwrap()));
        (time(0), libc::time(std::ptr::null_mut()))
    };
    assert!((libcs - ours).abs() < 600, "{ours} against {libcs}");
}
