//! Objects on the heap, handed from one language to the other.

use std::cell::Cell;
use std::ffi::{CStr, c_void};
use std::mem::transmute;
use std::ptr::NonNull;
use std::rc::Rc;

use crate::support::{allocations, loaded};
use underpin_objforge::cxx::{self, Object, Owned, Ref};
use xtask::{Fixture, fixture_path};

#[cxx::interface("Source")]
trait Source {
    fn next(&self) -> i32;
    fn drop(&mut self);
}

#[cxx::interface("Sink")]
trait Sink {
    fn drop(&mut self);
    fn put(&self, number: i32);
}

#[cxx::interface("Factory")]
trait Factory {
    fn make(&self) -> Option<Owned<dyn Sink>>;
}

#[cxx::class("Pipe": Source, Sink)]
#[repr(align(128))]
struct Pipe(Rc<Cell<i32>>);

impl Source for Pipe {
    fn next(&self) -> i32 {
        assert!(std::ptr::from_ref(self).is_aligned());
        self.0.get()
    }
}

impl Sink for Pipe {
    fn put(&self, number: i32) {
        self.0.set(number);
    }
}

#[cxx::class("Plumber": Factory)]
struct Plumber(Rc<Cell<i32>>);

impl Factory for Plumber {
    fn make(&self) -> Option<Owned<dyn Sink>> {
        Some(Owned::new(Pipe(self.0.clone())))
    }
}

fn function(name: &CStr) -> *mut c_void {
    let library = Fixture::library("libowners.so").source(fixture_path!("owners.cc"));
    loaded::symbol(&library.build(), name)
}

/// Requires that `work` makes one `Pipe` of `shared`, which is then dropped and freed.
#[track_caller]
fn assert_freed(shared: &Rc<Cell<i32>>, work: impl FnOnce()) {
    let (holders, held) = (Rc::strong_count(shared), allocations::held());
    assert_eq!(allocations::during(work), 1);
    assert_eq!((Rc::strong_count(shared), allocations::held()), (holders, held));
}

#[test]
fn unique_ptr_and_delete_free_an_object_through_either_base() {
    // SAFETY: the function has this signature.
    let drain: extern "C" fn(Owned<dyn Source>) -> i32 = unsafe { transmute(function(c"drain")) };
    // SAFETY: so has this one.
    let fill: extern "C" fn(Ref<dyn Factory>) = unsafe { transmute(function(c"fill")) };
    let shared = Rc::new(Cell::new(0));
    let plumber = Object::new(Plumber(shared.clone()));
    assert_freed(&shared, || fill(plumber.base()));
    assert_freed(&shared, || assert_eq!(drain(Owned::new(Pipe(shared.clone()))), 5));
}

#[test]
fn rust_frees_what_it_keeps_or_takes_back() {
    let shared = Rc::new(Cell::new(0));
    assert_freed(&shared, || {
        let raw = Owned::into_raw(Owned::<dyn Sink>::new(Pipe(shared.clone())));
        // SAFETY: it came from `into_raw`.
        let sink = unsafe { Owned::<dyn Sink>::from_raw(NonNull::new(raw).unwrap()) };
        Owned::get(&sink).put(3);
        assert_eq!(Owned::get(&sink).downcast_ref::<Pipe>().unwrap().next(), 3);
    });
}

#[test]
fn dropping_deletes_an_object_that_cxx_made() {
    // SAFETY: the function has this signature.
    let counted: extern "C" fn(&Cell<i32>) -> Owned<dyn Source> =
        unsafe { transmute(function(c"counted")) };
    let deleted = Cell::new(0);
    let source = counted(&deleted);
    assert_eq!((Owned::get(&source).next(), deleted.get()), (9, 0));
    drop(source);
    assert_eq!(deleted.get(), 1);
}
