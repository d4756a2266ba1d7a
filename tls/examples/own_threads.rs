//! Thread-local storage with no loader, as a C library or a small OS would use it: lay out static
//! TLS, start a thread on it, and add a module while that thread runs.
//!
//! The thread is made by Linux's `clone` with our thread pointer, so it must stay out of `std` and
//! the C library, whose own thread-local variables it does not have.

use std::ffi::{c_int, c_void};
use std::hint::spin_loop;
use std::ptr::null_mut;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicI32, AtomicU32, AtomicUsize};
use underpin_tls::{
    Error, Linux, Runtime, ThreadBlock, TlsIndex, TlsTemplate, Vaddr, tls_get_addr,
};

static SYSTEM: Linux = Linux::new();
static TLS: Runtime = Runtime::new(&SYSTEM);

/// What the PT_TLS of a module with one `__thread unsigned` would say.
fn template(initial: &'static u32) -> TlsTemplate {
    let vaddr = Vaddr(std::ptr::from_ref(initial) as u64);
    TlsTemplate { vaddr, file_size: 4, mem_size: 4, align: 4 }
}

/// The id of the late module, once there is one, and what the thread made of its variable.
static PLUGIN: AtomicUsize = AtomicUsize::new(0);
static SEEN: AtomicU32 = AtomicU32::new(0);

extern "C" fn thread(_: *mut c_void) -> c_int {
    // SAFETY: this is what a compiler emits for `&variable`, and both modules are registered.
    unsafe {
        let variable = |module| tls_get_addr(&TlsIndex { module, offset: 0 }).cast::<u32>();
        *variable(1) += 1;
        while PLUGIN.load(SeqCst) == 0 {
            spin_loop();
        }
        *variable(PLUGIN.load(SeqCst)) += 1;
        SEEN.store(*variable(PLUGIN.load(SeqCst)), SeqCst);
    }
    0
}

fn main() -> Result<(), Error> {
    // SAFETY: the image is a static. Only the new thread uses variables, on its own thread pointer.
    let (program, area) = unsafe {
        let program = TLS.register(template(&10), 0)?;
        (program, TLS.own_threads(ThreadBlock { size: 64, align: 16 }, 1024)?)
    };
    program.publish()?;
    let offset = program.thread_pointer_offset()?;
    println!("a thread needs {} bytes; the program's block is at {offset:+}", area.size());

    let thread_pointer = area.create_thread()?;
    let mut stack = vec![0u128; 16 << 10];
    // The kernel clears this when the thread has ended.
    let running = AtomicI32::new(1);
    let flags = libc::CLONE_VM | libc::CLONE_FS | libc::CLONE_FILES | libc::CLONE_SIGHAND;
    let flags = flags | libc::CLONE_THREAD | libc::CLONE_SYSVSEM;
    let flags = flags | libc::CLONE_SETTLS | libc::CLONE_CHILD_CLEARTID;
    // SAFETY: the stack, the storage and `running` outlive the thread.
    let started = unsafe {
        let (top, no_id) = (stack.as_mut_ptr_range().end.cast(), null_mut::<c_int>());
        libc::clone(thread, top, flags, null_mut(), no_id, thread_pointer, running.as_ptr())
    };
    assert!(started > 0, "clone: {}", std::io::Error::last_os_error());

    // What `dlopen` does. The thread gets its block when it first asks for it.
    // SAFETY: the image is a static, and the module outlives the thread.
    let plugin = unsafe { TLS.register(template(&20), 0)? };
    plugin.publish()?;
    PLUGIN.store(plugin.id().get(), SeqCst);
    while running.load(SeqCst) != 0 {
        std::thread::yield_now();
    }

    // SAFETY: the block is in the thread's storage, which nothing uses afterwards.
    let in_program = unsafe {
        let value = thread_pointer.offset(offset).cast::<u32>().read();
        area.destroy_thread(thread_pointer);
        value
    };
    let in_plugin = SEEN.load(SeqCst);
    println!("the thread added 1 to each: {in_program} in the program, {in_plugin} in the plugin");
    assert_eq!((in_program, in_plugin), (11, 21));
    Ok(())
}

#[test]
fn the_example_runs() {
    main().unwrap();
}
