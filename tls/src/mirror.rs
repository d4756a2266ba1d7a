//! A copy of each thread's table in glibc's format. Profilers that may call nothing, such as those in
//! eBPF, find a variable through that by hand.
//!
//! Its entries are pairs of words. The first has the number of modules, and the thread's control block
//! points to the second. From there on, a module's id is the index of the pair that starts with its block.
//! The second has glibc's generation, for which we give the number again: a debugger that compares an
//! id with that never reads past the end.

use core::iter;
use core::ptr::{self, NonNull};
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::{Relaxed, Release};

use crate::Runtime;

/// The second word stays null: glibc would free what it points to.
pub(crate) type Pair = [AtomicPtr<u8>; 2];

/// How many pairs come before the first module's.
pub(crate) const HEAD: usize = 2;

/// What glibc has in the place of a block that the thread has not been given.
const NO_BLOCK: *mut u8 = ptr::without_provenance_mut(usize::MAX);

/// Shows `block` in `pair`, or with null that there is none.
pub(crate) fn show(pair: &Pair, block: *mut u8) {
    pair[0].store(if block.is_null() { NO_BLOCK } else { block }, Relaxed);
}

impl Runtime {
    /// Gives each thread such a copy, and keeps its address at `offset` from the thread pointer.
    ///
    /// # Safety
    /// The runtime is going to own the threads, and has none yet. The word is in the thread block.
    #[doc(hidden)]
    pub unsafe fn mirror_tables(&self, offset: isize) {
        self.lock_modules().registry.mirror = Some(offset);
    }
}

/// Fills the zeroed `pairs` with `blocks`, and shows them through `word`.
///
/// # Safety
/// `word` is an aligned pointer, which others only read.
pub(crate) unsafe fn publish(
    pairs: &[Pair],
    blocks: impl Iterator<Item = *mut u8>,
    word: NonNull<u8>,
) {
    let (head, modules) = pairs.split_at(HEAD);
    head.iter().for_each(|pair| pair[0].store(ptr::without_provenance_mut(modules.len()), Relaxed));
    let blocks = blocks.chain(iter::repeat(ptr::null_mut()));
    modules.iter().zip(blocks).for_each(|(pair, block)| show(pair, block));
    // SAFETY: by the contract.
    unsafe { word.cast::<AtomicPtr<Pair>>().as_ref() }
        .store(pairs[1..].as_ptr().cast_mut(), Release);
}
