use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicBool, AtomicIsize, Ordering::Relaxed};
use std::{ptr, thread};

use underpin_unwind::ErrorKind;
use underpin_unwind::tables::{Registry, Tables};

#[derive(Default)]
struct Heap {
    blocks: AtomicIsize,
    full: AtomicBool,
}

// SAFETY: it passes everything on to the system's allocator, or fails.
unsafe impl GlobalAlloc for &Heap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if self.full.load(Relaxed) {
            return ptr::null_mut();
        }
        self.blocks.fetch_add(1, Relaxed);
        // SAFETY: the caller's promise is the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        self.blocks.fetch_sub(1, Relaxed);
        // SAFETY: the block came from above. Poison makes a reader of it go wrong.
        unsafe {
            block.write_bytes(0xa5, layout.size());
            System.dealloc(block, layout);
        }
    }
}

/// An `.eh_frame` for functions of 16 bytes. They do not exist, but nothing here unwinds them.
struct Section(Vec<u8>);

impl Section {
    fn new(functions: &[usize]) -> Self {
        let mut bytes = vec![12, 0, 0, 0, 0, 0, 0, 0, 1, 0, 1, 0x78, 16, 0x0c, 7, 8];
        for function in functions {
            let id = bytes.len() as u32 + 4;
            bytes.extend([20, id].into_iter().flat_map(u32::to_le_bytes));
            bytes.extend([*function, 16].into_iter().flat_map(usize::to_le_bytes));
        }
        bytes.extend([0; 4]);
        Self(bytes)
    }

    fn add(&self, registry: &Registry<&Heap>) -> Result<(), ErrorKind> {
        // SAFETY: each test keeps its sections for as long as its registry is used.
        unsafe { registry.add_eh_frame(self.0.as_ptr().expose_provenance()) }
            .map_err(|error| error.kind())
    }

    fn remove(&self, registry: &Registry<&Heap>) -> bool {
        // SAFETY: no frame is of these functions.
        unsafe { registry.remove_eh_frame(self.0.as_ptr().expose_provenance()) }
    }
}

fn has(registry: &Registry<&Heap>, pc: usize) -> bool {
    // SAFETY: the sections outlive the call.
    unsafe { registry.find(pc) }.is_ok()
}

#[test]
fn interleaved_sections_are_found_until_each_is_removed_and_nothing_leaks() {
    let heap = Heap::default();
    let registry = Registry::new(&heap);
    let functions = |number: usize| [0x1000 + 32 * number, 0x100_0000 - 32 * number];
    let sections: Vec<_> = (0..1000).map(|number| Section::new(&functions(number))).collect();
    sections.iter().for_each(|section| section.add(&registry).unwrap());
    assert!(sections.iter().step_by(2).all(|section| section.remove(&registry)));
    for number in 0..1000 {
        for start in functions(number) {
            let found = [start, start + 15, start + 16].map(|pc| has(&registry, pc));
            assert_eq!(found, [number % 2 == 1, number % 2 == 1, false]);
        }
    }
    assert_eq!(sections.iter().filter(|section| section.remove(&registry)).count(), 500);
    assert_eq!(heap.blocks.load(Relaxed), 0);
}

#[test]
fn stamp_changes_only_when_a_cached_answer_could() {
    let heap = Heap::default();
    let registry = Registry::new(&heap);
    let [used, unused, twin] = [0x1000, 0x2000, 0x1000].map(|function| Section::new(&[function]));
    used.add(&registry).unwrap();
    assert!(has(&registry, 0x1000));
    let changes = |change: &dyn Fn()| {
        let before = registry.likely_stamp();
        change();
        registry.likely_stamp() != before
    };
    assert!(!changes(&|| unused.add(&registry).unwrap()));
    assert!(!changes(&|| assert!(unused.remove(&registry))));
    assert!(changes(&|| twin.add(&registry).unwrap()));
    assert!(changes(&|| assert!(used.remove(&registry))));
    assert!(has(&registry, 0x1000) && twin.remove(&registry));
}

#[test]
fn failed_registration_leaves_no_trace() {
    let heap = Heap::default();
    let registry = Registry::new(&heap);
    let mut damaged = Section::new(&[0x1000, 0x2000]);
    damaged.0[44] = 28;
    assert_eq!(damaged.add(&registry), Err(ErrorKind::BadRecord));
    heap.full.store(true, Relaxed);
    assert_eq!(Section::new(&[0x1000]).add(&registry), Err(ErrorKind::OutOfMemory));
    assert!(!has(&registry, 0x1000) && !damaged.remove(&registry));
    assert_eq!(heap.blocks.load(Relaxed), 0);
}

#[test]
fn look_ups_succeed_while_neighbours_come_and_go() {
    let heap = Heap::default();
    let registry = Registry::new(&heap);
    let steady = Section::new(&[0x5000]);
    steady.add(&registry).unwrap();
    let churn = |first: usize| {
        let section = Section::new(&Vec::from_iter((first..0x9000).step_by(0x400)));
        (0..500).all(|_| section.add(&registry).is_ok() && section.remove(&registry))
    };
    thread::scope(|scope| {
        let writers = [0x1040, 0x1080].map(|first| scope.spawn(move || churn(first)));
        while !writers.iter().all(|writer| writer.is_finished()) {
            assert!(has(&registry, 0x5008));
        }
        assert!(writers.into_iter().all(|writer| writer.join().unwrap()));
    });
    assert!(steady.remove(&registry));
    assert_eq!(heap.blocks.load(Relaxed), 0);
}
