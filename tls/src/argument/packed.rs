//! The argument of a dynamic descriptor, where a word has 64 bits: the module's index is its high half
//! and the variable's offset its low half. So a descriptor owns no memory.

use crate::{Error, Runtime, System};

/// What a module keeps for its descriptors.
#[derive(Debug)]
pub(crate) struct Arguments;

impl Arguments {
    pub const fn new() -> Self {
        Self
    }

    /// The argument for the variable at `offset` in the module at `index`.
    #[inline(always)]
    pub fn get(&self, _runtime: &Runtime, index: usize, offset: i32) -> Result<usize, Error> {
        Ok(index << 32 | offset as u32 as usize)
    }

    /// The index and the offset again.
    ///
    /// # Safety
    /// There is nothing to uphold with this size of word.
    #[inline(always)]
    pub unsafe fn read(argument: usize) -> (usize, i32) {
        (argument >> 32, argument as i32)
    }

    /// # Safety
    /// As for [`read`](Self::read).
    #[inline(always)]
    pub unsafe fn free(&mut self, _system: &dyn System) {}
}
