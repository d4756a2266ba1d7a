//! The runtime as a guest in `std`'s threads, over an allocator that poisons what is freed.

mod common;

use common::host::{Std, in_new_thread, set_up_as_guest};
use common::{SYSTEM, TLS, module, resolve, template};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Mutex, mpsc};
use std::thread;
use underpin_tls::{Descriptor, Error, Module, TlsIndex, tls_get_addr};

/// A module's first word, by each of the three ways to it in turn.
fn variable(module: &Module, way: usize) -> *mut u64 {
    match way % 3 {
        // SAFETY: the module is registered.
        0 => unsafe { tls_get_addr(&TlsIndex { module: module.id().get(), offset: 0 }) },
        1 => resolve(&module.descriptor(0).unwrap()),
        _ => module.address(0).unwrap().as_ptr(),
    }
    .cast()
}

/// Writes to a module that this thread has not used, then checks it and all that came before.
fn write_then_read(known: &mut Vec<(&'static Module, usize)>, module: &'static Module) {
    let count = known.len();
    let first = variable(module, count);
    // SAFETY: each pointer is to the calling thread's own variable.
    unsafe {
        first.write(first.read() + 1000);
        known.push((module, first.addr()));
        for (index, &(module, address)) in known.iter().enumerate() {
            let again = variable(module, index + count + 1);
            assert_eq!((again.addr(), again.read()), (address, index as u64 + 1000));
        }
    }
}

#[test]
fn first_write_after_each_of_200_new_modules_is_kept_and_no_address_moves() {
    let _turn = set_up_as_guest();
    let ((announce, modules), (confirm, confirmed)) = (mpsc::channel(), mpsc::channel());
    let old_thread = thread::spawn(move || {
        let mut known = Vec::new();
        for module in modules {
            write_then_read(&mut known, module);
            confirm.send(()).unwrap();
        }
    });
    let mut known = Vec::new();
    for index in 0..200 {
        let module: &Module = Box::leak(Box::new(module(index, 8 + index, 8, 0)));
        module.publish().unwrap();
        write_then_read(&mut known, module);
        announce.send(module).unwrap();
        confirmed.recv().unwrap();
        in_new_thread(|| {
            // SAFETY: each pointer is to this thread's own variable.
            unsafe {
                assert_eq!(variable(module, 0).replace(7), index);
                assert_eq!(variable(known[0].0, 1).replace(7), if index == 0 { 7 } else { 0 });
                assert_eq!(variable(module, 2).read(), 7);
            }
        });
    }
    drop(announce);
    old_thread.join().unwrap();
}

#[test]
fn blocks_keep_the_remainder_of_their_link_time_address_and_end_in_zeros() {
    let _turn = set_up_as_guest();
    for (align, skew) in [(1, 0), (64, 8), (4096, 24), (1 << 16, 4104)] {
        let module = module(5, 300, align, skew);
        let block = variable(&module, 0);
        assert_eq!(block.addr() as u64 % align, skew);
        // SAFETY: the block has that size.
        let bytes = unsafe { block.cast::<[u8; 300]>().read() };
        assert_eq!((bytes[0], &bytes[1..]), (5, &[0; 299][..]));
    }
}

#[test]
fn a_dropped_module_frees_its_blocks_and_its_id_starts_afresh() {
    let _turn = set_up_as_guest();
    let first = module(1, 8, 8, 0);
    let (id, block) = (first.id(), variable(&first, 0).addr());
    let others = in_new_thread(|| variable(&first, 0).addr());
    drop(first);
    assert!(!SYSTEM.holds(block) && !SYSTEM.holds(others));

    let second = module(2, 8, 8, 0);
    assert_eq!(second.id(), id);
    assert_eq!(second.existing_block(), None);
    // SAFETY: it is this thread's variable.
    assert_eq!(unsafe { variable(&second, 0).read() }, 2);
    assert_eq!(second.existing_block().unwrap().as_ptr(), variable(&second, 1).cast());
}

#[test]
fn an_exiting_thread_keeps_its_variables_until_it_has_ended() {
    let _turn = set_up_as_guest();
    let module = module(1, 8, 8, 0);
    let block = in_new_thread(|| {
        let block = variable(&module, 0).addr();
        TLS.thread_is_exiting();
        in_new_thread(|| variable(&module, 0).addr());
        assert!(SYSTEM.holds(block));
        block
    });
    in_new_thread(|| variable(&module, 0).addr());
    assert!(!SYSTEM.holds(block));
}

#[test]
fn threads_that_end_without_notice_hold_bounded_memory() {
    let _turn = set_up_as_guest();
    let module = module(1, 8, 8, 0);
    let before = SYSTEM.live_allocations();
    for _ in 0..300 {
        in_new_thread(|| variable(&module, 0).addr());
    }
    assert!(SYSTEM.live_allocations() < before + 100);
}

#[test]
fn each_failed_allocation_is_an_error_that_a_retry_recovers_from() {
    let _turn = set_up_as_guest();
    let failures = (1..).take_while(|&nth| {
        in_new_thread(|| {
            let (template, bias) = template(9, 8, 8, 0);
            SYSTEM.fail_in.store(nth, SeqCst);
            // SAFETY: the image is leaked, and the module outlives its use.
            let register = || unsafe { TLS.register(template, bias) };
            let module = register().or_else(|_| register()).unwrap();
            if let Err(error) = module.address(0) {
                assert_eq!(error, Error::OutOfMemory);
            }
            let failed = SYSTEM.fail_in.swap(0, SeqCst) == 0;
            // SAFETY: it is this thread's variable.
            assert_eq!(unsafe { variable(&module, 0).read() }, 9);
            failed
        })
    });
    assert!(failures.count() >= 3);
}

#[test]
fn destructors_run_newest_first_and_each_pin_outlives_its_destructor() {
    static LOG: Mutex<Vec<String>> = Mutex::new(Vec::new());
    struct Pin(usize);
    impl Drop for Pin {
        fn drop(&mut self) {
            // A real pin unloads a library, and so calls the runtime.
            drop(module(0, 8, 8, 0));
            LOG.lock().unwrap().push(format!("unpin {}", self.0));
        }
    }
    extern "C" fn destroy(object: *mut std::ffi::c_void) {
        LOG.lock().unwrap().push(format!("destroy {}", object.addr()));
        if object.addr() == 2 {
            add(3);
        }
    }
    fn add(object: usize) {
        // SAFETY: `destroy` is sound with any argument.
        unsafe { TLS.at_thread_exit(destroy, object as *mut _, Pin(object)) }.unwrap();
    }

    let _turn = set_up_as_guest();
    in_new_thread(|| {
        add(1);
        add(2);
        // SAFETY: the thread is about to end.
        unsafe { TLS.run_thread_destructors() };
    });
    let log = LOG.lock().unwrap().join(", ");
    assert_eq!(log, "destroy 2, unpin 2, destroy 3, unpin 3, destroy 1, unpin 1");
}

#[test]
fn an_undefined_weak_variable_is_at_null() {
    let _turn = set_up_as_guest();
    assert!(resolve(&Descriptor::undefined_weak(0)).is_null());
    // SAFETY: a runtime is set up.
    assert!(unsafe { tls_get_addr(&TlsIndex { module: 0, offset: 0 }) }.is_null());
}

#[test]
fn the_forking_thread_may_go_on_using_the_runtime() {
    let _turn = set_up_as_guest();
    let module = module(4, 8, 8, 0);
    // SAFETY: the calls are paired, and it is this thread's variable.
    unsafe {
        TLS.before_fork();
        assert_eq!(variable(&module, 0).read(), 4);
        TLS.after_fork();
    }
    in_new_thread(|| variable(&module, 0).addr());
}

#[test]
fn a_second_set_up_is_refused() {
    let _turn = set_up_as_guest();
    // SAFETY: it fails, so there is nothing to uphold.
    assert_eq!(unsafe { TLS.borrow_threads(&Std, None) }, Err(Error::AlreadySetUp));
}
