//! What `$LIB` and `$PLATFORM` stand for under glibc's loader.

use underpin_elf::Elf;

use crate::search::Settings;

/// `$LIB` in this copy of glibc's `loader`, where it is a string among the constants. Debian's family
/// builds it with the architecture's name, Red Hat's and SUSE's with `lib64`, and others with `lib`.
pub fn lib(loader: &Elf<'_>) -> &'static [u8] {
    let has = |name: &&[u8]| {
        let constant = loader.segments().loads().filter(|segment| !segment.permissions.write);
        let mut contents = constant.flat_map(|it| loader.bytes(it.vaddr, it.file_size));
        contents.any(|bytes| bytes.split(|&byte| byte == 0).any(|text| text == *name))
    };
    [Settings::native_linux().lib, b"lib64"].into_iter().find(has).unwrap_or(b"lib")
}

/// `$PLATFORM`, on a processor that can use these `glibc-hwcaps` subdirectories. It is the kernel's
/// word, but glibc has its own for Intel's processors with AVX2.
pub fn platform(levels: &[&str]) -> &'static [u8] {
    if levels.contains(&"x86-64-v3") {
        #[cfg(target_arch = "x86_64")]
        {
            use core::arch::x86_64::{__cpuid, __cpuid_count};
            /// AVX-512 PF, ER and CD.
            const XEON_PHI: u32 = 0b111 << 26;
            if __cpuid(0).ebx.to_le_bytes() == *b"Genu" {
                let is_phi = __cpuid_count(7, 0).ebx & XEON_PHI == XEON_PHI;
                return if is_phi { b"xeon_phi" } else { b"haswell" };
            }
        }
    }
    Settings::native_linux().platform
}
