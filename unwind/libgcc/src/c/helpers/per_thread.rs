//! A pointer for each thread, kept under a pthread key.
//!
//! Real TLS would make every thread of every program pay for what few of them use. Before glibc 2.34
//! the key functions were in libpthread, so they are imported weakly: without them there is one thread.

use core::arch::global_asm;
use core::ffi::{c_int, c_void};
use core::ptr;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use core::sync::atomic::{AtomicPtr, AtomicU32};

use libc::pthread_key_t as Key;

type Destructor = unsafe extern "C" fn(*mut c_void);

#[repr(C)]
struct Functions {
    create: Option<unsafe extern "C" fn(*mut Key, Destructor) -> c_int>,
    delete: Option<unsafe extern "C" fn(Key) -> c_int>,
    get: Option<unsafe extern "C" fn(Key) -> *mut c_void>,
    set: Option<unsafe extern "C" fn(Key, *mut c_void) -> c_int>,
}

global_asm!(
    ".pushsection .data.rel.ro.underpin_keys, \"aw\"
     .balign 8
     .globl underpin_keys
     .hidden underpin_keys
     underpin_keys:
     .irp name, pthread_key_create, pthread_key_delete, pthread_getspecific, pthread_setspecific
     .weak \\name
     .8byte \\name
     .endr
     .popsection"
);

unsafe extern "C" {
    #[link_name = "underpin_keys"]
    safe static KEYS: Functions;
}

pub(super) struct PerThread {
    /// One more than the key, once there is one.
    key: AtomicU32,
    only_thread: AtomicPtr<c_void>,
    destructor: Destructor,
}

impl PerThread {
    /// `destructor` is given each pointer that is not null when its thread ends.
    pub(super) const fn new(destructor: Destructor) -> Self {
        Self { key: AtomicU32::new(0), only_thread: AtomicPtr::new(ptr::null_mut()), destructor }
    }

    /// Null until this thread sets it.
    pub(super) fn get<T>(&self) -> *mut T {
        match (KEYS.get, self.key.load(Acquire).checked_sub(1)) {
            // SAFETY: the key has been created.
            (Some(get), Some(key)) => unsafe { get(key) }.cast(),
            _ => self.only_thread.load(Relaxed).cast(),
        }
    }

    /// # Safety
    ///
    /// The destructor can be called with `value`.
    pub(super) unsafe fn set<T>(&self, value: *mut T) {
        let (Some(create), Some(delete), Some(set)) = (KEYS.create, KEYS.delete, KEYS.set) else {
            return self.only_thread.store(value.cast(), Relaxed);
        };
        // SAFETY: only a key that no other thread has seen is deleted.
        unsafe {
            if self.key.load(Acquire) == 0 {
                let mut key = 0;
                assert!(create(&mut key, self.destructor) == 0, "there is no pthread key left");
                if self.key.compare_exchange(0, key + 1, AcqRel, Acquire).is_err() {
                    delete(key);
                }
            }
            assert!(set(self.key.load(Acquire) - 1, value.cast()) == 0, "out of memory");
        }
    }
}
