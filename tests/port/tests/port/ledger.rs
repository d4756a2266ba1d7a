//! Counts what a thread holds, and fails the call that a test chooses. This is also the global
//! allocator, so that the heap can fail too.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

/// A kind of call that can fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Call {
    Heap,
    /// `allocate_pages` or `map`.
    Pages,
    Open,
    Read,
    Protect,
}

/// Which calls fail.
#[derive(Clone, Copy, Debug)]
pub struct Fault {
    pub call: Call,
    /// How many of that kind succeed first.
    pub after: usize,
    /// Whether all the later ones fail as well.
    pub lasts: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Holdings {
    pub heap_bytes: isize,
    pub page_bytes: isize,
    pub files: isize,
}

thread_local! {
    static WATCHING: Cell<bool> = const { Cell::new(false) };
    static FAULT: Cell<Option<Fault>> = const { Cell::new(None) };
    static STRUCK: Cell<bool> = const { Cell::new(false) };
    static HELD: Cell<Holdings> =
        const { Cell::new(Holdings { heap_bytes: 0, page_bytes: 0, files: 0 }) };
}

/// What one watched action did.
pub struct Watched<T> {
    pub result: T,
    /// Whether the fault came to pass.
    pub struck: bool,
    /// What it took and did not give back.
    pub kept: Holdings,
}

pub fn watch<T>(fault: Option<Fault>, action: impl FnOnce() -> T) -> Watched<T> {
    HELD.take();
    FAULT.set(fault);
    WATCHING.set(true);
    let result = action();
    WATCHING.set(false);
    Watched { result, struck: STRUCK.take(), kept: HELD.take() }
}

/// Runs the test's own book-keeping, which neither fails nor counts.
pub fn unwatched<T>(action: impl FnOnce() -> T) -> T {
    let before = WATCHING.replace(false);
    let result = action();
    WATCHING.set(before);
    result
}

/// Runs something that counts, but does not fail.
pub fn unfailing<T>(action: impl FnOnce() -> T) -> T {
    let fault = FAULT.take();
    let result = action();
    FAULT.set(fault);
    result
}

/// Counts a call, and says whether it is to fail.
pub fn fails(call: Call) -> bool {
    let is_due = |fault: &Fault| fault.call == call && WATCHING.get() && !std::thread::panicking();
    let Some(fault) = FAULT.get().filter(is_due) else { return false };
    let after = fault.after.saturating_sub(1);
    FAULT.set((fault.after != 0 || fault.lasts).then_some(Fault { after, ..fault }));
    STRUCK.set(STRUCK.get() || fault.after == 0);
    fault.after == 0
}

pub fn record(change: impl FnOnce(&mut Holdings)) {
    if WATCHING.get() {
        let mut held = HELD.get();
        change(&mut held);
        HELD.set(held);
    }
}

struct Heap;

#[global_allocator]
static HEAP: Heap = Heap;

// SAFETY: it is the system's allocator, which sometimes refuses.
unsafe impl GlobalAlloc for Heap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if fails(Call::Heap) {
            return std::ptr::null_mut();
        }
        record(|held| held.heap_bytes += layout.size() as isize);
        // SAFETY: the contract is the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        record(|held| held.heap_bytes -= layout.size() as isize);
        // SAFETY: the contract is the same, and the block is ours to spoil until it is freed.
        unsafe {
            block.write_bytes(0xdd, layout.size());
            System.dealloc(block, layout);
        }
    }
}
