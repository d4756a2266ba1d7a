//! The index of registered FDEs.
//!
//! A registration reaches from some record to the end of its section, so many may share an FDE. It
//! has one entry however many do. The entries of a section form a chain, and each lasts while a
//! registration starts at it or the one before it lasts.
//!
//! libgcc 12 does not read an FDE until a look-up needs to, and some programs fill in its address
//! in between. So an entry is *unsettled* at first, and a look-up that finds nothing reads the
//! unsettled ones again.

use core::alloc::GlobalAlloc;
use core::cell::Cell;
use core::iter;
use core::mem::offset_of;
use core::ops::Range;
use core::ptr::{self, NonNull};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize, fence};

use super::Epoch;
use super::access::{Access, Writer, allocate};
use super::skip_list::{Node, SkipList};
use crate::cfi::EhFrame;
use crate::error::{ErrorKind, Result};
use crate::live::memory;

pub(super) struct Functions {
    /// The entries that cover some code, by its first address.
    by_code: SkipList<Function>,
    /// Every entry, by the address of its FDE.
    by_record: SkipList<()>,
    /// The newest unsettled entry, which links to the others.
    unsettled: AtomicPtr<Node<Function>>,
    /// How often an entry has changed its place in `by_code`, which can make a search miss.
    moves: AtomicUsize,
}

/// An entry that is allocated. The unsafe functions here all need it to stay so.
pub(super) type Entry = NonNull<Node<Function>>;

/// Only the writer touches the cells.
pub(super) struct Function {
    by_record: Node<()>,
    /// Where its code ends. Zero if it covers none, and then it is not in `by_code`.
    end: AtomicUsize,
    /// Whether a look-up has found it, so that the cache may hold something of it.
    used: AtomicBool,
    bases: [u64; 2],
    /// Where its section ended when it was registered. `None` if it was registered alone.
    terminator: Option<usize>,
    next: Cell<Option<Entry>>,
    /// The registrations that start at it, and the entries whose `next` it is.
    holders: Cell<usize>,
    /// While it is unsettled, the next newer and the next older of those that are.
    neighbours: Cell<Option<[Option<Entry>; 2]>>,
}

/// An FDE in memory, and what its `DW_EH_PE_textrel` and `DW_EH_PE_datarel` pointers are added to.
#[derive(Clone, Copy)]
pub(super) struct Record {
    pub(super) address: usize,
    pub(super) bases: [u64; 2],
}

impl Record {
    /// The code that the FDE says it covers now, which is none if its address is null.
    ///
    /// # Safety
    ///
    /// It is still registered.
    unsafe fn code(self) -> Result<Range<usize>> {
        let (address, [text, data]) = (self.address as u64, self.bases);
        // SAFETY: whoever registered it vouched for it.
        let section = EhFrame::at(unsafe { memory() }, address).with_bases(text, data);
        let code = section.fde_at(address)?.range();
        Ok(if code.start == 0 || code.is_empty() { 0..0 } else { code.start as _..code.end as _ })
    }

    /// # Safety
    ///
    /// It is still registered.
    unsafe fn covers(self, pc: usize) -> bool {
        // SAFETY: the caller's promise is the same.
        unsafe { self.code() }.is_ok_and(|code| code.contains(&pc))
    }
}

/// Whether the record at `address` is an FDE, and where the next starts. `None` for a terminator.
///
/// # Safety
///
/// A record or a terminator is there.
pub(super) unsafe fn step_over(address: usize) -> Option<(bool, usize)> {
    let at = |offset| ptr::with_exposed_provenance::<u32>(address.wrapping_add(offset));
    // SAFETY: a record starts with its length, in one of two forms, and then its id.
    unsafe {
        let (id, len) = match at(0).read_unaligned() {
            0 => return None,
            u32::MAX => (12, at(4).cast::<usize>().read_unaligned()),
            len => (4, len as usize),
        };
        Some((at(id).read_unaligned() != 0, address.wrapping_add(id).wrapping_add(len)))
    }
}

impl Function {
    fn record(&self) -> Record {
        Record { address: self.by_record.key(), bases: self.bases }
    }

    fn found(&self) -> Record {
        self.used.store(true, SeqCst);
        self.record()
    }
}

/// # Safety
///
/// The entry stays allocated for `'a`.
unsafe fn function<'a>(entry: Entry) -> &'a Function {
    // SAFETY: the caller's promise is the same.
    unsafe { &entry.as_ref().value }
}

const BY_RECORD: usize = offset_of!(Node<Function>, value.by_record);

/// # Safety
///
/// The node is from `by_record`.
unsafe fn entry_of(node: NonNull<Node<()>>) -> Entry {
    // SAFETY: each of those is a field of an entry, and points into all of it.
    unsafe { node.byte_sub(BY_RECORD).cast() }
}

/// Look-ups.
impl Functions {
    pub(super) const fn new() -> Self {
        Self {
            by_code: SkipList::new(),
            by_record: SkipList::new(),
            unsettled: AtomicPtr::new(ptr::null_mut()),
            moves: AtomicUsize::new(0),
        }
    }

    /// The FDE that covers `pc`. It never waits or allocates.
    ///
    /// # Safety
    ///
    /// `access` is what guards `self`, and the FDEs of code at `pc` stay registered.
    pub(super) unsafe fn find(&self, pc: usize, access: &Access, epoch: &Epoch) -> Option<Record> {
        if self.by_record.is_empty() {
            return None;
        }
        let moves = self.moves.load(Acquire);
        // SAFETY: no entry is freed during a read, a scan or our own write. The last two also keep
        // every FDE that they can reach.
        unsafe {
            access.read(|| self.in_index(pc)).or_else(|| {
                fence(Acquire);
                if self.unsettled.load(Acquire).is_null() && self.moves.load(Acquire) == moves {
                    return None;
                }
                let Some(writer) = access.try_write() else { return access.scan(|| self.scan(pc)) };
                self.recover(&writer);
                self.in_index(pc).or_else(|| self.settle_until(pc, epoch))
            })
        }
    }

    /// # Safety
    ///
    /// No entry is freed during the call, and the FDEs of code at `pc` stay registered.
    unsafe fn in_index(&self, pc: usize) -> Option<Record> {
        // SAFETY: the caller's promise is the same.
        unsafe {
            let node = self.by_code.at_or_before(pc)?.as_ref();
            let indexed = node.key()..node.value.end.load(Acquire);
            (indexed.contains(&pc) && node.value.record().covers(pc)).then(|| node.value.found())
        }
    }

    /// Reads every FDE, for when the index may be behind and someone else is changing it.
    ///
    /// # Safety
    ///
    /// No entry or FDE is freed during the call.
    #[cold]
    unsafe fn scan(&self, pc: usize) -> Option<Record> {
        // SAFETY: the caller's promise is the same.
        unsafe {
            let all = self.by_record.iter().map(|node| function(entry_of(node)));
            let covering = all.filter(|function| function.record().covers(pc));
            covering.max_by_key(|function| function.by_record.serial()).map(Function::found)
        }
    }

    /// Reads unsettled FDEs again, newest first, until one covers `pc`. Those that still have no
    /// address stay unsettled.
    ///
    /// # Safety
    ///
    /// The caller is the writer.
    #[cold]
    unsafe fn settle_until(&self, pc: usize, epoch: &Epoch) -> Option<Record> {
        let mut next = NonNull::new(self.unsettled.load(Relaxed));
        // SAFETY: nothing is deregistered while the caller is the writer.
        unsafe {
            while let Some(entry) = next {
                next = function(entry).neighbours.get().and_then(|[_, older]| older);
                let code = self.read_again(entry, epoch);
                if !code.is_empty() {
                    self.mark_settled(entry);
                }
                if code.contains(&pc) {
                    return Some(function(entry).found());
                }
            }
            // An entry that has moved away may have been hiding the right one.
            self.in_index(pc)
        }
    }
}

/// Changes. For each, the caller is the writer, and has called [`Self::recover`].
impl Functions {
    /// Registers the FDE at `start` if `alone`, and otherwise every FDE from there to a terminator.
    /// Gives the first one's entry, to be [released](Self::release). A failure leaves no trace.
    ///
    /// # Safety
    ///
    /// The records are well formed, and stay until they are released.
    pub(super) unsafe fn hold(
        &self,
        start: Record,
        alone: bool,
        (writer, allocator): (&Writer<'_>, &impl GlobalAlloc),
        epoch: &Epoch,
    ) -> Result<Option<Entry>> {
        // SAFETY: the caller vouches for the records. A new entry is ours alone until it is linked,
        // and no other is freed while the caller is the writer.
        unsafe {
            let (stop, shared) = match alone {
                true => (start.address + 1, None),
                false => self.first_shared(start),
            };
            let terminator = shared.map_or(Some(stop), |entry| function(entry).terminator);
            let terminator = terminator.filter(|_| !alone);

            let first = Cell::new(None);
            let made = Self::make_chain(&first, start, stop, terminator, (writer, allocator));
            let chain = || iter::successors(first.get(), |&entry| function(entry).next.get());
            if let Err(error) = made {
                chain().for_each(|entry| writer.retire(entry));
                return Err(error);
            }
            for entry in chain() {
                self.by_record.insert(entry.byte_add(BY_RECORD).cast());
                self.mark_unsettled(entry);
                self.place(entry, epoch);
            }

            let Some(shared) = shared else { return Ok(first.get()) };
            function(shared).holders.update(|holders| holders + 1);
            if let Some(last) = chain().last() {
                function(last).next.set(Some(shared));
                return Ok(first.get());
            }
            // To its owner this is a new registration, and the FDE may have been written again.
            self.mark_unsettled(shared);
            self.read_again(shared, epoch);
            if function(shared).used.load(SeqCst) {
                epoch.renew();
            }
            Ok(Some(shared))
        }
    }

    /// The first FDE from `start` whose entry leads to the end of the section as that is now, with
    /// its address; or else the address of the terminator.
    unsafe fn first_shared(&self, start: Record) -> (usize, Option<Entry>) {
        let mut address = start.address;
        // SAFETY: as in `hold`. If a section has grown, a record is where its terminator was.
        unsafe {
            while let Some((is_fde, next)) = step_over(address) {
                if is_fde
                    && let Some(entry) = self.by_record.get(address).map(|node| entry_of(node))
                    && function(entry).bases == start.bases
                    && function(entry).terminator.is_some_and(|end| step_over(end).is_none())
                {
                    return (address, Some(entry));
                }
                address = next;
            }
        }
        (address, None)
    }

    /// Hangs from `first` an entry, in no list yet, for each FDE from `start` up to `stop`.
    unsafe fn make_chain(
        first: &Cell<Option<Entry>>,
        mut record: Record,
        stop: usize,
        terminator: Option<usize>,
        (writer, allocator): (&Writer<'_>, &impl GlobalAlloc),
    ) -> Result<()> {
        let mut link = first;
        // SAFETY: as in `hold`.
        unsafe {
            while record.address < stop
                && let Some((is_fde, next)) = step_over(record.address)
            {
                if is_fde {
                    let (code, serial) = (record.code()?, writer.next_serial());
                    let value = Function {
                        by_record: Node::new(record.address, serial, ()),
                        end: AtomicUsize::new(code.end),
                        used: AtomicBool::new(false),
                        bases: record.bases,
                        terminator,
                        next: Cell::new(None),
                        holders: Cell::new(1),
                        neighbours: Cell::new(None),
                    };
                    let entry = allocate(allocator, Node::new(code.start, serial, value));
                    let entry = entry.ok_or(ErrorKind::OutOfMemory.at(record.address as u64))?;
                    link.set(Some(entry));
                    link = &function(entry).next;
                }
                record.address = next;
            }
        }
        Ok(())
    }

    /// Undoes [`Self::hold`]. It reads no FDE.
    ///
    /// # Safety
    ///
    /// `next` is what that gave, and is released once.
    pub(super) unsafe fn release(
        &self,
        mut next: Option<Entry>,
        writer: &Writer<'_>,
        epoch: &Epoch,
    ) {
        let mut used = false;
        // SAFETY: an entry that has a holder is allocated, and it is unlinked before it is retired.
        unsafe {
            while let Some(entry) = next {
                let function = function(entry);
                function.holders.update(|holders| holders - 1);
                if function.holders.get() != 0 {
                    break;
                }
                self.mark_settled(entry);
                self.by_code.remove(entry.as_ref());
                self.by_record.remove(&function.by_record);
                used |= function.used.load(SeqCst);
                next = function.next.get();
                writer.retire(entry);
            }
        }
        if used {
            epoch.renew();
        }
    }

    /// Whether the last function that starts before the end of `code` reaches into it.
    pub(super) unsafe fn overlap(&self, code: &Range<usize>) -> bool {
        // SAFETY: no entry is freed while the caller is the writer.
        unsafe {
            let last = self.by_code.at_or_before(code.end.wrapping_sub(1));
            last.is_some_and(|entry| function(entry).end.load(Relaxed) > code.start)
        }
    }

    /// Puts in `by_code` an entry that is not there, unless it covers nothing.
    unsafe fn place(&self, entry: Entry, epoch: &Epoch) {
        // SAFETY: no entry is freed while the caller is the writer.
        unsafe {
            let code = entry.as_ref().key()..function(entry).end.load(Relaxed);
            if code.is_empty() {
                return;
            }
            let [before, after] = self.by_code.insert(entry);
            // It may hide an older FDE that the cache has seen.
            if before.is_some_and(|before| function(before).end.load(Relaxed) > code.start)
                || after.is_some_and(|after| after.as_ref().key() < code.end)
            {
                epoch.renew();
            }
        }
    }

    /// Moves an unsettled entry to the code that its FDE covers now, and gives that.
    unsafe fn read_again(&self, entry: Entry, epoch: &Epoch) -> Range<usize> {
        // SAFETY: the entry and its FDE stay while the caller is the writer.
        unsafe {
            let (node, function) = (entry.as_ref(), function(entry));
            let code = function.record().code().unwrap_or(0..0);
            if code != (node.key()..function.end.load(Relaxed)) {
                // A search that sees any part of the move must also see that the entry is unsettled.
                fence(Release);
                self.by_code.remove(node);
                node.set_key(code.start);
                function.end.store(code.end, Release);
                self.place(entry, epoch);
                self.moves.fetch_add(1, Release);
                if function.used.load(SeqCst) {
                    epoch.renew();
                }
            }
            code
        }
    }

    /// Makes an entry the newest of the unsettled ones.
    unsafe fn mark_unsettled(&self, entry: Entry) {
        let older = NonNull::new(self.unsettled.load(Relaxed));
        if older == Some(entry) {
            return;
        }
        // SAFETY: no entry is freed while the caller is the writer.
        unsafe {
            self.mark_settled(entry);
            function(entry).neighbours.set(Some([None, older]));
            Self::set_neighbour(older, 0, Some(entry));
        }
        self.unsettled.store(entry.as_ptr(), Release);
    }

    unsafe fn mark_settled(&self, entry: Entry) {
        // SAFETY: no entry is freed while the caller is the writer.
        unsafe {
            let Some([newer, older]) = function(entry).neighbours.take() else { return };
            Self::set_neighbour(older, 0, newer);
            Self::set_neighbour(newer, 1, older);
            if newer.is_none() {
                self.unsettled.store(older.map_or(ptr::null_mut(), NonNull::as_ptr), Release);
            }
        }
    }

    unsafe fn set_neighbour(entry: Option<Entry>, side: usize, neighbour: Option<Entry>) {
        // SAFETY: no entry is freed while the caller is the writer.
        if let Some(cell) = entry.map(|entry| unsafe { &function(entry).neighbours })
            && let Some(mut neighbours) = cell.get()
        {
            neighbours[side] = neighbour;
            cell.set(Some(neighbours));
        }
    }

    /// Mends what a writer was changing when a `fork` left it behind. The skip lists are whole
    /// wherever it stopped, but the unsettled list may not be, and an entry may be out of `by_code`.
    ///
    /// # Safety
    ///
    /// `writer` is of the [`Access`] that guards `self`.
    pub(super) unsafe fn recover(&self, writer: &Writer<'_>) {
        if !writer.took_over {
            return;
        }
        let mut older = None;
        // SAFETY: no entry is freed while the caller is the writer.
        unsafe {
            for entry in self.by_record.iter().map(|node| entry_of(node)) {
                function(entry).neighbours.set(Some([None, older]));
                Self::set_neighbour(older.replace(entry), 0, Some(entry));
                self.unsettled.store(entry.as_ptr(), SeqCst);
                self.by_code.remove(entry.as_ref());
                if function(entry).end.load(Relaxed) != 0 {
                    self.by_code.insert(entry);
                }
            }
        }
        self.moves.fetch_add(1, Release);
        self.unsettled.store(older.map_or(ptr::null_mut(), NonNull::as_ptr), Release);
    }
}
