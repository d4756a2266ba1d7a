//! Each thread's dynamic thread vector (DTV): a table from module index to that thread's block.
//!
//! Three rules let the entry points read a table with no lock and no check of its generation:
//! - An entry is null or right. Removing a module clears its entry in every thread at once.
//! - A block never moves. Growing a table copies only pointers.
//! - An outgrown table is kept until its thread ends, since a signal handler may grow the table
//!   while the code that it interrupted is reading it.

use crate::destructors::Pending;
use crate::mirror::{self, Pair};
use crate::registry::{Generation, Registry};
use crate::system::{boxed, unboxed};
use crate::{Error, System, ThreadId};
use core::alloc::Layout;
use core::ptr::{self, NonNull};
use core::slice;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicPtr, AtomicUsize};

type Slot = AtomicPtr<u8>;

/// The words through which a thread finds its table. All zero is a thread that has none yet.
#[derive(Debug, Default)]
#[repr(C)]
pub struct Dtv {
    pub(crate) slots: AtomicPtr<Slot>,
    /// Written after `slots` and read before it, so it never overstates the table.
    pub(crate) len: AtomicUsize,
    pub(crate) thread: AtomicPtr<Thread>,
}

impl Dtv {
    /// The vector of a new thread.
    pub const fn new() -> Self {
        Self {
            slots: AtomicPtr::new(ptr::null_mut()),
            len: AtomicUsize::new(0),
            thread: AtomicPtr::new(ptr::null_mut()),
        }
    }

    /// The fast path, which each architecture repeats in assembly. For the vector's own thread.
    #[inline]
    pub(crate) fn block(&self, index: usize) -> Option<NonNull<u8>> {
        if index >= self.len.load(Acquire) {
            return None;
        }
        // SAFETY: the table has at least `len` slots, and lives as long as the thread.
        let slot = unsafe { &*self.slots.load(Acquire).add(index) };
        NonNull::new(slot.load(Relaxed))
    }

    pub(crate) fn thread(&self) -> Option<NonNull<Thread>> {
        NonNull::new(self.thread.load(Relaxed))
    }
}

/// The head of a table. Its `len` slots follow it, and then its [mirror] if it has one.
#[repr(C)]
struct Table {
    outgrown: Option<NonNull<Table>>,
    len: usize,
}

impl Table {
    fn layout(len: usize, registry: &Registry) -> Layout {
        let pairs = registry.mirror().map_or(0, |_| mirror::HEAD + len);
        let size = size_of::<Self>() + len * size_of::<Slot>() + pairs * size_of::<Pair>();
        // SAFETY: the registry has fitted more than `len / 2` much larger entries in memory.
        unsafe { Layout::from_size_align_unchecked(size, align_of::<Self>()) }
    }
}

/// Who made a thread.
#[derive(Clone, Copy)]
pub(crate) enum Origin {
    /// We laid out its static TLS, around this thread pointer.
    Owned(NonNull<u8>),
    /// The host did, and may free that at any time, so no other thread of ours touches it.
    Borrowed { id: ThreadId, exiting: bool },
}

/// The runtime's record of a thread. It is used only under the runtime's lock.
pub(crate) struct Thread {
    previous: Option<NonNull<Thread>>,
    next: Option<NonNull<Thread>>,
    table: Option<NonNull<Table>>,
    /// The registry's generation when the table was last brought up to date.
    generation: Generation,
    /// The list's own, unless the list has forgotten this thread.
    era: usize,
    pub origin: Origin,
}

/// What is allocated for a thread. The second part is apart because the thread uses it with no lock.
#[repr(C)]
struct WithDestructors(Thread, Pending);

impl Thread {
    /// # Safety
    /// `thread` is the calling thread's record, and the result is not kept past the thread's end.
    pub unsafe fn destructors<'a>(thread: NonNull<Self>) -> &'a Pending {
        // SAFETY: every record starts such an allocation.
        unsafe { &(*thread.cast::<WithDestructors>().as_ptr()).1 }
    }

    pub fn slots(&self) -> &[Slot] {
        // SAFETY: the thread owns its table, whose slots were initialised.
        self.table.map_or(&[], |table| unsafe {
            slice::from_raw_parts(table.add(1).cast().as_ptr(), table.as_ref().len)
        })
    }

    /// The pairs of its mirror, if it has one.
    fn pairs(&self, registry: &Registry) -> &[Pair] {
        // SAFETY: the table was allocated with them, and zeroed.
        self.table.filter(|_| registry.mirror().is_some()).map_or(&[], |table| unsafe {
            let len = table.as_ref().len;
            let start = table.add(1).cast::<Slot>().add(len).cast();
            slice::from_raw_parts(start.as_ptr(), mirror::HEAD + len)
        })
    }

    /// Notes in its mirror that the module at `index` has this `block`, or with null none.
    pub fn reflect(&self, registry: &Registry, index: usize, block: *mut u8) {
        if let Some(pair) = self.pairs(registry).get(mirror::HEAD + index) {
            mirror::show(pair, block);
        }
    }

    /// Makes the table long enough for every module, and shows it to the thread through `dtv`.
    pub fn bring_up_to_date(
        &mut self,
        system: &dyn System,
        registry: &mut Registry,
        dtv: &Dtv,
    ) -> Result<(), Error> {
        if self.generation == registry.generation() {
            return Ok(());
        }
        let modules = registry.entries().len();
        if self.slots().len() < modules {
            let len = modules.next_power_of_two().max(4);
            let memory = system.allocate_zeroed(Table::layout(len, registry));
            let table = memory.ok_or(Error::OutOfMemory)?.cast::<Table>();
            let (outgrown, old) = (self.table, self.slots());
            // SAFETY: the allocation has room for the head and for more slots than `old` has.
            // They are written only under the lock, so copying them races with nothing.
            let slots = unsafe {
                table.write(Table { outgrown, len });
                let slots = table.add(1).cast::<Slot>().as_ptr();
                slots.copy_from_nonoverlapping(old.as_ptr(), old.len());
                slots
            };
            self.table = Some(table);
            dtv.slots.store(slots, Release);
            dtv.len.store(len, Release);
            if let (Some(word), Origin::Owned(base)) = (registry.mirror(), self.origin) {
                let pairs = self.pairs(registry);
                // Code reaches a static block without ever asking us for it.
                let blocks = registry.entries().iter().zip(self.slots()).map(|(entry, slot)| {
                    let fixed = entry.static_offset.map(|at| base.as_ptr().wrapping_offset(at));
                    fixed.unwrap_or(slot.load(Relaxed))
                });
                // SAFETY: whoever asked for mirrors vouched for the word.
                unsafe { mirror::publish(pairs, blocks, base.offset(word)) };
            }
        }
        self.generation = registry.generation();
        Ok(())
    }
}

/// Every thread that has a record, in a list.
pub(crate) struct Threads {
    first: Option<NonNull<Thread>>,
    last: Option<NonNull<Thread>>,
    count: usize,
    /// How often the list has been started again.
    era: usize,
}

/// What to do with a thread on a walk through the list.
pub(crate) enum Verdict {
    Keep,
    Release,
    Stop,
}

impl Threads {
    pub const fn new() -> Self {
        Self { first: None, last: None, count: 0, era: 0 }
    }

    pub fn count(&self) -> usize {
        self.count
    }

    /// Makes a record at the end of the list, for the thread whose vector is `dtv`.
    pub fn add(
        &mut self,
        system: &dyn System,
        origin: Origin,
        dtv: &Dtv,
    ) -> Result<NonNull<Thread>, Error> {
        let record = Thread {
            previous: None,
            next: None,
            table: None,
            generation: Generation::FIRST,
            era: self.era,
            origin,
        };
        let thread = boxed(system, WithDestructors(record, Pending::default()))?.cast();
        // SAFETY: the record is new, and `last` is in the list.
        unsafe { self.link(thread, self.last, None) };
        dtv.thread.store(thread.as_ptr(), Release);
        Ok(thread)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Thread> {
        // SAFETY: every record in the list is live, and changing the list takes `&mut self`.
        let get = |thread: Option<NonNull<Thread>>| thread.map(|t| unsafe { t.as_ref() });
        core::iter::successors(get(self.first), move |thread| get(thread.next))
    }

    /// Notes in every mirror that the module at `index` has moved to `offset` in static TLS. Code
    /// reaches such a block without asking us, so no later access would. A table that is too short
    /// and cannot grow goes without.
    pub fn reflect_static(
        &mut self,
        system: &dyn System,
        registry: &mut Registry,
        (index, offset): (usize, isize),
        dtv_offset: isize,
    ) {
        let mut cursor = self.first;
        while let Some(mut thread) = cursor {
            // SAFETY: every record in the list is live, and is used only under the lock.
            let thread = unsafe { thread.as_mut() };
            if let Origin::Owned(base) = thread.origin {
                // SAFETY: a listed thread's memory is valid, and has a vector there. The thread may
                // read its table meanwhile, as it may when a signal handler grows that.
                let dtv = unsafe { base.offset(dtv_offset).cast().as_ref() };
                let _ = thread.bring_up_to_date(system, registry, dtv);
                thread.reflect(registry, index, base.as_ptr().wrapping_offset(offset));
            }
            cursor = thread.next;
        }
    }

    /// # Safety
    /// `thread` is in this list.
    pub unsafe fn move_to_front(&mut self, thread: NonNull<Thread>) {
        // SAFETY: the caller says so, and `first` is read once it is out.
        unsafe {
            self.unlink(thread);
            self.link(thread, None, self.first);
        }
    }

    /// Starts the list again without reading it, and counts the users of each module afresh.
    ///
    /// # Safety
    /// `survivor` was in this list. No other thread in it will run again.
    pub unsafe fn forget_all_but(
        &mut self,
        survivor: Option<NonNull<Thread>>,
        registry: &mut Registry,
    ) {
        *self = Self { era: self.era + 1, ..Self::new() };
        registry.entries().iter_mut().for_each(|entry| entry.users = 0);
        let Some(mut survivor) = survivor else { return };
        // SAFETY: the record is live, and the list is empty.
        let thread = unsafe {
            self.link(survivor, None, None);
            survivor.as_mut()
        };
        thread.era = self.era;
        for (slot, entry) in thread.slots().iter().zip(registry.entries()) {
            entry.users = usize::from(!slot.load(Relaxed).is_null());
        }
    }

    /// Frees a thread's blocks, tables and record. Destructors that it did not run never will.
    ///
    /// # Safety
    /// `thread` is in this list or was forgotten by it, and will never use its variables again.
    pub unsafe fn release(
        &mut self,
        system: &dyn System,
        registry: &mut Registry,
        thread: NonNull<Thread>,
    ) {
        // SAFETY: by the contract, everything that the record owns is ours to free.
        unsafe {
            if thread.as_ref().era != self.era {
                return;
            }
            self.unlink(thread);
            let WithDestructors(thread, destructors) = unboxed(system, thread.cast());
            for (slot, entry) in thread.slots().iter().zip(registry.entries()) {
                if let Some(block) = NonNull::new(slot.load(Relaxed)) {
                    entry.release(system, block);
                }
            }
            let mut next = thread.table;
            while let Some(table) = next {
                let Table { outgrown, len } = table.read();
                system.deallocate(table.cast(), Table::layout(len, registry));
                next = outgrown;
            }
            destructors.discard(system);
        }
    }

    /// Walks from the front, releasing the threads that `judge` condemns.
    ///
    /// # Safety
    /// Those threads will never use their variables or their vectors again.
    pub unsafe fn sweep(
        &mut self,
        system: &dyn System,
        registry: &mut Registry,
        mut judge: impl FnMut(Origin) -> Verdict,
    ) {
        let mut cursor = self.first;
        while let Some(thread) = cursor {
            // SAFETY: `thread` is in the list, and the caller vouches for the verdict.
            unsafe {
                cursor = thread.as_ref().next;
                match judge(thread.as_ref().origin) {
                    Verdict::Keep => {}
                    Verdict::Release => self.release(system, registry, thread),
                    Verdict::Stop => return,
                }
            }
        }
    }

    /// # Safety
    /// `thread` is live and in no list. The other two are neighbours in this one, or its ends.
    unsafe fn link(
        &mut self,
        mut thread: NonNull<Thread>,
        previous: Option<NonNull<Thread>>,
        next: Option<NonNull<Thread>>,
    ) {
        // SAFETY: all three records are live and distinct.
        unsafe {
            (thread.as_mut().previous, thread.as_mut().next) = (previous, next);
            *previous.map_or(&mut self.first, |mut t| &mut t.as_mut().next) = Some(thread);
            *next.map_or(&mut self.last, |mut t| &mut t.as_mut().previous) = Some(thread);
        }
        self.count += 1;
    }

    /// # Safety
    /// `thread` is in this list.
    unsafe fn unlink(&mut self, thread: NonNull<Thread>) {
        // SAFETY: the record and its neighbours are live and distinct.
        unsafe {
            let Thread { previous, next, .. } = *thread.as_ref();
            *previous.map_or(&mut self.first, |mut t| &mut t.as_mut().next) = next;
            *next.map_or(&mut self.last, |mut t| &mut t.as_mut().previous) = previous;
        }
        self.count -= 1;
    }
}
