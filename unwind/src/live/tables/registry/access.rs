//! Who may read and change a registry, and when its memory can be freed.
//!
//! There is one writer at a time. A look-up never waits for it. Look-ups count themselves in and
//! out, and what has been removed is freed by the first writer who sees that nobody is reading.

use core::alloc::{GlobalAlloc, Layout};
use core::cell::Cell;
use core::ptr::NonNull;
use core::sync::atomic::Ordering::{Acquire, Release, SeqCst};
use core::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize, fence};

use crate::live::os;

pub(super) struct Access {
    readers: AtomicUsize,
    /// The process whose thread is the writer, or zero.
    writer: AtomicU32,
    /// A process in the high half, and in the low half how many of its threads are in [`Self::scan`].
    scanners: AtomicU64,
    /// Only the writer touches these two.
    serial: Cell<u64>,
    retired: Cell<Option<NonNull<Header>>>,
}

/// Proof that this thread is the writer.
pub(super) struct Writer<'a> {
    access: &'a Access,
    /// Whether the last writer was a thread that a `fork` left behind, in the middle of a change.
    pub(super) took_over: bool,
}

/// What precedes each value from [`allocate`].
struct Header {
    next_retired: Option<NonNull<Header>>,
    size: usize,
}

#[repr(C)]
struct Block<T>(Header, T);

impl Access {
    pub(super) const fn new() -> Self {
        Self {
            readers: AtomicUsize::new(0),
            writer: AtomicU32::new(0),
            scanners: AtomicU64::new(0),
            serial: Cell::new(0),
            retired: Cell::new(None),
        }
    }

    /// Nothing that `look` can reach is freed until it returns.
    pub(super) fn read<R>(&self, look: impl FnOnce() -> R) -> R {
        self.readers.fetch_add(1, SeqCst);
        fence(SeqCst);
        let result = look();
        self.readers.fetch_sub(1, Release);
        result
    }

    /// As [`Self::read`], for a look-up that reads the FDEs of code other than its own. Their owner
    /// frees them once they are deregistered, so that must [wait](Self::wait_for_scans).
    pub(super) fn scan<R>(&self, look: impl FnOnce() -> R) -> R {
        // A count from another process is of threads that a `fork` left behind.
        let nobody = u64::from(os::process_id()) << 32;
        let ours = |count: u64| (count >> 32 == nobody >> 32).then_some(count);
        _ = self.scanners.fetch_update(SeqCst, SeqCst, |n| Some(ours(n).unwrap_or(nobody) + 1));
        let result = self.read(look);
        _ = self.scanners.fetch_update(SeqCst, SeqCst, |n| Some(ours(n)? - 1));
        result
    }

    /// Returns when no scan can still see what was removed before the call.
    pub(super) fn wait_for_scans(&self) {
        let mut attempts = 0_u32;
        while let count = self.scanners.load(SeqCst)
            && count as u32 != 0
            && (count >> 32) as u32 == os::process_id()
        {
            attempts = attempts.saturating_add(1);
            os::let_others_run(attempts);
        }
    }

    /// Makes this thread the writer, unless there is one.
    pub(super) fn try_write(&self) -> Option<Writer<'_>> {
        let process = os::process_id();
        let previous = self.writer.swap(process, Acquire);
        (previous != process).then(|| Writer { access: self, took_over: previous != 0 })
    }

    /// Runs `change` as the writer, then frees what nobody can be reading.
    ///
    /// # Safety
    ///
    /// All that has been retired came from `allocator`.
    pub(super) unsafe fn write<R>(
        &self,
        allocator: &impl GlobalAlloc,
        change: impl FnOnce(&Writer<'_>) -> R,
    ) -> R {
        let mut attempts = 0_u32;
        let writer = loop {
            if let Some(writer) = self.try_write() {
                break writer;
            }
            attempts = attempts.saturating_add(1);
            os::let_others_run(attempts);
        };
        let result = change(&writer);
        // A reader who starts after this fence cannot reach what was unlinked before it.
        fence(SeqCst);
        let mut garbage = if self.readers.load(SeqCst) == 0 { self.retired.take() } else { None };
        drop(writer);

        while let Some(block) = garbage {
            // SAFETY: the block is unreachable now, and `allocate` gave it this layout.
            unsafe {
                let Header { next_retired, size } = block.read();
                let layout = Layout::from_size_align_unchecked(size, align_of::<Header>());
                allocator.dealloc(block.as_ptr().cast(), layout);
                garbage = next_retired;
            }
        }
        result
    }
}

impl Writer<'_> {
    /// A number greater than any that came before.
    pub(super) fn next_serial(&self) -> u64 {
        self.access.serial.update(|serial| serial + 1);
        self.access.serial.get()
    }

    /// Has `value` freed once nobody is reading.
    ///
    /// # Safety
    ///
    /// It is from [`allocate`], is retired once, and no look-up that starts now can reach it.
    pub(super) unsafe fn retire<T>(&self, value: NonNull<T>) {
        // SAFETY: the header is just before the value, and readers do not touch it.
        unsafe {
            let mut header = value.cast::<Header>().sub(1);
            header.as_mut().next_retired = self.access.retired.get();
            self.access.retired.set(Some(header));
        }
    }
}

impl Drop for Writer<'_> {
    fn drop(&mut self) {
        self.access.writer.store(0, Release);
    }
}

/// Moves `value` to the heap, where it stays until it is [retired](Writer::retire).
pub(super) fn allocate<T>(allocator: &impl GlobalAlloc, value: T) -> Option<NonNull<T>> {
    const { assert!(align_of::<T>() == align_of::<Header>()) };
    let layout = Layout::new::<Block<T>>();
    // SAFETY: the layout is not empty, and has the value straight after the header.
    unsafe {
        let block = NonNull::new(allocator.alloc(layout))?.cast::<Block<T>>();
        block.write(Block(Header { next_retired: None, size: layout.size() }, value));
        Some(block.cast::<Header>().add(1).cast())
    }
}
