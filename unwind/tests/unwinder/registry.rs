use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicIsize, Ordering::Relaxed};
use std::{ptr, thread};

use underpin_unwind::ErrorKind;
use underpin_unwind::tables::{Registry, Tables};

#[derive(Default)]
struct Heap {
    blocks: AtomicIsize,
    /// How many blocks it has room for.
    limit: Option<isize>,
}

// SAFETY: it passes everything on to the system's allocator, or fails.
unsafe impl GlobalAlloc for &Heap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if self.limit == Some(self.blocks.load(Relaxed)) {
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

    /// The address of an FDE.
    fn fde(&self, index: usize) -> usize {
        self.0.as_ptr().expose_provenance() + 16 + 24 * index
    }

    fn fill_in(&mut self, index: usize, function: usize) {
        self.0[24 + 24 * index..][..8].copy_from_slice(&function.to_le_bytes());
    }

    fn add(&self, registry: &Registry<&Heap>) -> Result<(), ErrorKind> {
        add(registry, self.0.as_ptr().expose_provenance())
    }

    fn remove(&self, registry: &Registry<&Heap>) -> bool {
        remove(registry, self.0.as_ptr().expose_provenance())
    }
}

fn add(registry: &Registry<&Heap>, start: usize) -> Result<(), ErrorKind> {
    // SAFETY: each test keeps its sections for as long as they are registered.
    unsafe { registry.add_eh_frame(start) }.map_err(|error| error.kind())
}

fn remove(registry: &Registry<&Heap>, start: usize) -> bool {
    // SAFETY: no frame is of these functions.
    unsafe { registry.remove_eh_frame(start) }
}

fn function(index: usize) -> usize {
    0x1000 + 32 * index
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
    assert!(!has(&registry, 0x1000) && !damaged.remove(&registry));
    assert_eq!(heap.blocks.load(Relaxed), 0);

    let section = Section::new(&[0x1000, 0x2000]);
    for limit in 0..3 {
        let heap = Heap { limit: Some(limit), ..Heap::default() };
        let registry = Registry::new(&heap);
        assert_eq!(section.add(&registry), Err(ErrorKind::OutOfMemory));
        assert!(!has(&registry, 0x1000) && !section.remove(&registry));
        assert_eq!(heap.blocks.load(Relaxed), 0);
    }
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

#[test]
fn each_fde_of_a_section_takes_the_same_memory_in_any_order() {
    const COUNT: usize = 2000;
    let section = Section::new(&Vec::from_iter((0..COUNT).map(function)));
    for stride in [1, COUNT - 1, 7919] {
        let heap = Heap { limit: Some(2 * COUNT as isize), ..Heap::default() };
        let registry = Registry::new(&heap);
        (0..COUNT).for_each(|step| add(&registry, section.fde(step * stride % COUNT)).unwrap());
        assert!((0..COUNT).all(|index| has(&registry, function(index))));
        assert!((0..COUNT).all(|step| remove(&registry, section.fde(step * 1009 % COUNT))));
        assert_eq!(heap.blocks.load(Relaxed), 0);
    }
}

proptest::proptest! {
    #[test]
    fn fde_is_found_exactly_while_a_registration_reaches_it(
        steps in proptest::collection::vec((0..8_usize, 0..4), 0..60)
    ) {
        let heap = Heap::default();
        let registry = Registry::new(&heap);
        let section = Section::new(&Vec::from_iter((0..8).map(function)));
        let (mut onward, mut alone) = ([0_u32; 8], [0_u32; 8]);
        let undo_all = (0..8).flat_map(|index| [[(index, 1); 60], [(index, 3); 60]]).flatten();
        for (step, (index, action)) in steps.iter().copied().chain(undo_all).enumerate() {
            let (fde, counts) = (section.fde(index), if action < 2 { &mut onward } else { &mut alone });
            if step >= steps.len() && counts[index] == 0 {
                continue;
            }
            // SAFETY: the section outlives its registrations, and no frame is of its functions.
            let done = unsafe {
                match action {
                    0 => registry.add_eh_frame(fde).is_ok(),
                    1 => registry.remove_eh_frame(fde),
                    2 => registry.add_fde(fde).is_ok(),
                    _ => registry.remove_fde(fde),
                }
            };
            assert_eq!(done, action % 2 == 0 || counts[index] > 0);
            counts[index] = match action {
                0 | 2 => counts[index] + 1,
                1 => counts[index].saturating_sub(1),
                _ => 0,
            };
            for index in 0..8 {
                let reached = alone[index] + onward[..=index].iter().sum::<u32>() > 0;
                assert_eq!(has(&registry, function(index)), reached);
            }
        }
        assert_eq!(heap.blocks.load(Relaxed), 0);
    }
}

#[test]
fn section_that_has_grown_is_read_to_its_new_end() {
    let heap = Heap::default();
    let registry = Registry::new(&heap);
    let mut section = Section::new(&[0x1000, 0x2000]);
    section.0[40] = 0;
    section.add(&registry).unwrap();
    section.0[40] = 20;
    section.add(&registry).unwrap();
    assert!(has(&registry, 0x1000) && has(&registry, 0x2000));
}

#[test]
fn fde_that_is_written_and_registered_again_is_read_again() {
    let heap = Heap::default();
    let registry = Registry::new(&heap);
    let mut section = Section::new(&[0x1000, 0x2000]);
    (0..2).for_each(|index| add(&registry, section.fde(index)).unwrap());
    assert!(has(&registry, 0x2000) && !has(&registry, 0x3000));
    let before = registry.likely_stamp();
    assert!(remove(&registry, section.fde(1)));
    section.fill_in(1, 0x3000);
    add(&registry, section.fde(1)).unwrap();
    assert_ne!(registry.likely_stamp(), before);
    assert!(has(&registry, 0x3000) && !has(&registry, 0x2000));
}

#[test]
fn null_address_may_be_filled_in_after_other_look_ups_and_takes_no_memory() {
    let heap = Heap { limit: Some(3), ..Heap::default() };
    let registry = Registry::new(&heap);
    let mut section = Section::new(&[0, 0]);
    section.add(&registry).unwrap();
    for index in 0..2 {
        assert!(!has(&registry, function(index)) && !has(&registry, 8));
        section.fill_in(index, function(index));
        assert!(has(&registry, function(index)));
    }
}

/// The writers free each section as soon as it is removed, so a late read of one goes wrong.
#[test]
fn addresses_filled_in_late_are_found_by_many_threads_beside_writers() {
    const COUNT: usize = 200;
    for _ in 0..20 {
        let heap = Heap::default();
        let registry = Registry::new(&heap);
        let mut late = Section::new(&Vec::from_iter((0..COUNT).rev().map(function)));
        late.add(&registry).unwrap();
        (0..COUNT).for_each(|index| late.fill_in(index, function(index) + 16));
        let churn = || {
            for _ in 0..50 {
                let mut section = Section::new(&[0, 0x10_0000]);
                assert!(section.add(&registry).is_ok() && section.remove(&registry));
                section.0.fill(0x7f);
            }
        };
        let look = || {
            for index in 0..COUNT {
                assert!(has(&registry, function(index) + 16) && !has(&registry, 0x800));
            }
        };
        thread::scope(|scope| {
            scope.spawn(churn);
            scope.spawn(look);
            look();
        });
        assert!(late.remove(&registry));
        assert_eq!(heap.blocks.load(Relaxed), 0);
    }
}
