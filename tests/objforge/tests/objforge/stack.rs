//! Stack objects, and the faults that crates of this kind have had.

use std::cell::{Cell, RefCell};
use std::fmt::Debug;
use std::marker::PhantomPinned;
use std::mem::{self, MaybeUninit};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::{ptr, thread};

use crate::support::allocations;
use underpin_objforge::stack::{Error, layout_of};
use underpin_objforge::{Arena, Own, Slot, erase, forge};

trait Counter: Debug {
    fn bump(&self) -> u32;
}

impl Counter for Cell<u32> {
    fn bump(&self) -> u32 {
        self.replace(self.get() + 1)
    }
}

/// Logs its address when it is dropped.
#[derive(Debug)]
struct Witness<'a>(&'a RefCell<Vec<usize>>, PhantomPinned);

impl Drop for Witness<'_> {
    fn drop(&mut self) {
        self.0.borrow_mut().push(address(self));
    }
}

fn address<T: ?Sized>(value: &T) -> usize {
    ptr::from_ref(value).addr()
}

fn panics(job: impl FnOnce()) -> bool {
    catch_unwind(AssertUnwindSafe(job)).is_err()
}

#[test]
fn create_call_and_drop_allocate_nothing() {
    let count = allocations::during(|| {
        forge!(let counter: dyn Counter = Cell::new(5));
        let mut bytes = [MaybeUninit::uninit(); 64];
        let arena = Arena::new(&mut bytes);
        let other: Own<dyn Counter> = erase!(arena.put(Cell::new(6)).unwrap());
        assert_eq!([counter.bump(), other.bump()], [5, 6]);
    });
    assert_eq!(count, 0);
    assert_eq!(size_of::<Option<Own<dyn Counter>>>(), size_of::<usize>());
}

#[test]
fn writes_through_interior_mutability_are_kept() {
    forge!(let counter: dyn Counter = Cell::new(0));
    let (first, second) = (&counter, &counter);
    assert_eq!([first.bump(), second.bump(), first.bump()], [0, 1, 2]);
    assert_eq!(counter.downcast::<Cell<u32>>().unwrap().into_inner().get(), 3);
}

#[test]
fn downcast_checks_the_type_also_after_an_upcast() {
    forge!(let counter: dyn Counter = Cell::new(1_u32));
    let mut object: Own<dyn Debug> = erase!(counter);
    assert!(object.downcast_ref::<Cell<i32>>().is_none() && object.downcast_mut::<u32>().is_none());
    object.downcast_mut::<Cell<u32>>().unwrap().set(2);
    let object = object.downcast::<u32>().unwrap_err();
    assert_eq!(format!("{object:?}"), "Cell { value: 2 }");
}

#[test]
fn closures_that_borrow_and_slices_can_be_forged() {
    let mut total = 0;
    {
        forge!(let numbers: [u8] = [1, 2, 3]);
        forge!(let mut add: dyn FnMut(&u8) = |number: &u8| total += number);
        numbers.iter().for_each(&mut *add);
    }
    assert_eq!(total, 6);
}

#[test]
fn forgotten_pinned_object_is_dropped_in_place_before_its_slot_is_reused_or_ends() {
    let log = RefCell::default();
    let at = {
        let mut slot = pin!(Slot::new());
        let first = slot.as_mut().put_pinned(Witness(&log, PhantomPinned));
        let at = address(&*first);
        mem::forget(first);
        assert_eq!(*log.borrow(), []);
        let second: std::pin::Pin<Own<dyn Debug>> = erase!(pin slot.emplace_pinned(|place| {
            assert_eq!(*log.borrow(), [at]);
            place.write(Witness(&log, PhantomPinned))
        }));
        mem::forget(second);
        at
    };
    assert_eq!(log.take(), [at, at]);
}

#[test]
fn each_way_of_ending_drops_exactly_once() {
    let log = RefCell::default();
    let witness = || Witness(&log, PhantomPinned);
    let drops = |job: &dyn Fn(&Arena)| {
        job(&Arena::new(&mut [MaybeUninit::uninit(); 64]));
        log.take().len()
    };
    assert_eq!(drops(&|_| drop(Slot::new().put(witness()))), 1);
    assert_eq!(drops(&|_| drop(Slot::new().put(witness()).into_inner())), 1);
    assert_eq!(drops(&|_| mem::forget(Slot::new().put(witness()))), 1);
    assert_eq!(drops(&|_| drop(Own::boxed(witness()))), 1);
    assert_eq!(drops(&|_| drop(Own::boxed(witness()).into_inner())), 1);
    assert_eq!(drops(&|arena| drop(arena.put(witness()))), 1);
    assert_eq!(drops(&|arena| assert!(arena.put((witness(), [0_u8; 64])).is_err())), 1);
    assert_eq!(drops(&|arena| mem::forget(arena.put(witness()))), 0);
}

#[test]
fn panic_during_construction_leaves_nothing_to_drop() {
    let log = RefCell::default();
    let mut slot = Slot::new();
    mem::forget(slot.put(Witness(&log, PhantomPinned)));
    assert!(panics(|| drop(slot.emplace(|_| panic!("constructor")))));
    drop(slot);
    assert_eq!(log.borrow().len(), 1);
}

#[test]
fn constructor_cannot_pass_off_another_value_as_its_place() {
    static mut ELSEWHERE: String = String::new();
    // SAFETY: nothing else uses it.
    let elsewhere = unsafe { (&raw mut ELSEWHERE).as_mut() }.unwrap();
    assert!(panics(|| drop(Slot::new().emplace(move |_| elsewhere))));
}

#[test]
fn destructor_that_panics_is_not_run_again() {
    struct Bomb<'a>(&'a Cell<u32>);
    impl Drop for Bomb<'_> {
        fn drop(&mut self) {
            assert_ne!(self.0.bump(), 0, "destructor");
        }
    }
    let runs = Cell::new(0);
    assert!(panics(|| drop(Slot::new().put(Bomb(&runs)))));
    assert_eq!(runs.get(), 1);
}

#[test]
fn over_aligned_objects_are_aligned_in_every_kind_of_storage() {
    #[derive(Debug, PartialEq)]
    #[repr(align(256))]
    struct Wide(String);
    let check = |object: Own<dyn Debug>| {
        assert_eq!(address(&*object) % 256, 0);
        assert_eq!(format!("{object:?}"), r#"Wide("x")"#);
    };
    assert_eq!((layout_of::<Wide>().size(), layout_of::<Wide>().align()), (512, 256));
    check(erase!(Slot::new().put(Wide("x".into()))));
    check(erase!(Own::boxed(Wide("x".into()))));
    let mut bytes = [MaybeUninit::uninit(); 1024];
    for skew in 0..256 {
        check(erase!(Arena::new(&mut bytes[skew..]).put(Wide("x".into())).unwrap()));
    }
}

#[test]
fn arena_reports_what_is_missing_and_can_be_reset() {
    let mut bytes = [MaybeUninit::uninit(); 47];
    let mut arena = Arena::new(&mut bytes);
    drop(arena.put(1_u64).unwrap());
    let full = arena.emplace::<u64>(|_| unreachable!()).unwrap_err();
    assert!(
        matches!(full, Error::Full { needed: 24, remaining, .. } if remaining == arena.remaining())
    );
    arena.reset();
    assert_eq!(*arena.put(()).unwrap(), ());
    assert!(Arena::new(&mut []).put(()).is_err());
}

#[test]
fn one_can_ask_whether_an_object_is_forged() {
    let mut bytes = [MaybeUninit::uninit(); 64];
    let arena = Arena::new(&mut bytes);
    let forged: Own<dyn Debug> = erase!(arena.put(1).unwrap());
    let boxed: Own<dyn Debug> = erase!(Own::boxed(1));
    assert!(Own::is_forged(&forged) && !Own::is_forged(&boxed));
}

#[test]
fn handle_to_a_send_object_crosses_threads() {
    forge!(let counter: dyn Counter + Send = Cell::new(9));
    assert_eq!(thread::scope(|scope| scope.spawn(move || counter.bump()).join().unwrap()), 9);
}
