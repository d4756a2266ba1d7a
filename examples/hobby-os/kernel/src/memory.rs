//! The memory that ring 3 can read, write and execute, and which of its pages are taken.

use core::ops::Range;
use core::slice;

pub const PAGE: usize = 4096;
pub const USER: Range<usize> = 2 << 20..64 << 20;

/// There is one of these.
pub struct Memory {
    taken: [bool; USER.end / PAGE],
}

impl Memory {
    pub fn new() -> Self {
        Self { taken: [false; _] }
    }

    /// The bytes that a program names, if they are all in user memory.
    pub fn bytes(&mut self, start: usize, size: usize) -> Option<&mut [u8]> {
        let is_inside = USER.contains(&start) && size <= USER.end - start;
        // SAFETY: the memory is mapped, no thread runs while the kernel does, and borrowing `self`
        // keeps two results from overlapping.
        is_inside.then(|| unsafe { slice::from_raw_parts_mut(start as *mut u8, size) })
    }

    /// Takes the first pages that have room for `size` bytes.
    pub fn allocate(&mut self, size: usize) -> Option<usize> {
        USER.step_by(PAGE).find_map(|start| self.allocate_at(start, size))
    }

    pub fn allocate_at(&mut self, start: usize, size: usize) -> Option<usize> {
        self.pages(start, size).filter(|pages| !pages.contains(&true))?.fill(true);
        // Rubbish, to expose whoever counts on zeros.
        self.bytes(start, size)?.fill(0xaa);
        Some(start)
    }

    pub fn free(&mut self, start: usize, size: usize) -> Option<()> {
        self.pages(start, size).filter(|pages| !pages.contains(&false))?.fill(false);
        self.bytes(start, size)?.fill(0xcc); // `int3`, for whoever runs unloaded code
        Some(())
    }

    fn pages(&mut self, start: usize, size: usize) -> Option<&mut [bool]> {
        self.bytes(start, size)?;
        Some(&mut self.taken[start / PAGE..(start + size).div_ceil(PAGE)])
    }
}
