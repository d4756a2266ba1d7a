//! RELRO of several megabytes, as in the libraries of compilers and browsers.
//!
//! Relocation writes to nearly all of it, so each page would be copied from the file by itself.
//! Reading it into large pages takes the same memory and a third of the time.

use core::ops::Range;
use core::{ptr, slice};

use underpin_elf::{Part, SegmentKind, Segments};

use crate::error::ErrorKind;
use crate::map::source::Source;
use crate::platform::{Access, MapRequest, Placement, Platform};
use crate::support::{PageSize, unmappable};

/// The part of an object that is worth putting in large pages.
pub(crate) struct LargePages {
    /// Its link-time addresses, from the first page of RELRO. The bias must align its start.
    pub range: Range<usize>,
    pub page_size: usize,
    /// Where it is in the file.
    offset: u64,
}

impl LargePages {
    /// For checked `segments`, whose offsets and addresses agree modulo the page size.
    pub fn plan(platform: &dyn Platform, segments: Segments<'_>) -> Option<Self> {
        let (page_size, relro) = (platform.large_page_size()?, segments.find(SegmentKind::RELRO)?);
        let home = segments.containing(relro.vaddr, 1).filter(|home| home.permissions.write)?;
        let start = PageSize::of(platform).down(relro.vaddr.0 as usize);
        let end = relro.end().min(home.vaddr.offset(home.file_size)).0 as usize;
        let size = end.saturating_sub(start) / page_size * page_size;
        let offset = home.offset.wrapping_add((start as u64).wrapping_sub(home.vaddr.0));
        let is_plain = !home.permissions.execute && home.permissions.read;
        (size != 0 && is_plain).then_some(Self { range: start..start + size, page_size, offset })
    }

    /// Replaces that part of the file's mapping with a copy.
    ///
    /// # Safety
    ///
    /// The object has just been mapped at `bias`, and nothing uses it.
    pub unsafe fn fill(
        &self,
        platform: &dyn Platform,
        source: &Source<'_>,
        bias: usize,
    ) -> Result<(), ErrorKind> {
        let (start, size) = (self.range.start.wrapping_add(bias), self.range.len());
        let request = MapRequest::zeroed(Placement::Over(start), size, Access::READ_WRITE);
        // SAFETY: the pages are inside one of the object's segments, which the caller owns.
        let memory = unsafe {
            platform.map(&request).map_err(unmappable)?;
            slice::from_raw_parts_mut(ptr::with_exposed_provenance_mut(start), size)
        };
        platform.prefer_large_pages(start, size);
        platform.prepare_to_write(start, size);
        source.read_all(self.offset, memory, Part::Segment)
    }
}
