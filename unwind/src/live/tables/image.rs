//! Tables and symbols of a mapped ELF image.

use core::{ptr, slice};

use underpin_elf::{Elf, Header, Segment, SegmentKind, Vaddr};

use super::{Found, Stamp, Tables};
use crate::error::{ErrorKind, Result};

/// No page is smaller, so this much of a module is mapped if its first byte is.
pub(super) const FIRST_PAGE: usize = 4096;

/// The image that the unwinder is linked into, and nothing else.
///
/// It needs no linker script, only `--eh-frame-hdr`, and an ELF header that is mapped with the
/// rest of the image, as it is by default.
#[derive(Clone, Copy, Debug, Default)]
pub struct StaticImage;

// SAFETY: the tables are the image's own, and the cache goes when the image does.
unsafe impl Tables for StaticImage {
    unsafe fn find(&self, pc: usize) -> Result<Found> {
        // SAFETY: the image is the one that is running.
        unsafe {
            let (image, stamp) = self.image(pc).ok_or(ErrorKind::NoModule.at(pc as u64))?;
            find(&image, pc, stamp)
        }
    }

    unsafe fn image(&self, address: usize) -> Option<(Elf<'_>, Stamp)> {
        unsafe extern "C" {
            /// GNU ld, gold, lld and mold all define this.
            static __ehdr_start: u8;
        }
        // SAFETY: the linker defines the symbol only if the headers are mapped.
        let image = unsafe { Elf::from_mapped_header(&raw const __ehdr_start) }.ok()?;
        contains(&image, address).then_some((image, Stamp::FOREVER))
    }

    #[inline(always)]
    unsafe fn is_current(&self, _pc: usize, _stamp: Stamp) -> bool {
        false
    }
}

fn link_time(image: &Elf<'_>, address: usize) -> Vaddr {
    Vaddr(address.wrapping_sub(image.bias().unwrap_or(0)) as u64)
}

pub(crate) fn contains(image: &Elf<'_>, address: usize) -> bool {
    image.segments().containing(link_time(image, address), 1).is_some()
}

/// Whether what is at `address` cannot change once the image has been relocated.
pub(crate) fn is_read_only(image: &Elf<'_>, address: usize) -> bool {
    let fixed = |segment: &Segment| match segment.kind {
        SegmentKind::LOAD => !segment.permissions.write,
        kind => kind == SegmentKind::RELRO,
    };
    image.segments().iter().filter(fixed).any(|part| part.contains(link_time(image, address), 1))
}

/// How many bytes there are from `address` to the end of its segment, if nobody can write to that.
pub(super) fn constant_bytes_from(image: &Elf<'_>, address: usize) -> Option<usize> {
    let address = link_time(image, address);
    let segment = image.segments().containing(address, 1).filter(|s| !s.permissions.write)?;
    Some((segment.end().0 - address.0) as usize)
}

/// # Safety
///
/// The image's tables are well formed, and it outlives the result.
pub(super) unsafe fn find(image: &Elf<'_>, pc: usize, stamp: Stamp) -> Result<Found> {
    let index = image.segments().find(SegmentKind::EH_FRAME_HDR).filter(|s| s.mem_size != 0);
    let index = index.map_or(0, |index| index.vaddr.in_memory(image.bias().unwrap_or(0)));
    // SAFETY: the caller vouches for the tables.
    unsafe { Found::in_eh_frame_hdr(index, pc, stamp) }
}

/// The module that starts at `start`, if its headers are in the page there.
///
/// # Safety
///
/// `start` is readable. If an ELF header is there, it is that of a module that is loaded for `'a`.
#[inline(never)]
pub(super) unsafe fn at<'a>(start: usize) -> Option<Elf<'a>> {
    let page = ptr::with_exposed_provenance(start);
    start.is_multiple_of(FIRST_PAGE).then_some(())?;
    // SAFETY: the whole page is readable.
    let header = Header::parse(unsafe { slice::from_raw_parts(page, Header::MAX_SIZE) }).ok()?;
    (header.program_headers().ok()?.end <= FIRST_PAGE as u64).then_some(())?;
    // SAFETY: the program headers are in that page, and the caller vouches for the module.
    unsafe { Elf::from_mapped_header(page) }.ok()
}
