//! What the interpreter asks of Linux, beyond the loader's [`Platform`].

pub mod output;
mod vdso;

use alloc::vec::Vec;
use core::ffi::CStr;
use core::mem::MaybeUninit;
use core::{ptr, slice};

use underpin_elf::Elf;
use underpin_rtld::linux::{self, Linux};
use underpin_rtld::start::{Aux, Stack};
use underpin_rtld::{Access, File, OsError, Platform};
pub use underpin_tls::kernel::{abi, call};
use underpin_tls::kernel::{auxvec, prctl};

pub use self::vdso::Vdso;

pub static LINUX: Linux = Linux { fail: output::fail };

pub const PAGE: usize = 4096;

pub const AT_CLKTCK: Aux = Aux(auxvec::AT_CLKTCK as usize);
pub const AT_SECURE: Aux = Aux(auxvec::AT_SECURE as usize);
pub const AT_RANDOM: Aux = Aux(auxvec::AT_RANDOM as usize);
pub const AT_EXECFN: Aux = Aux(auxvec::AT_EXECFN as usize);
pub const AT_SYSINFO_EHDR: Aux = Aux(auxvec::AT_SYSINFO_EHDR as usize);
pub const AT_MINSIGSTKSZ: Aux = Aux(auxvec::AT_MINSIGSTKSZ as usize);

/// The path that was given to `execve`.
pub fn executed_file(stack: &Stack) -> &'static CStr {
    let path = stack.auxiliary(AT_EXECFN).map(ptr::with_exposed_provenance);
    // SAFETY: it is a string at the top of the initial stack.
    path.map_or(c"", |path| unsafe { CStr::from_ptr(path) })
}

/// Gives the process the name, in `ps` and the like, that executing `path` would have.
pub fn name_process_after(path: &CStr) {
    let name = crate::paths::file_name(path.to_bytes_with_nul());
    // SAFETY: the kernel only reads the name, up to its terminator.
    let _ = unsafe { call(abi::__NR_prctl, [prctl::PR_SET_NAME as usize, name.as_ptr() as usize]) };
}

/// Where a symbolic link leads.
pub fn read_link(path: &CStr) -> Option<Vec<u8>> {
    linux::read_link(path, &mut [MaybeUninit::uninit(); PAGE]).map(<[u8]>::to_vec)
}

/// Lets the main thread's stack, which holds `address`, be executed from there down.
pub fn make_stack_executable(address: usize) -> Result<(), OsError> {
    let all = Access { execute: true, ..Access::READ_WRITE };
    // SAFETY: it takes no access away.
    unsafe { linux::protect(address & !(PAGE - 1), PAGE, all, abi::PROT_GROWSDOWN) }
}

/// Fills whichever of the three standard descriptors is closed, so that a privileged program's
/// first file does not receive its messages. Each is opened the wrong way round, so using it fails.
pub fn fill_standard_descriptors() {
    for (descriptor, path, access) in [
        (0, c"/dev/full", abi::O_WRONLY),
        (1, c"/dev/null", abi::O_RDONLY),
        (2, c"/dev/null", abi::O_RDONLY),
    ] {
        // SAFETY: it takes no pointer.
        let is_open = unsafe { call(abi::__NR_fcntl, [descriptor, abi::F_GETFD as usize]) }.is_ok();
        if !is_open && linux::open(path, access | abi::O_NOFOLLOW) != Ok(File(descriptor)) {
            output::fail(format_args!("ld-underpin.so: descriptor {descriptor} is closed"));
        }
    }
}

/// What `read` makes of the ELF file at `path`, if that can be mapped.
pub fn with_elf<T>(path: &CStr, read: impl FnOnce(&Elf<'_>) -> T) -> Option<T> {
    let file = LINUX.open(path).ok()?;
    let size = LINUX.status(file).map_or(0, |status| status.size as usize);
    let (access, flags) = (abi::PROT_READ as usize, abi::MAP_PRIVATE as usize);
    // SAFETY: the kernel chooses an address that is not in use.
    let start = unsafe { call(abi::__NR_mmap, [0, size, access, flags, file.0]) };
    LINUX.close(file);
    let start = start.ok()?;
    // SAFETY: like any loader, we rely on nobody rewriting a program while it starts. The result
    // cannot borrow from the bytes.
    unsafe {
        let bytes = slice::from_raw_parts(ptr::with_exposed_provenance(start), size);
        let result = Elf::parse(bytes).ok().map(|elf| read(&elf));
        let _ = call(abi::__NR_munmap, [start, size]);
        result
    }
}

/// The whole of a small file, if it can be read.
pub fn read_file(path: &CStr) -> Option<Vec<u8>> {
    let file = LINUX.open(path).ok()?;
    let mut bytes = alloc::vec![0; LINUX.status(file).map_or(0, |status| status.size as usize)];
    let length = LINUX.read(file, 0, &mut bytes);
    LINUX.close(file);
    bytes.truncate(length.ok()?);
    Some(bytes)
}
