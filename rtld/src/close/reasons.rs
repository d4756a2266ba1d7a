//! Says why a library is still loaded.

use alloc::vec::Vec;
use core::ffi::c_void;
use core::fmt;

use crate::open::Handle;
use crate::state::{Loader, Object};
use crate::support::{ByteString, List, TryVec};

/// What became of a library that was closed. It prints as one line.
#[derive(Debug, PartialEq, Eq)]
pub enum Closed {
    /// Its finalisers have run, and it is unmapped. One that the system's loader loaded has been
    /// closed there, and stays if it is part of glibc or the host also has it open.
    Unloaded,
    /// It stays, for these reasons.
    Kept(Vec<Retention>),
}

/// A reason for a library to stay loaded.
#[derive(Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Retention {
    /// This many handles are open.
    Handles(usize),
    /// The library at this path depends on it.
    NeededBy(ByteString),
    /// The library at this path is bound to one of its symbols.
    BoundBy(ByteString),
    /// This many of its `thread_local` objects have yet to be destroyed by their threads.
    ThreadDestructors(usize),
    /// It was opened with `RTLD_NODELETE`, or linked with `-z nodelete`.
    NoDelete,
    /// The program started with it, or the system's loader loaded it.
    PartOfTheProgram,
    /// Nothing holds it, and it goes at the end of the next open or close. Its last thread has just
    /// exited, or it was closed from a finaliser, a resolver or a `dl_iterate_phdr` callback.
    Postponed,
}

impl Handle {
    /// Closes the library, and says whether that unloaded it.
    pub fn close(self) -> Closed {
        self.object.loader.operate(|| {
            // This keeps the address, which is the C handle, from passing to another library.
            let object = (*self.object).clone();
            drop(self);
            object.loader.why_loaded(core::ptr::without_provenance_mut(object.address()))
        })
    }
}

impl Loader {
    /// Why the library that has, or had, the C handle `handle` is loaded. Once it is unloaded, a later
    /// library may get the same handle.
    pub fn why_loaded(&'static self, handle: *mut c_void) -> Closed {
        let Some(mut found) = self.reasons(handle.addr()) else { return Closed::Unloaded };
        let mut reasons = Vec::new();
        // Short of memory, a shorter list is still true.
        let _ = found.drain(..).try_for_each(|reason| reasons.try_push(reason));
        Closed::Kept(reasons)
    }

    fn reasons(&'static self, handle: usize) -> Option<List<Retention>> {
        let tables = self.tables();
        let object = tables.object_by_handle(handle)?;
        let (links, mut reasons) = (object.links(&tables), List::new());
        let mut add = |applies: bool, reason| applies && reasons.try_push(reason).is_ok();
        if object.is_hosts() || object.is_startup() {
            add(true, Retention::PartOfTheProgram);
            return Some(reasons);
        }
        add(links.opens.get() != 0, Retention::Handles(links.opens.get()));
        add(links.pins.get() != 0, Retention::ThreadDestructors(links.pins.get()));
        add(links.permanent.get(), Retention::NoDelete);
        let path = |holder: &Object| ByteString::or_empty(holder.path().to_bytes());
        for holder in tables.objects.borrow().iter().filter(|holder| **holder != object) {
            let theirs = holder.links(&tables);
            if theirs.needed.borrow().contains(&object) {
                add(true, Retention::NeededBy(path(holder)));
            } else if theirs.bound.borrow().contains(&object) {
                add(true, Retention::BoundBy(path(holder)));
            }
        }
        add(links.doubted.get(), Retention::Postponed);
        Some(reasons)
    }
}

impl fmt::Display for Closed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self::Kept(reasons) = self else { return f.write_str("unloaded") };
        f.write_str("still loaded")?;
        reasons.iter().enumerate().try_for_each(|(index, reason)| {
            write!(f, "{} {reason}", if index == 0 { ':' } else { ';' })
        })
    }
}

impl fmt::Display for Retention {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let plural = |count: &usize| if *count == 1 { "" } else { "s" };
        match self {
            Self::Handles(count) => write!(f, "{count} open handle{}", plural(count)),
            Self::NeededBy(path) => write!(f, "needed by {path}"),
            Self::BoundBy(path) => write!(f, "{path} is bound to its symbols"),
            Self::ThreadDestructors(count) => {
                write!(f, "{count} pending thread_local destructor{}", plural(count))
            }
            Self::NoDelete => f.write_str("marked NODELETE"),
            Self::PartOfTheProgram => f.write_str("part of the host program"),
            Self::Postponed => f.write_str("its unloading is postponed"),
        }
    }
}
