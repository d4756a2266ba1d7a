//! glibc's threads on our TLS: the main thread's descriptor, the three calls by which libc tells its
//! loader of the others, and `fork`.

use core::ffi::{c_int, c_void};
use core::ptr::{self, NonNull};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicI32};

use underpin_rtld::__private::{Fork, ForkStep, ThreadRecord};
use underpin_rtld::Pin;
use underpin_rtld::glibc::Memory;
use underpin_rtld::glibc::ThreadList::{Cached, Used, User};
use underpin_tls::{StaticArea, thread_pointer};

use super::layout::Descriptor;
use super::{Glibc, glibc};
use crate::interpreter::{HEAP, LOADER, TLS};
use crate::linux::{abi, call, output};

const WORD: usize = size_of::<usize>();

fn area() -> StaticArea {
    underpin_rtld::start::process().expect("threads exist only after start-up").threads()
}

/// Our record of a thread, which is in the spare bytes of its descriptor. Those start zeroed.
///
/// # Safety
///
/// The descriptor stays mapped for `'a`.
unsafe fn record<'a>(descriptor: usize) -> &'a ThreadRecord {
    const { assert!(size_of::<ThreadRecord>() <= Descriptor::RECORD.end - Descriptor::RECORD.start) };
    // SAFETY: by the contract.
    unsafe { &*ptr::with_exposed_provenance(descriptor + Descriptor::RECORD.start) }
}

/// The calling thread's record. It must not be kept.
pub fn own_record<'a>() -> &'a ThreadRecord {
    // SAFETY: a descriptor outlasts its thread.
    unsafe { record(thread_pointer().expose_provenance()) }
}

static MAY_HAVE_PINS: AtomicBool = AtomicBool::new(false);

/// Takes a pin from the calling thread, which is exiting.
pub fn keep_until_dead(pin: Pin) {
    own_record().keep(pin);
    MAY_HAVE_PINS.store(true, Release);
}

/// Clears the records of dead threads, whose stacks libc may keep for a long time.
pub fn release_pins_of_the_dead() {
    if !MAY_HAVE_PINS.swap(false, Acquire) {
        return;
    }
    let Glibc { state, descriptor: layout, .. } = glibc();
    // SAFETY: a listed descriptor is mapped, and both words are only ever written whole.
    unsafe {
        state.threads.locked(|threads| {
            for thread in
                threads.descriptors(&[Used, User, Cached]).filter(|&it| record(it).has_pins())
            {
                let read = |at| AtomicI32::from_ptr(layout.of(thread).field(at)).load(Acquire);
                // The kernel clears one of the two at death. libc clears `tid` after a `fork`.
                if read(layout.tid) <= 0 || layout.join_state.map(read) == Some(0) {
                    record(thread).clear();
                } else {
                    MAY_HAVE_PINS.store(true, Relaxed);
                }
            }
        });
    }
}

/// Fills in the fields that compiled code reads, with or without glibc.
///
/// # Safety
///
/// `thread` is the main thread's zeroed descriptor, and `random` the kernel's 16 random bytes.
pub unsafe fn fill_header(thread: Memory, random: Option<usize>) {
    // SAFETY: by the contract.
    unsafe {
        let read = |at| ptr::with_exposed_provenance::<[usize; 2]>(at).read_unaligned();
        let [stack_guard, pointer_guard] = random.map_or([0; 2], read);
        thread.set(Descriptor::SELF, thread.start);
        // The zero byte stops a string function from copying or printing the rest.
        thread.set(Descriptor::STACK_GUARD, stack_guard & !0xff);
        thread.set(Descriptor::POINTER_GUARD, pointer_guard);
    }
}

impl Glibc {
    /// Does for the main thread what `pthread_create` does for the others.
    ///
    /// # Safety
    ///
    /// It is the only thread, its descriptor is zeroed, and no code of libc has run.
    pub(super) unsafe fn adopt_main_thread(&self, stack_end: usize) {
        /// From the links of a robust `pthread_mutex_t` to its lock word.
        const TO_LOCK_WORD: isize = -32;
        let (state, layout) = (&self.state, &self.descriptor);
        let (lists, thread) = (state.memory, layout.of(thread_pointer().addr()));
        // SAFETY: the cross-checks located each field, and both system calls are given fields
        // that outlive the thread.
        unsafe {
            let [used, user, cached] = [Used, User, Cached].map(|list| state.threads.head(list));
            for (head, only) in [(used, used), (cached, cached), (user, thread.start + layout.list)]
            {
                lists.set(head - lists.start, [only; 2]);
            }
            thread.set(layout.list, [user; 2]);
            thread.set(layout.user_stack.0, layout.user_stack.1);
            thread.set(layout.key_blocks, thread.start + layout.first_keys);
            // The stack is said to start at 0. Cancellation and `longjmp` need only its end, to put
            // its frames in order with those on a signal stack.
            thread.set(layout.stack_size, stack_end);

            layout.join_state.inspect(|&at| thread.set(at, Descriptor::JOINABLE));
            let cleared_at_death = thread.start + layout.join_state.unwrap_or(layout.tid);
            let tid = call(abi::__NR_set_tid_address, [cleared_at_death]);
            thread.set(layout.tid, tid.unwrap_or(0) as u32);
            let head = thread.start + layout.robust_list;
            thread.set(layout.robust_list - WORD, [head, head, TO_LOCK_WORD as usize]);
            let _ = call(abi::__NR_set_robust_list, [head, 3 * WORD]);
        }
    }
}

/// `_dl_allocate_tls`: libc has made room for static TLS below a new, zeroed descriptor.
///
/// # Safety
///
/// It has done so, or passes null to have us allocate both.
pub unsafe extern "C" fn allocate_tls(descriptor: *mut u8) -> *mut u8 {
    // SAFETY: libc sized that room by what it was told of the area.
    unsafe {
        let thread = match NonNull::new(descriptor) {
            Some(thread) => area().init_thread(thread).map(|()| thread),
            None => area().create_thread(),
        };
        thread.map_or(ptr::null_mut(), NonNull::as_ptr)
    }
}

/// `_dl_allocate_tls_init`: libc is about to reuse a dead thread's stack, and will not notice failure.
///
/// # Safety
///
/// As for [`deallocate_tls`].
pub unsafe extern "C" fn reuse_tls(thread: NonNull<u8>) -> NonNull<u8> {
    // SAFETY: the descriptor has been through `allocate_tls`.
    unsafe {
        let old = record(thread.as_ptr().expose_provenance());
        if old.has_pins() {
            // Otherwise `release_pins_of_the_dead` could go on to clear the new thread's record.
            glibc().state.threads.locked(|_| old.clear());
        }
        deallocate_tls(thread, false);
        if allocate_tls(thread.as_ptr()).is_null() {
            output::fail(format_args!("ld-underpin.so: out of memory for a thread's variables"));
        }
    }
    thread
}

/// `_dl_deallocate_tls`: a thread is dead, and its stack is about to go.
///
/// # Safety
///
/// The descriptor has been through [`allocate_tls`], which was given null if `memory_is_ours`.
pub unsafe extern "C" fn deallocate_tls(thread: NonNull<u8>, memory_is_ours: bool) {
    // SAFETY: the descriptor has been through `allocate_tls`, and its thread has ended.
    unsafe {
        record(thread.as_ptr().expose_provenance()).clear();
        if memory_is_ours { area().destroy_thread(thread) } else { area().release_thread(thread) }
    }
}

/// Has libc run a `thread_local` destructor, at the moment and in the order that it would have.
///
/// # Safety
///
/// The call must be sound when this thread exits.
pub unsafe fn forward_destructor(
    destructor: underpin_tls::Destructor,
    object: *mut c_void,
) -> bool {
    // libc caches the last owner that it looked up, starting with null. Given null it would use the
    // empty cache and crash, so any other address is passed.
    let owner = MAY_HAVE_PINS.as_ptr().cast();
    // SAFETY: the caller vouches for the destructor.
    unsafe { (glibc().at_thread_exit)(destructor, object, owner) == 0 }
}

pub type ForkHandler = unsafe extern "C" fn();
pub type RegisterAtFork =
    unsafe extern "C" fn(ForkHandler, ForkHandler, ForkHandler, usize) -> c_int;

// These are registered first, so no other handler runs between the first and the others.
// Only libc may call them.

static FORK: Fork = Fork { loader: Some(&LOADER), tls: &TLS, heaps: &[&HEAP] };

pub unsafe extern "C" fn before_fork() {
    // SAFETY: libc calls each of these at its moment.
    unsafe { FORK.take(ForkStep::Before) }
}

pub unsafe extern "C" fn after_fork_in_parent() {
    // SAFETY: as above.
    unsafe { FORK.take(ForkStep::InParent) }
}

pub unsafe extern "C" fn after_fork_in_child() {
    let layout = &glibc().descriptor;
    // SAFETY: as above, and this is the only thread.
    unsafe {
        FORK.take(ForkStep::InChild);
        // libc keeps the other threads' stacks for reuse, but forgets those that are the program's.
        area().release_threads(|thread| {
            let descriptor = layout.of(thread.as_ptr().expose_provenance());
            let (flag, is_users) = layout.user_stack;
            let is_gone =
                thread.as_ptr() != thread_pointer() && descriptor.get::<u8>(flag) == is_users;
            is_gone.then(|| record(descriptor.start).clear()).is_some()
        });
    }
}
