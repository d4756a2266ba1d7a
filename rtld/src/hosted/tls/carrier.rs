//! Static TLS for a loader that was itself opened by glibc's `dlopen`.
//!
//! glibc keeps a small surplus of static TLS, and gives it only to libraries with initial-exec
//! relocations. So we write such a library, a *carrier* with no code, and have glibc open it. Each
//! takes just what is needed at the time, which leaves the rest to the host's own libraries.

use super::arch;
use super::reserve::{Block, page_size};
use crate::hosted::glibc::changing_list;
use core::ffi::{CStr, c_int, c_void};
use core::mem::{offset_of, zeroed};
use core::ptr;
use libc::{Elf64_Ehdr, Elf64_Phdr};

/// Where the TLS image is in a carrier, which is also the most that it can be aligned.
const IMAGE_AT: usize = 4096;

/// All of a carrier but its image, which is zeros.
#[repr(C)]
struct Carrier {
    header: Elf64_Ehdr,
    segments: [Elf64_Phdr; 4],
    dynamic: [[usize; 2]; 8],
    /// The null symbol, which serves as the empty string table too.
    symbol: [usize; 3],
    relocation: [usize; 3],
    /// What the relocation fills in: the block's offset from the thread pointer.
    offset: isize,
}

impl Carrier {
    fn new(size: usize, align: usize) -> Self {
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
                // Without this, glibc would make every stack executable.
                segment(libc::PT_GNU_STACK, 0, 0, 16),
            ],
            dynamic: [
                [5, offset_of!(Self, symbol)],     // DT_STRTAB
                [6, offset_of!(Self, symbol)],     // DT_SYMTAB
                [7, offset_of!(Self, relocation)], // DT_RELA
                [8, table_entry],                  // DT_RELASZ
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

    /// Writes the carrier to a new file named after `pattern`, has glibc open it and removes it.
    /// `None` means that no file could be made there.
    fn open(&self, pattern: &CStr, size: usize) -> Option<*mut c_void> {
        let mut path = [0u8; 64];
        path[..pattern.count_bytes()].copy_from_slice(pattern.to_bytes());
        let path = path.as_mut_ptr().cast();
        // SAFETY: `path` is a writable C string, `self` has no padding, and a carrier has no code.
        unsafe {
            let file: c_int = libc::mkostemp(path, libc::O_CLOEXEC);
            if file < 0 {
                return None;
            }
            // Raw calls, since the others are cancellation points.
            let len = size_of::<Self>();
            let written = libc::syscall(libc::SYS_write, file, ptr::from_ref(self), len)
                == len as _
                && libc::ftruncate(file, (IMAGE_AT + size) as libc::off_t) == 0;
            libc::syscall(libc::SYS_close, file);
            let handle = written.then(|| changing_list(|| libc::dlopen(path, libc::RTLD_NOW)));
            libc::unlink(path);
            handle
        }
    }
}

/// Takes `size` zeroed bytes of glibc's surplus, for ever, if it has them.
pub(super) fn load(size: usize, align: usize) -> Option<Block> {
    if align > IMAGE_AT {
        return None;
    }
    // A file with a name, not a memfd: glibc takes a path that it has seen, such as
    // /proc/self/fd/3, for the library that it loaded from there before.
    let places = [c"/dev/shm/underpin-tls-XXXXXX", c"/tmp/underpin-tls-XXXXXX"];
    let carrier = Carrier::new(size, align);
    let handle = places.into_iter().find_map(|pattern| carrier.open(pattern, size))?;
    // SAFETY: the handle is open. A link map starts with the bias, where a carrier's first byte is.
    unsafe {
        let mut map: *const *const Carrier = ptr::null();
        if handle.is_null()
            || libc::dlinfo(handle, libc::RTLD_DI_LINKMAP, (&raw mut map).cast()) != 0
        {
            // The host must not find our failure there.
            libc::dlerror();
            return None;
        }
        let image = (*map).expose_provenance() + IMAGE_AT;
        Some(Block { offset: (**map).offset, size, image, relro: 0..0 })
    }
}

/// Keeps glibc from unloading the library that we are part of: threads will call it as they exit.
pub(super) fn stay_loaded() {
    // SAFETY: `info` is written before it is read, and opening a loaded library runs no code.
    unsafe {
        let mut info: libc::Dl_info = zeroed();
        if libc::dladdr(stay_loaded as *const c_void, &mut info) != 0 {
            let flags = libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE;
            changing_list(|| libc::dlopen(info.dli_fname, flags));
        }
    }
}
