//! Objects that are already in memory: the only way for a raw address to enter the model.

use core::{marker::PhantomData, ptr, ptr::NonNull, slice};

use crate::elf::Source;
use crate::error::Result;
use crate::span::Span;
use crate::{Class, Elf, Error, Header, Machine, Part, Segment, Segments, segment};

/// Stands for the promise that was made to [`Elf::from_image`].
#[derive(Clone, Copy, Debug)]
pub(crate) struct Image<'a> {
    bias: usize,
    mapping: PhantomData<&'a [u8]>,
}

impl<'a> Image<'a> {
    #[inline]
    pub(crate) fn bias(self) -> usize {
        self.bias
    }

    /// The memory of `segment`, which is one of this image's own readable `PT_LOAD` segments.
    pub(crate) fn span(self, segment: &Segment) -> Option<Span<'a>> {
        let start = ptr::with_exposed_provenance_mut(segment.vaddr.in_memory(self.bias));
        let (start, len) = (NonNull::new(start)?, usize::try_from(segment.mem_size).ok()?);
        // SAFETY: the caller of `from_image` vouched for each such segment, for `'a`.
        Some(unsafe { Span::from_raw(start, len) })
    }
}

impl<'a> Segments<'a> {
    /// The program headers of an object in this process, as `dl_iterate_phdr` and the auxiliary
    /// vector give them.
    ///
    /// # Safety
    ///
    /// `table` points to `count` program headers of the native class, unchanged for `'a`.
    #[inline]
    pub unsafe fn from_raw(table: *const u8, count: usize) -> Self {
        let len = count * segment::entry_size(Class::NATIVE);
        // SAFETY: the caller vouches for the table; an empty one may have any pointer.
        let table = if len == 0 { &[] } else { unsafe { slice::from_raw_parts(table, len) } };
        Self::new(Class::NATIVE, table)
    }
}

impl<'a> Elf<'a> {
    /// An object of this architecture, mapped `bias` bytes above its link-time addresses. Its
    /// contents need not be trusted: every read is checked against `segments`.
    ///
    /// # Safety
    ///
    /// Each `PT_LOAD` segment with read permission is mapped there, whole and readable, for `'a`.
    /// Nothing writes a byte while the result is reading it, or while a slice or string that the
    /// result returned covers it.
    #[inline]
    pub unsafe fn from_image(bias: usize, segments: Segments<'a>) -> Self {
        let source = Source::Image(Image { bias, mapping: PhantomData });
        Self { source, machine: Machine::NATIVE, segments }
    }

    /// An object found by its mapped ELF header, such as the vDSO or `__ehdr_start`.
    ///
    /// # Safety
    ///
    /// `start` is where a loader mapped the first byte of an object, with the program headers in
    /// the same segment, and the contract of [`Elf::from_image`] holds for that object.
    pub unsafe fn from_mapped_header(start: *const u8) -> Result<Self> {
        // SAFETY: the header is mapped, and in either class program headers follow it.
        let header = Header::parse(unsafe { slice::from_raw_parts(start, Header::MAX_SIZE) })?;
        let at = header.program_headers()?;
        let (offset, len) = (at.start as usize, (at.end - at.start) as usize);
        // SAFETY: the caller vouches that the program headers are mapped with the header.
        let table = unsafe { slice::from_raw_parts(start.add(offset), len) };
        let segments = Segments::new(header.class, table);
        let first = segments.loads().find(|segment| segment.offset == 0);
        let first = first.ok_or(Error::Malformed(Part::Header, "no segment maps it"))?;
        let bias = start.expose_provenance().wrapping_sub(first.vaddr.0 as usize);
        // SAFETY: the caller upholds this contract too.
        Ok(unsafe { Self::from_image(bias, segments) })
    }
}
