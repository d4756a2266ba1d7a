//! What each open asks about the libraries that the host has opened. It is read once, and kept until
//! glibc's list next changes.

use core::cell::{Cell, OnceCell};
use core::ops::ControlFlow;

use underpin_elf::DynamicSymbols;

use super::libraries::{identity_of, soname};
use super::system_loader::{self, Listed};
use super::{LOADER, startup};
use crate::platform::FileIdentity;
use crate::state::Guarded;
use crate::support::List;

/// The summaries of glibc's libraries after the start-up objects, in order. A walk takes them out, so
/// one that begins meanwhile starts afresh.
static KEPT: Guarded<Cell<(Counts, List<Summary>)>> =
    Guarded::new(Cell::new(([0; 2], List::new())));

/// glibc's counts of loads and unloads. The second is not enough: loads by `dlmopen` can lower it.
type Counts = [u64; 2];

#[derive(Default)]
struct Summary {
    /// These point into the library, and are read only while it is listed.
    tables: OnceCell<(Option<&'static [u8]>, Option<DynamicSymbols<'static>>)>,
    identity: OnceCell<FileIdentity>,
}

/// A library in glibc's list.
pub(super) struct Summarised<'a> {
    pub listed: &'a Listed<'a>,
    summary: &'a Summary,
}

impl Summarised<'_> {
    fn tables(&self) -> &(Option<&[u8]>, Option<DynamicSymbols<'_>>) {
        self.summary.tables.get_or_init(|| {
            // SAFETY: the summary is not used once the object has gone.
            let dynamic = unsafe { self.listed.lasting_dynamic() };
            (soname(dynamic.as_ref()), dynamic.and_then(|it| it.symbols().ok()))
        })
    }

    pub fn soname(&self) -> Option<&[u8]> {
        self.tables().0
    }

    pub fn symbols(&self) -> Option<&DynamicSymbols<'_>> {
        self.tables().1.as_ref()
    }

    /// Whether it was loaded from the file with this `identity`.
    pub fn is_file(&self, identity: FileIdentity) -> bool {
        // A file that has replaced the library's may itself be gone, and its identity another's.
        let read = || identity_of(self.listed.path());
        match self.summary.identity.get() {
            Some(&known) => known == identity && read() == Some(identity),
            None => read().is_some_and(|it| *self.summary.identity.get_or_init(|| it) == identity),
        }
    }
}

/// [`system_loader::walk`], with summaries.
pub(super) fn walk<T>(
    first: usize,
    mut visit: impl FnMut(usize, &Summarised<'_>) -> ControlFlow<T>,
) -> Option<T> {
    let (mut counts, mut summaries) = KEPT.get(&LOADER.tables()).take();
    let outcome = system_loader::walk(first, |position, listed| {
        let now = [listed.0.added, listed.0.removed];
        if core::mem::replace(&mut counts, now) != now {
            summaries.clear();
        }
        let index = position.checked_sub(startup::count());
        if index == Some(summaries.len()) {
            // Short of memory, it is read again next time.
            let _ = summaries.try_push(Summary::default());
        }
        match index.and_then(|index| summaries.get(index)) {
            Some(summary) => visit(position, &Summarised { listed, summary }),
            None => visit(position, &Summarised { listed, summary: &Summary::default() }),
        }
    });
    KEPT.get(&LOADER.tables()).set((counts, summaries));
    outcome
}
