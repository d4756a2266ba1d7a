//! Checks of `page_size`, `allocate_pages`, `free_pages` and `protect`.

use core::mem;
use core::ptr::NonNull;

use super::{Kit, Outcome, Stop, from, require};
use crate::arch;
use crate::platform::{Access, Platform};

/// Pages that are freed when this is dropped. They may overlap others, if the platform is at fault,
/// so they are only ever reached through raw pointers.
pub(super) struct Block {
    platform: &'static dyn Platform,
    pub start: NonNull<u8>,
    size: usize,
}

impl Block {
    pub fn allocate(kit: &Kit<'_>, pages: usize) -> Outcome<Self> {
        let size = pages * kit.page()?;
        let start = kit.platform.allocate_pages(size).map_err(from("allocate_pages"))?;
        // SAFETY: the pages were just allocated.
        unsafe { Self::adopt(kit, start, size) }
    }

    /// # Safety
    ///
    /// The platform has just allocated or mapped these pages, to be read and written.
    pub unsafe fn adopt(kit: &Kit<'_>, start: NonNull<u8>, size: usize) -> Outcome<Self> {
        let block = Self { platform: kit.platform, start, size };
        require(
            block.address().is_multiple_of(kit.page()?),
            "pages do not start on a page boundary",
        )?;
        Ok(block)
    }

    pub fn address(&self) -> usize {
        self.start.as_ptr().expose_provenance()
    }

    pub fn fill(&self, byte: u8) {
        // SAFETY: the pages are ours. No check writes while it has them protected.
        unsafe { self.start.write_bytes(byte, self.size) }
    }

    pub fn byte(&self, offset: usize) -> u8 {
        assert!(offset < self.size);
        // SAFETY: the byte is in the pages. No check reads one that it has made unreadable.
        unsafe { self.start.add(offset).read_volatile() }
    }

    pub fn is_all(&self, byte: u8) -> bool {
        (0..self.size).all(|offset| self.byte(offset) == byte)
    }

    /// # Safety
    ///
    /// The caller does not use an access that this takes away.
    unsafe fn protect(&self, offset: usize, size: usize, access: Access) -> Outcome {
        // SAFETY: the pages are ours, and the caller vouches for their use.
        unsafe { self.platform.protect(self.address() + offset, size, access) }
            .map_err(from("protect"))
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        // SAFETY: this is one whole allocation, and nothing else refers to it.
        unsafe { self.platform.free_pages(self.start, self.size) }
    }
}

impl Kit<'_> {
    /// The page size, if it is fit to compute with.
    pub(super) fn page(&self) -> Outcome<usize> {
        page_size(self).map_err(|_| Stop::Skipped("the page size is wrong"))?;
        Ok(self.platform.page_size())
    }
}

pub(super) fn page_size(kit: &Kit<'_>) -> Outcome {
    let size = kit.platform.page_size();
    require(size.is_power_of_two() && size >= 4096, "page_size must be a power of two from 4096 up")
}

pub(super) fn allocation(kit: &Kit<'_>) -> Outcome {
    let allocate = |pages| Block::allocate(kit, pages);
    let mut blocks = [allocate(1)?, allocate(3)?, allocate(1)?, allocate(16)?, allocate(2)?];
    // The second round has a hole to fill, and shows whether freeing disturbed the neighbours.
    for _ in 0..2 {
        blocks.iter().zip(1..).for_each(|(block, mark)| block.fill(mark));
        require(
            blocks.iter().zip(1..).all(|(block, mark)| block.is_all(mark)),
            "two allocations overlap",
        )?;
        blocks[1] = allocate(2)?;
        blocks[3] = allocate(4)?;
        require(blocks[2].is_all(3), "allocating or freeing changed other pages")?;
    }
    Ok(())
}

pub(super) fn reuse(kit: &Kit<'_>) -> Outcome {
    let pages = (1_usize << 20).div_ceil(kit.page()?);
    let mut previous = Block::allocate(kit, pages)?.address();
    for _ in 0..128 {
        let block = Block::allocate(kit, pages);
        let block =
            block.map_err(|_| Stop::Wrong("memory ran out, though each block was freed"))?;
        if mem::replace(&mut previous, block.address()) == block.address() {
            return Ok(());
        }
    }
    Err(Stop::Skipped("no address was used twice, but memory did not run out"))
}

pub(super) fn refusal(kit: &Kit<'_>) -> Outcome {
    let page = kit.page()?;
    // The first becomes one page if it is cut to 32 bits, and the second overflows when rounded.
    let sizes = [usize::try_from((1 << 62) + page as u64).ok(), Some(page.wrapping_neg())];
    let all_refused =
        sizes.into_iter().flatten().all(|size| kit.platform.allocate_pages(size).is_err());
    require(all_refused, "allocate_pages granted more than the address space")
}

pub(super) fn protection(kit: &Kit<'_>) -> Outcome {
    let (page, block) = (kit.page()?, Block::allocate(kit, 3)?);
    block.fill(0x5a);
    for access in [Access::NONE, Access::READ, Access::READ_WRITE] {
        // SAFETY: until the last round is over, only the outer pages are touched.
        unsafe {
            block.protect(page, page, access)?;
            block.start.add(page - 1).write_volatile(0x5a);
            block.start.add(2 * page).write_volatile(0x5a);
        }
    }
    require(block.is_all(0x5a), "protect changed the contents of pages")?;
    block.fill(0);
    Ok(())
}

pub(super) fn execution(kit: &Kit<'_>) -> Outcome {
    /// At least four bytes that return, in the same words on every architecture.
    #[unsafe(naked)]
    extern "C" fn just_return() {
        core::arch::naked_asm!("ret", "ret", "ret", "ret")
    }

    let block = Block::allocate(kit, 1)?;
    // SAFETY: the page gets a whole function, and is then only executed.
    unsafe {
        let code = block.start.cast::<[u8; 4]>();
        code.write((just_return as *const [u8; 4]).read());
        arch::code_was_written(code.as_ref());
        block.protect(0, block.size, Access { execute: true, ..Access::READ })?;
        mem::transmute::<NonNull<[u8; 4]>, extern "C" fn()>(code)();
    }
    Ok(())
}
