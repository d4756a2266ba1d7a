//! A `fork` that leaves behind the holder of the runtime's lock.

mod common;

use common::host::set_up_as_guest;
use common::{SYSTEM, TLS, module};
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use underpin_tls::Module;

fn read(module: &Module) -> u64 {
    // SAFETY: it is this thread's variable.
    unsafe { module.address(0).unwrap().cast().read() }
}

#[test]
fn the_child_takes_the_lock_over_and_keeps_its_own_variables() {
    let _turn = set_up_as_guest();
    let (used, unused) = (module(1, 8, 8, 0), &*Box::leak(Box::new(module(2, 8, 8, 0))));
    let block = used.address(0).unwrap();

    // SAFETY: `after_fork` follows.
    unsafe { TLS.before_fork() };
    SYSTEM.vanish.store(true, SeqCst);
    thread::spawn(|| read(unused));
    while SYSTEM.vanish.load(SeqCst) {
        thread::yield_now();
    }
    SYSTEM.process.fetch_add(1, SeqCst);
    // As another library's fork handler may, before ours has run.
    assert_eq!(read(unused), 2);
    // SAFETY: this thread called `before_fork`.
    unsafe { TLS.after_fork() };

    assert_eq!(used.address(0), Ok(block));
    assert_eq!(thread::spawn(|| read(unused)).join().unwrap(), 2);
    drop(used);
    assert!(!SYSTEM.holds(block.addr().get()));
    assert_eq!(read(&module(3, 8, 8, 0)), 3);
}
