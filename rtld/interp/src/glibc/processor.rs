//! Takes over what glibc's loader found out about the processor, before `underpin run` took the
//! process from it. Asking again takes hundreds of `cpuid` instructions, and a hypervisor traps each.

use core::ptr;

use super::GLIBC;
use super::layout::Facts;

/// `_dl_hwcap`, which comes just before the pointer to the auxiliary vector.
const HWCAP: usize = Facts::AUXILIARY_VECTOR - size_of::<usize>();

/// Copies the findings from `first`, that loader's `_rtld_global_ro`. glibc's resolver sees that the
/// processor is known, and does nothing.
///
/// # Safety
///
/// It follows [`super::prepare`]. The helper is a second copy of that loader, and not yet relocated.
pub unsafe fn inherit(first: &[u8]) {
    let Some(facts) = GLIBC.get().map(|glibc| glibc.facts) else { return };
    if first.len() != facts.memory.size {
        return;
    }
    let word = |offset| offset..offset + size_of::<usize>();
    let features = word(Facts::AUXILIARY_VECTOR).end..facts.tls_size;
    for field in [word(Facts::LEAST_SIGNAL_STACK), word(HWCAP), features] {
        let (from, to) = (&first[field.clone()], facts.memory.field::<u8>(field.start));
        // SAFETY: the two structures are alike, and RELRO is still writable.
        unsafe { ptr::copy_nonoverlapping(from.as_ptr(), to, from.len()) };
    }
}
