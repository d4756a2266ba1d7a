//! Puts an object's segments into memory: by mapping its file where that works, else by copying.

use core::ops::Range;
use core::{ptr, slice};

use underpin_elf::{Class, FileKind, Part, Segment, SegmentKind, Segments};

use crate::arch;
use crate::error::ErrorKind;
use crate::map::large_pages::LargePages;
use crate::map::protect::{access_of, protect_segments};
use crate::map::source::{Candidate, OpenFile, Source};
use crate::platform::{Access, File, MapRequest, OsError, Placement, Platform};
use crate::state::{Mapping, Object};
use crate::support::{Limit, PageSize, Pages, unmappable};

/// For fewer pages than this, a fault each costs no more than asking for them at once.
const MANY_PAGES: usize = 4;

impl Mapping {
    #[inline(never)]
    pub fn new(
        platform: &'static dyn Platform,
        candidate: Candidate<'_>,
    ) -> Result<Self, ErrorKind> {
        let mut plan = Plan::new(platform, &candidate)?;
        let mapped = match &candidate.source {
            _ if !cfg!(feature = "file-mapping") => Err(OsError::Unsupported),
            Source::File(open) if open.status.is_some() && plan.suits_mapping() => {
                plan.consider_large_pages();
                plan.map(open.file)
            }
            _ => Err(OsError::Unsupported),
        };
        let mut anchor = None;
        let (pages, bias) = match mapped {
            Err(OsError::Unsupported) => {
                if cfg!(feature = "file-mapping") {
                    anchor = plan.anchor(&candidate.source)?;
                }
                plan.copy(&candidate.source)?
            }
            mapped => {
                let (pages, bias) = mapped.map_err(unmappable)?;
                if let Some(large) = &plan.large {
                    // SAFETY: the object has just been mapped.
                    unsafe { large.fill(platform, &candidate.source, bias)? };
                }
                (pages, bias)
            }
        };
        let table = candidate.header.program_headers()?;
        let holds_table = |segment: &Segment| {
            !segment.permissions.write
                && segment.offset <= table.start
                && table.end - segment.offset <= segment.file_size
        };
        let headers_at = plan
            .loads()
            .find(holds_table)
            .map(|segment| segment.vaddr.offset(table.start - segment.offset));
        Ok(Self { _pages: pages, _anchor: anchor, bias, table: candidate.table, headers_at })
    }

    /// The program headers.
    ///
    /// # Safety
    ///
    /// The result is not used after this is dropped. It may be moved.
    pub unsafe fn segments(&self) -> Segments<'static> {
        // SAFETY: the table is on the heap and never changes; the caller bounds its use.
        Segments::new(Class::NATIVE, unsafe {
            slice::from_raw_parts(self.table.as_ptr(), self.table.len())
        })
    }
}

/// Segments that have been checked, and the room that they need.
struct Plan<'a> {
    platform: &'static dyn Platform,
    segments: Segments<'a>,
    page: PageSize,
    /// The pages that the segments span, at link-time addresses.
    span: Range<usize>,
    /// The bias must be a multiple of this, or with `large` must make its start one.
    align: usize,
    placement: Placement,
    large: Option<LargePages>,
}

impl<'a> Plan<'a> {
    fn new(
        platform: &'static dyn Platform,
        candidate: &'a Candidate<'_>,
    ) -> Result<Self, ErrorKind> {
        let (segments, page) = (candidate.segments(), PageSize::of(platform));
        segments.check(candidate.source.size().unwrap_or(u64::MAX))?;
        let nothing =
            underpin_elf::Error::Malformed(Part::ProgramHeaders, "there is nothing to load");
        let extent = segments.extent().filter(|extent| extent.start < extent.end).ok_or(nothing)?;
        // The end rather than the length, so that rounding up cannot overflow. An object may be
        // linked anywhere in the lower half of the address space.
        Limit::ImageSize.check(if extent.end.0 >> (usize::BITS - 1) == 0 {
            extent.end.0 - extent.start.0
        } else {
            u64::MAX
        })?;
        let align = segments.loads().map(|segment| segment.align).max().unwrap_or(0);
        Limit::Alignment.check(align)?;
        let span = page.around(extent.start.0 as usize..extent.end.0 as usize);
        let (placement, align) = match candidate.header.kind {
            FileKind::Executable => (Placement::At(span.start), page.get()),
            _ => (Placement::Anywhere, (align as usize).max(page.get())),
        };
        Ok(Self { platform, segments, page, span, align, placement, large: None })
    }

    fn consider_large_pages(&mut self) {
        if (self.placement, self.align) == (Placement::Anywhere, self.page.get()) {
            self.large = LargePages::plan(self.platform, self.segments);
            self.align = self.large.as_ref().map_or(self.align, |large| large.page_size);
        }
    }

    fn loads(&self) -> impl Iterator<Item = Segment> + Clone {
        self.segments.loads().filter(|segment| segment.mem_size != 0)
    }

    /// How much to allocate so that an aligned image fits.
    fn room(&self) -> usize {
        self.span.len() + self.align - self.page.get()
    }

    fn bias_in(&self, pages: &Pages) -> usize {
        let aligned = self.large.as_ref().map_or(0, |large| large.range.start);
        let lowest = pages.start.wrapping_sub(self.span.start).wrapping_add(aligned);
        (lowest.wrapping_add(self.align - 1) & !(self.align - 1)).wrapping_sub(aligned)
    }

    /// Whether the file was laid out for pages at least as large as ours.
    fn suits_mapping(&self) -> bool {
        let in_step = |segment: Segment| {
            self.page.offset(segment.vaddr.0.wrapping_sub(segment.offset) as usize) == 0
        };
        let apart = |(one, next): (Segment, Segment)| {
            self.page.covering(&one, 0).end <= self.page.covering(&next, 0).start
        };
        self.loads().all(in_step) && self.loads().zip(self.loads().skip(1)).all(apart)
    }

    /// Maps the file with as few calls as it can: the whole span as the first segment, then over
    /// that whatever differs.
    fn map(&self, file: File) -> Result<(Pages, usize), OsError> {
        let backdrop = self.loads().next().filter(|first| {
            self.align == self.page.get() && self.page.covering(first, 0).start == self.span.start
        });
        let request = match backdrop {
            Some(first) => MapRequest::of_file(
                self.placement,
                self.room(),
                access_of(&first),
                file,
                self.first_page_offset(&first),
            ),
            None => MapRequest::zeroed(self.placement, self.room(), Access::NONE),
        };
        let pages = Pages::map(self.platform, &request)?;
        let bias = self.bias_in(&pages);
        let shift = |segment: &Segment| segment.vaddr.0.wrapping_sub(segment.offset);
        let mut covered = self.span.start.wrapping_add(bias);
        for segment in self.loads() {
            let range = self.page.covering(&segment, bias);
            if backdrop.is_some() && covered < range.start {
                // SAFETY: the gap is inside `pages`, and belongs to no segment.
                unsafe { self.platform.protect(covered, range.start - covered, Access::NONE)? };
            }
            covered = range.end;
            let is_in_place = backdrop.is_some_and(|first| {
                (shift(&first), first.permissions) == (shift(&segment), segment.permissions)
            });
            // Valgrind forgets all of a mapping that lies past a part which was replaced.
            if !is_in_place
                || segment.file_size < segment.mem_size
                || (backdrop != Some(segment) && arch::is_under_valgrind())
            {
                // SAFETY: the segment's pages are inside `pages`, and no other segment shares them.
                unsafe { self.map_segment(file, &segment, bias)? };
            }
        }
        Ok((pages, bias))
    }

    fn first_page_offset(&self, segment: &Segment) -> u64 {
        self.page.down(segment.offset as usize) as u64
    }

    /// # Safety
    ///
    /// The caller owns the pages of `segment` at `bias`, and nothing uses them.
    unsafe fn map_segment(
        &self,
        file: File,
        segment: &Segment,
        bias: usize,
    ) -> Result<(), OsError> {
        let (range, access) = (self.page.covering(segment, bias), access_of(segment));
        let file_end = segment.vaddr.offset(segment.file_size).in_memory(bias);
        let zeros_start = if segment.file_size == 0 { range.start } else { self.page.up(file_end) };
        if range.start < zeros_start {
            let size = zeros_start - range.start;
            let has_tail = segment.file_size < segment.mem_size && file_end < zeros_start;
            let first_access = if has_tail && !access.write { Access::READ_WRITE } else { access };
            let mut request = MapRequest::of_file(
                Placement::Over(range.start),
                size,
                first_access,
                file,
                self.first_page_offset(segment),
            );
            // Relocation writes to nearly every page of RELRO, and one call costs less than a fault
            // for each. The rest of the segment may never be written, so only a little joins in.
            let relro = self
                .segments
                .find(SegmentKind::RELRO)
                .filter(|relro| access.write && segment.contains(relro.vaddr, 1));
            let relro = relro.map_or(0..0, |relro| self.page.covering(&relro, bias));
            let relro = relro.start..relro.end.clamp(relro.start, zeros_start.max(relro.start));
            let in_large_pages = self.large.as_ref().map_or(0, |large| large.range.len());
            let relro = (relro.start + in_large_pages).min(relro.end)..relro.end;
            let is_worthwhile = relro.len() >= MANY_PAGES * self.page.get();
            request.populate = is_worthwhile && size <= relro.len() + 2 * self.page.get();
            // SAFETY: the caller owns the pages. The tail is in the last of them, which is writable
            // and, as the segment was checked against the file's size, backed by the file.
            unsafe {
                self.platform.map(&request)?;
                if is_worthwhile && !request.populate {
                    let offset =
                        self.first_page_offset(segment) + (relro.start - range.start) as u64;
                    let over = Placement::Over(relro.start);
                    request = MapRequest::of_file(over, relro.len(), first_access, file, offset);
                    request.populate = true;
                    self.platform.map(&request)?;
                }
                if has_tail {
                    ptr::with_exposed_provenance_mut::<u8>(file_end)
                        .write_bytes(0, zeros_start - file_end);
                }
                if first_access != access {
                    self.platform.protect(range.start, size, access)?;
                }
            }
        }
        if zeros_start < range.end {
            // SAFETY: the caller owns the pages.
            unsafe {
                self.platform.map(&MapRequest::zeroed(
                    Placement::Over(zeros_start),
                    range.end - zeros_start,
                    access,
                ))?
            };
        }
        Ok(())
    }

    /// Maps one page of a file that has an identity, if the platform can.
    fn anchor(&self, source: &Source<'_>) -> Result<Option<Pages>, ErrorKind> {
        let &Source::File(OpenFile { file, status: Some(_), .. }) = source else { return Ok(None) };
        let page = MapRequest::of_file(Placement::Anywhere, self.page.get(), Access::NONE, file, 0);
        match Pages::map(self.platform, &page) {
            Err(OsError::Unsupported) => Ok(None),
            outcome => outcome.map(Some).map_err(unmappable),
        }
    }

    fn copy(&self, source: &Source<'_>) -> Result<(Pages, usize), ErrorKind> {
        let pages =
            Pages::zeroed(self.platform, self.placement, self.room()).map_err(unmappable)?;
        let bias = self.bias_in(&pages);
        for segment in self.loads().filter(|segment| segment.file_size != 0) {
            let (start, size) = (segment.vaddr.in_memory(bias), segment.file_size as usize);
            let written = self.page.around(start..start + size);
            self.platform.prepare_to_write(written.start, written.len());
            // SAFETY: the segment is inside `pages`, which are initialised and ours alone.
            let memory =
                unsafe { slice::from_raw_parts_mut(ptr::with_exposed_provenance_mut(start), size) };
            source.read_all(segment.offset, memory, Part::Segment)?;
            if segment.permissions.execute {
                arch::code_was_written(memory);
            }
        }
        // SAFETY: the pages are ours, and nothing uses them yet.
        unsafe {
            self.platform.protect(pages.start, pages.size, Access::NONE).map_err(unmappable)?;
            protect_segments(self.platform, self.segments, bias, access_of)?;
        }
        Ok((pages, bias))
    }
}

impl Object {
    /// Faults in at once the data after RELRO, if relocation is going to write nearly all its pages.
    pub(crate) fn prepare_data(&self) -> Option<()> {
        /// With this many relocations to the average page, few pages have none.
        const DENSE: usize = 16;
        let (table, page) = (self.dynamic.relocations().ok()?, PageSize::of(self.loader.platform));
        // Linkers sort the relative ones by address.
        let address = |index| Some(table.clone().nth(index)?.address);
        let (count, relro) = (
            self.dynamic.relative_count() as usize,
            self.elf().segments().find(SegmentKind::RELRO)?,
        );
        let (mut first, mut step) = (count, count);
        while step != 0 {
            match first.checked_sub(step).filter(|&earlier| address(earlier) >= Some(relro.end())) {
                Some(earlier) => first = earlier,
                None => step /= 2,
            }
        }
        let (start, last) = (address(first)?, address(count.checked_sub(1)?)?);
        self.writable_segment(start, last.0.checked_sub(start.0)? as usize).ok()?;
        let pages = page.around(start.in_memory(self.bias)..last.in_memory(self.bias));
        (MANY_PAGES..=(count - first) / DENSE)
            .contains(&(pages.len() / page.get()))
            .then(|| self.loader.platform.prepare_to_write(pages.start, pages.len()))
    }
}
