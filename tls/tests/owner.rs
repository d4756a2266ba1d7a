//! The runtime as the owner of the thread pointer. The threads here never run: the tests look at
//! their storage from outside. The `own_threads` example runs one.

mod common;

use common::{SYSTEM, TLS, module, turn};
use std::alloc::{Layout, alloc, dealloc};
use std::ptr::NonNull;
use std::sync::LazyLock;
use std::sync::atomic::Ordering::SeqCst;
use underpin_tls::{Error, Module, StaticArea, ThreadBlock};

const BLOCK: ThreadBlock = ThreadBlock { size: 1000, align: 32 };
const SURPLUS: u64 = 2048;

/// A program and a library that it starts with.
static START: LazyLock<([Module; 2], StaticArea)> = LazyLock::new(|| {
    let modules = [module(1, 20, 8, 0), module(2, 100, 256, 40)];
    // SAFETY: no thread of these tests uses a variable as its own.
    let area = unsafe { TLS.own_threads(BLOCK, SURPLUS as usize) }.unwrap();
    modules.iter().for_each(|module| module.publish().unwrap());
    (modules, area)
});

/// The first two words of a thread's static block.
fn words(thread_pointer: NonNull<u8>, module: &Module) -> [u64; 2] {
    let offset = module.thread_pointer_offset().unwrap();
    // SAFETY: the thread exists, and every module here is that large.
    unsafe { thread_pointer.offset(offset).cast().read() }
}

#[test]
fn the_program_is_where_the_linker_expects_and_the_thread_block_is_zero() {
    let (_turn, ([program, library], area)) = (turn(), &*START);
    assert_eq!(program.id().get(), 1);
    let expected = if cfg!(target_arch = "x86_64") { -24 } else { 16 };
    assert_eq!(program.thread_pointer_offset(), Ok(expected));

    let thread = area.create_thread().unwrap();
    assert_eq!((words(thread, program), words(thread, library)), ([1, 0], [2, 0]));
    let offset = library.thread_pointer_offset().unwrap();
    assert_eq!(thread.addr().get().wrapping_add_signed(offset) % 256, 40);
    // SAFETY: the thread block has that size, and the thread is not used afterwards.
    unsafe {
        let block = thread.offset(area.thread_block_offset());
        assert_eq!(block.addr().get() % BLOCK.align, 0);
        let [first, rest @ ..] = block.cast::<[usize; BLOCK.size / 8]>().read();
        assert_eq!(first, if cfg!(target_arch = "x86_64") { thread.addr().get() } else { 0 });
        assert!(rest.iter().all(|&word| word == 0));
        area.destroy_thread(thread);
    }
}

#[test]
fn late_initial_exec_modules_reach_old_and_new_threads() {
    let (_turn, area) = (turn(), START.1);
    let old = area.create_thread().unwrap();
    let early = module(3, 16, 8, 0);
    early.thread_pointer_offset().unwrap();
    early.publish().unwrap();
    // This one turns out to need static TLS only after it has been loaded.
    let late = module(4, 16, 8, 0);
    late.publish().unwrap();
    late.thread_pointer_offset().unwrap();
    for thread in [old, area.create_thread().unwrap()] {
        assert_eq!((words(thread, &early), words(thread, &late)), ([3, 0], [4, 0]));
        // SAFETY: the thread is not used afterwards.
        unsafe { area.destroy_thread(thread) };
    }
}

#[test]
fn the_whole_surplus_can_be_had_again_and_more_is_refused() {
    let (_turn, _) = (turn(), &*START);
    for _ in 0..2 {
        let whole = module(0, SURPLUS, 64, 0);
        whole.thread_pointer_offset().unwrap();
        let error = module(0, 600, 8, 0).thread_pointer_offset().unwrap_err();
        assert!(matches!(error, Error::ReserveFull { size: 600, largest_free: 512, .. }));
    }
    let error = module(0, 8, 512, 0).thread_pointer_offset().unwrap_err();
    assert!(matches!(error, Error::ReserveUnderaligned { align: 512, available: 256, .. }));
}

#[test]
fn descriptors_never_crowd_out_initial_exec() {
    let (_turn, _) = (turn(), &*START);
    let optional: Vec<_> = (0..20).map(|_| module(0, 256, 8, 0)).collect();
    let resolvers: Vec<_> = optional.iter().map(|m| m.descriptor(0).unwrap().resolver).collect();
    assert_eq!(resolvers.iter().filter(|&&resolver| resolver == resolvers[0]).count(), 2);
    module(0, SURPLUS, 8, 0).thread_pointer_offset().unwrap();
}

#[test]
fn a_thread_can_live_in_dirty_memory_of_the_callers() {
    let (_turn, ([program, _], area)) = (turn(), &*START);
    let layout = Layout::from_size_align(area.size(), area.align()).unwrap();
    let before = SYSTEM.live_allocations();
    // SAFETY: the memory has the area's layout, and is freed after the thread is released.
    unsafe {
        let memory = NonNull::new(alloc(layout)).unwrap();
        memory.write_bytes(0xff, layout.size());
        let thread = memory.add(area.thread_pointer_at());
        area.init_thread(thread).unwrap();
        assert_eq!(words(thread, program), [1, 0]);
        assert_eq!(thread.offset(area.thread_block_offset() + 8).read(), 0xff);
        area.release_threads(|candidate| candidate == thread);
        assert_eq!(SYSTEM.live_allocations(), before);
        area.release_thread(thread);
        dealloc(memory.as_ptr(), layout);
    }
}

#[test]
fn a_thread_that_cannot_be_made_leaks_nothing() {
    let (_turn, area) = (turn(), START.1);
    let before = SYSTEM.live_allocations();
    for nth in 1..=2 {
        SYSTEM.fail_in.store(nth, SeqCst);
        assert_eq!(area.create_thread(), Err(Error::OutOfMemory));
        assert_eq!(SYSTEM.live_allocations(), before);
    }
}
