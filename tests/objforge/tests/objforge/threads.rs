//! Classes defined in Rust, on the threads of both languages.

use std::sync::atomic::{AtomicI32, Ordering::Relaxed};
use std::thread;

use crate::support::loaded;
use underpin_objforge::cxx::{self, Object, Owned, Ref};
use xtask::{Fixture, fixture_path};

#[cxx::interface("Task")]
trait Task: Send + Sync {
    fn drop(&mut self);
    fn run(&self, amount: i32);
}

/// It demands as much as its base, without saying so.
#[cxx::interface("Job")]
trait Job: Task {}

#[cxx::class("Sum": Job)]
struct Sum(AtomicI32);

impl Job for Sum {}

impl Task for Sum {
    fn run(&self, amount: i32) {
        self.0.fetch_add(amount, Relaxed);
    }
}

#[test]
fn object_and_reference_are_shared_and_sent() {
    let library = Fixture::library("libworkers.so").source(fixture_path!("workers.cc"));
    let function = loaded::symbol(&library.flag("-pthread").build(), c"run_on_two_threads");
    // SAFETY: the function has this signature.
    let run_on_two_threads: extern "C" fn(Ref<dyn Task>) = unsafe { std::mem::transmute(function) };
    let sum = Object::new(Sum(AtomicI32::new(0)));
    let job = sum.base::<dyn Job>();
    thread::scope(|scope| {
        scope.spawn(move || job.run(10));
        scope.spawn(|| job.run(100));
        scope.spawn(|| run_on_two_threads(sum.base()));
    });
    assert_eq!(thread::spawn(move || sum.0.load(Relaxed)).join().unwrap(), 113);
}

#[test]
fn owner_is_sent() {
    let task = Owned::<dyn Task>::new(Sum(AtomicI32::new(4)));
    let read = move || Owned::get(&task).downcast_ref::<Sum>().unwrap().0.load(Relaxed);
    assert_eq!(thread::spawn(read).join().unwrap(), 4);
}
