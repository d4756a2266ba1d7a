//! Finds the FDE of an address for other code, as Rust's backtraces ask for every frame.

use super::describe::parse;
use crate::cfi::UsualFde;
use crate::live::cache::{Subject, WORDS};
use crate::live::tables::{Stamp, Tables};
use crate::live::{Unwinder, memory};

/// Where an FDE is, and a `struct dwarf_eh_bases`: the text base, the data base and the function.
type Place = (u64, [u64; 3]);

impl<T: Tables, const SLOTS: usize> Unwinder<T, SLOTS> {
    /// # Safety
    ///
    /// Any code at `pc` stays loaded.
    #[inline(always)]
    pub(crate) unsafe fn find_fde(&self, pc: usize) -> Option<Place> {
        // SAFETY: the caller's promise is the same.
        unsafe {
            match self.cache.read(Subject::Fde.key(pc as u64)) {
                Some((_, [_, stamp, asked, fde, function, ..]))
                    if asked == pc as u64 && self.is_current(pc, Stamp(stamp)) =>
                {
                    Some((fde, [0, 0, function]))
                }
                _ => self.find_fde_in_tables(pc),
            }
        }
    }

    /// # Safety
    ///
    /// As for [`Self::find_fde`].
    #[inline(never)]
    unsafe fn find_fde_in_tables(&self, pc: usize) -> Option<Place> {
        // SAFETY: the caller keeps the code loaded, and so its tables.
        let found = unsafe { self.find(pc) }.ok()?;
        // SAFETY: as above.
        let bases = found.bases(unsafe {
            match UsualFde::at(memory(), found.fde) {
                Some(fde) => fde.function,
                None => parse(found.fde, &found.bases(0)).ok()?.bases.function,
            }
        });
        if found.stamp.is_known() && (bases.text, bases.data) == (0, 0) {
            let mut words = [0; WORDS];
            words[1..5].copy_from_slice(&[found.stamp.0, pc as u64, found.fde, bases.function]);
            self.cache.write(Subject::Fde.key(pc as u64), 0, &words);
        }
        Some((found.fde, [bases.text, bases.data, bases.function]))
    }
}
