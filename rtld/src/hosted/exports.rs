//! Points some of libc's exports at functions of ours, in this process's copy of its symbol table.
//! What glibc binds from then on, for a library that it opens or for `dlsym`, gets those.
//!
//! Such an entry's size keeps libc's own value, negated so that `dladdr` finds no address within it.
//! Another copy of this loader, which has been bound to our function, finds glibc's there.

use core::ptr;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use underpin_elf::Wanted;

use crate::glibc::Library;
use crate::linux;
use crate::map::protect::access_of;
use crate::platform::Access;

/// An `Elf64_Sym`: its name and kind, its value, and its size.
type Entry = [AtomicUsize; 3];

fn entry(libc: &Library<'static>, name: &[u8], version: Wanted<'_>) -> Option<&'static Entry> {
    // SAFETY: the table is aligned and stays mapped. Others only read it, a whole word at a time.
    unsafe { ptr::with_exposed_provenance::<Entry>(libc.symbol_entry(name, version)?).as_ref() }
}

/// libc's own function, if `imported` is one that has been put in the place of its export `name`.
pub(super) fn original(libc: &Library<'static>, name: &[u8], imported: usize) -> Option<usize> {
    let [_, value, size] =
        (!libc.holds(imported)).then(|| entry(libc, name, Wanted::Default))??;
    let is_it = value.load(Acquire).wrapping_add(libc.bias()) == imported;
    is_it.then(|| libc.bias().wrapping_sub(size.load(Acquire)))
}

/// For each name and two functions, makes the export lead to the second if it now leads to the first.
/// Otherwise the first is an interposer's, which might come to call ours and be called by it in turn.
/// Where libc's pages cannot be written, nothing changes.
///
/// # Safety
///
/// The caller holds the load lock, and each second function can take the place of the first for good.
pub(super) unsafe fn replace<const N: usize>(
    libc: &Library<'static>,
    changes: [(&[u8], usize, usize); N],
) -> Option<()> {
    let entries = changes.map(|(name, old, new)| {
        let leads_to_old = |entry: &&Entry| entry[1].load(Relaxed).wrapping_add(libc.bias()) == old;
        [Wanted::Default, Wanted::Oldest]
            .map(|it| Some((entry(libc, name, it).filter(leads_to_old)?, old, new)))
    });
    let entries = entries.as_flattened().iter().flatten();
    let addresses = entries.clone().map(|change| ptr::from_ref(change.0).addr());
    let (first, last) = (addresses.clone().min()?, addresses.max()?);
    let (start, access) = (first & !(linux::page_size() - 1), access_of(&libc.segment_at(first)?));
    // SAFETY: the pages are libc's, and lose no access.
    let protect =
        |access| unsafe { linux::protect(start, last + size_of::<Entry>() - start, access, 0) };
    protect(Access { write: true, ..access }).ok()?;
    for &([_, value, size], old, new) in entries {
        if libc.holds(old) {
            size.store(libc.bias().wrapping_sub(old), Release);
        }
        value.store(new.wrapping_sub(libc.bias()), Release);
    }
    protect(access).ok()
}
