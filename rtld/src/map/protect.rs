//! The permissions of pages: those of the segments, and RELRO.

use core::ops::Range;

use underpin_elf::{Segment, SegmentKind, Segments};

use crate::arch;
use crate::error::{AddressUse, ErrorKind};
use crate::platform::{Access, Platform};
use crate::state::Object;
use crate::support::{PageSize, unmappable};

pub(crate) fn access_of(segment: &Segment) -> Access {
    let underpin_elf::Permissions { read, write, execute } = segment.permissions;
    Access { read, write, execute }
}

/// Gives each segment the access that `choose` picks. A page that segments share, as happens when
/// the file was linked for smaller pages, gets what any of them needs.
///
/// # Safety
///
/// The caller owns the segments at `bias`, and nothing needs an access that this takes away.
pub(crate) unsafe fn protect_segments(
    platform: &dyn Platform,
    segments: Segments<'_>,
    bias: usize,
    choose: fn(&Segment) -> Access,
) -> Result<(), ErrorKind> {
    let page = PageSize::of(platform);
    // SAFETY: each range is part of a segment, for which the caller vouches.
    let protect =
        |start, size, access| unsafe { platform.protect(start, size, access) }.map_err(unmappable);
    let (mut previous_end, mut previous) = (0, Access::NONE);
    for segment in segments.loads().filter(|segment| segment.mem_size != 0) {
        let (range, mut access) = (page.covering(&segment, bias), choose(&segment));
        protect(range.start, range.len(), access)?;
        if range.start < previous_end {
            let Access { read, write, execute } = previous;
            let both = Access {
                read: read | access.read,
                write: write | access.write,
                execute: execute | access.execute,
            };
            protect(range.start, page.get(), both)?;
            if range.end == previous_end {
                access = both;
            }
        }
        (previous_end, previous) = (range.end, access);
    }
    Ok(())
}

impl Object {
    /// Runs `write` with every segment writable, if the object has text relocations.
    ///
    /// # Safety
    ///
    /// None of the object's code is running, and its RELRO is not yet protected.
    pub(crate) unsafe fn with_writable_text<T>(
        &self,
        write: impl FnOnce() -> T,
    ) -> Result<T, ErrorKind> {
        if !self.flags.text_relocations {
            return Ok(write());
        }
        let (platform, segments) = (self.loader.platform, self.elf().segments());
        // SAFETY: the caller vouches that nothing executes the segments meanwhile.
        unsafe { protect_segments(platform, segments, self.bias, |_| Access::READ_WRITE)? };
        let outcome = write();
        for code in segments.loads().filter(|segment| segment.permissions.execute) {
            arch::code_was_written(self.elf().bytes(code.vaddr, code.mem_size).unwrap_or_default());
        }
        // SAFETY: this restores what the file asks for.
        unsafe { protect_segments(platform, segments, self.bias, access_of)? };
        Ok(outcome)
    }

    /// Turns branch target identification on, if all the object's code was built for it.
    ///
    /// # Safety
    ///
    /// The object's text will not be made writable again.
    pub(crate) unsafe fn guard_branches(&self) -> Result<(), ErrorKind> {
        if !cfg!(target_arch = "aarch64") || !self.elf().marks_branch_targets() {
            return Ok(());
        }
        let (platform, segments) = (self.loader.platform, self.elf().segments());
        let page = PageSize::of(platform);
        for code in segments.loads().filter(|segment| segment.permissions.execute) {
            let pages = page.covering(&code, self.bias);
            // A page that it shares, in a file for smaller pages, needs the other segment's access.
            let shares = |other: Segment| {
                let theirs = page.covering(&other, self.bias);
                other != code && theirs.start < pages.end && pages.start < theirs.end
            };
            if !segments.loads().any(shares) {
                // SAFETY: the pages are this segment's alone, and the file says that it has the marks.
                unsafe { platform.guard_branches(pages.start, pages.len(), access_of(&code)) }
                    .map_err(unmappable)?;
            }
        }
        Ok(())
    }

    /// The pages that become read-only after relocation.
    pub(crate) fn relro(&self) -> Result<Range<usize>, ErrorKind> {
        let (segments, page) = (self.elf().segments(), PageSize::of(self.loader.platform));
        let Some(relro) = segments.find(SegmentKind::RELRO).filter(|relro| relro.mem_size != 0)
        else {
            return Ok(0..0);
        };
        let (start, end) = (relro.vaddr.in_memory(self.bias), relro.end().in_memory(self.bias));
        let is_writable = |segment: &Segment| segment.permissions.write;
        if !segments.containing(relro.vaddr, 1).is_some_and(|segment| is_writable(&segment))
            || !(start..=page.up(self.range().end)).contains(&end)
            || segments
                .loads()
                .any(|segment| !is_writable(&segment) && relro.contains(segment.vaddr, 1))
        {
            return Err(ErrorKind::BadAddress(AddressUse::Relro, relro.vaddr));
        }
        // The last page is left alone if it is partly data, and the first if it is partly another segment.
        let shares_first_page = segments.loads().any(|other| {
            other.end() <= relro.vaddr && page.covering(&other, self.bias).contains(&start)
        });
        Ok(if shares_first_page { page.up(start) } else { page.down(start) }..page.down(end))
    }

    /// # Safety
    ///
    /// The object is fully relocated.
    pub(crate) unsafe fn protect_relro(&self) -> Result<(), ErrorKind> {
        let pages = self.relro()?;
        if pages.is_empty() {
            return Ok(());
        }
        // SAFETY: `relro` checked that the pages are the object's, and only relocation writes them.
        unsafe { self.loader.platform.protect(pages.start, pages.len(), Access::READ) }
            .map_err(unmappable)
    }
}
