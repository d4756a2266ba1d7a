//! Page arithmetic, and pages that have an owner.

use core::ops::Range;
use core::ptr::{self, NonNull};

use underpin_elf::Segment;

use crate::error::ErrorKind;
use crate::platform::{Access, MapRequest, OsError, Placement, Platform};

#[derive(Clone, Copy)]
pub(crate) struct PageSize(usize);

impl PageSize {
    pub fn of(platform: &dyn Platform) -> Self {
        Self(platform.page_size())
    }

    pub fn get(self) -> usize {
        self.0
    }

    pub fn offset(self, address: usize) -> usize {
        address & (self.0 - 1)
    }

    pub fn down(self, address: usize) -> usize {
        address - self.offset(address)
    }

    pub fn up(self, address: usize) -> usize {
        self.down(address.saturating_add(self.0 - 1))
    }

    pub fn around(self, range: Range<usize>) -> Range<usize> {
        self.down(range.start)..self.up(range.end)
    }

    /// The pages that hold any of `segment`.
    pub fn covering(self, segment: &Segment, bias: usize) -> Range<usize> {
        self.around(segment.vaddr.in_memory(bias)..segment.end().in_memory(bias))
    }
}

pub(crate) fn unmappable(error: OsError) -> ErrorKind {
    match error {
        OsError::OutOfMemory => ErrorKind::OutOfMemory,
        _ => ErrorKind::Unmappable(error),
    }
}

/// Pages that are freed when this is dropped.
pub(crate) struct Pages {
    platform: &'static dyn Platform,
    pub start: usize,
    pub size: usize,
}

impl Pages {
    /// Maps pages where nothing is yet.
    pub fn map(platform: &'static dyn Platform, request: &MapRequest) -> Result<Self, OsError> {
        if let Placement::Over(_) = request.placement {
            return Err(OsError::Unsupported);
        }
        // SAFETY: the request replaces nothing.
        let start = unsafe { platform.map(request)? };
        Ok(Self { platform, start: start.as_ptr().expose_provenance(), size: request.size })
    }

    /// Writable pages, all zero.
    pub fn zeroed(
        platform: &'static dyn Platform,
        placement: Placement,
        size: usize,
    ) -> Result<Self, OsError> {
        match Self::map(platform, &MapRequest::zeroed(placement, size, Access::READ_WRITE)) {
            Err(OsError::Unsupported) if placement == Placement::Anywhere => {
                let start = platform.allocate_pages(size)?;
                // SAFETY: the pages are fresh and writable.
                unsafe { start.write_bytes(0, size) };
                Ok(Self { platform, start: start.as_ptr().expose_provenance(), size })
            }
            outcome => outcome,
        }
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        if let Some(start) = NonNull::new(ptr::with_exposed_provenance_mut(self.start)) {
            // SAFETY: this is one whole allocation, and whatever refers to it is dropped first.
            unsafe { self.platform.free_pages(start, self.size) }
        }
    }
}
