//! Asks glibc for what it gives only to a library that it loads: static TLS, or executable stacks.
//!
//! We write such a library, a *stub* with no code, and have glibc open it.

use core::ffi::{CStr, c_int, c_void};
use core::mem::{offset_of, zeroed};
use core::{ptr, slice};

use libc::{Elf64_Ehdr, Elf64_Phdr};
use underpin_tls::kernel;

use super::tls::arch;
use super::{LINUX, system_loader};
use crate::error::ErrorKind;
use crate::linux::page_size;
use crate::platform::{File, Platform};

unsafe extern "C" {
    safe fn pthread_setcancelstate(new: c_int, old: Option<&mut c_int>) -> c_int;
}

const PTHREAD_CANCEL_DISABLE: c_int = 1;

/// Where the TLS image is in a stub, which is also the most that it can be aligned.
const IMAGE_AT: usize = 4096;

/// What a stub asks for.
#[derive(Clone, Copy)]
pub(super) struct Demand {
    /// The size and alignment of its initial-exec TLS, which is zeros.
    pub size: usize,
    pub align: usize,
    pub executable_stacks: bool,
}

/// All of a stub but its image, which is zeros.
#[repr(C)]
struct Stub {
    header: Elf64_Ehdr,
    segments: [Elf64_Phdr; 4],
    dynamic: [[usize; 2]; 8],
    /// The null symbol, which serves as the empty string table too.
    symbol: [usize; 3],
    relocation: [usize; 3],
    /// What the relocation fills in: the block's offset from the thread pointer.
    offset: isize,
}

impl Stub {
    fn new(Demand { size, align, executable_stacks }: Demand) -> Self {
        let segment = |p_type, at: usize, size: usize, align: usize| Elf64_Phdr {
            p_type,
            p_flags: libc::PF_R | libc::PF_W,
            p_offset: at as u64,
            p_vaddr: at as u64,
            p_paddr: at as u64,
            p_filesz: size as u64,
            p_memsz: size as u64,
            p_align: align as u64,
        };
        let table_entry = size_of::<[usize; 3]>();
        Self {
            header: Elf64_Ehdr {
                // 64 bits, little-endian, version 1.
                e_ident: *b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0",
                e_type: libc::ET_DYN,
                e_machine: arch::MACHINE,
                e_version: 1,
                e_phoff: offset_of!(Self, segments) as u64,
                e_ehsize: size_of::<Elf64_Ehdr>() as u16,
                e_phentsize: size_of::<Elf64_Phdr>() as u16,
                e_phnum: 4,
                // SAFETY: the header is all integers.
                ..unsafe { zeroed() }
            },
            segments: [
                segment(libc::PT_LOAD, 0, IMAGE_AT + size, page_size()),
                segment(
                    libc::PT_DYNAMIC,
                    offset_of!(Self, dynamic),
                    size_of::<[[usize; 2]; 8]>(),
                    8,
                ),
                segment(libc::PT_TLS, IMAGE_AT, size, align),
                Elf64_Phdr {
                    p_flags: libc::PF_R
                        | libc::PF_W
                        | if executable_stacks { libc::PF_X } else { 0 },
                    ..segment(libc::PT_GNU_STACK, 0, 0, 16)
                },
            ],
            dynamic: [
                [5, offset_of!(Self, symbol)],     // DT_STRTAB
                [6, offset_of!(Self, symbol)],     // DT_SYMTAB
                [7, offset_of!(Self, relocation)], // DT_RELA
                [8, size.min(1) * table_entry],    // DT_RELASZ
                [9, table_entry],                  // DT_RELAENT
                [10, 1],                           // DT_STRSZ
                [11, table_entry],                 // DT_SYMENT
                [0, 0],                            // DT_NULL
            ],
            symbol: [0; 3],
            relocation: [offset_of!(Self, offset), arch::TPOFF, 0],
            offset: 0,
        }
    }

    /// Writes the stub to a new file named after `pattern`, has glibc open it and removes it.
    /// `None` means that no file could be made there, and an error that glibc refused it.
    fn open(&self, pattern: &CStr, size: usize) -> Option<Result<*mut c_void, ErrorKind>> {
        let mut path = [0u8; 64];
        path[..pattern.count_bytes()].copy_from_slice(pattern.to_bytes());
        let path = path.as_mut_ptr().cast();
        // SAFETY: `path` is a writable C string, `self` has no padding, and a stub has no code.
        unsafe {
            let file = usize::try_from(libc::mkostemp(path, libc::O_CLOEXEC)).ok()?;
            let bytes = slice::from_raw_parts(ptr::from_ref(self).cast(), size_of::<Self>());
            let written = kernel::write_all(file, bytes)
                && libc::ftruncate(file as _, (IMAGE_AT + size) as libc::off_t) == 0;
            LINUX.close(File(file));
            let handle = written.then(|| system_loader::load(CStr::from_ptr(path)));
            libc::unlink(path);
            handle
        }
    }
}

/// Has glibc load a stub for good. Returns the offset of its TLS from the thread pointer, and the
/// address of the image of that.
pub(super) fn load(demand: Demand) -> Result<(isize, usize), ErrorKind> {
    const NO_FILE: ErrorKind =
        ErrorKind::Refused("glibc cannot be asked without a small file in /dev/shm or /tmp");
    let Demand { size, align, .. } = demand;
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the structure is writable.
    unsafe { libc::getrlimit(libc::RLIMIT_FSIZE, &raw mut limit) };
    // Writing a file past that limit would end the process with a signal.
    if align > IMAGE_AT || (IMAGE_AT + size) as u64 > limit.rlim_cur {
        return Err(NO_FILE);
    }
    // A file with a name, not a memfd: glibc takes a path that it has seen, such as
    // /proc/self/fd/3, for the library that it loaded from there before.
    let places = [c"/dev/shm/underpin-stub-XXXXXX", c"/tmp/underpin-stub-XXXXXX"];
    let stub = Stub::new(demand);
    // Making the file is a cancellation point, and an open must not be one.
    let mut state = PTHREAD_CANCEL_DISABLE;
    pthread_setcancelstate(state, Some(&mut state));
    let handle = places.into_iter().find_map(|pattern| stub.open(pattern, size));
    pthread_setcancelstate(state, None);
    let handle = handle.unwrap_or(Err(NO_FILE))?;
    // SAFETY: a handle is a link map, which starts with the bias, where a stub's first byte is.
    unsafe {
        let stub = handle.cast::<*const Stub>().read();
        Ok(((*stub).offset, stub.expose_provenance() + IMAGE_AT))
    }
}
