//! The pthread keys that loaded code makes.
//!
//! glibc calls a key's destructor whether or not its library is still there, and has only 1,024 keys.
//! Many libraries, all Rust ones among them, never delete theirs. So glibc is given a destructor of
//! ours, which keeps the library loaded while it calls the real one, and unloading deletes the keys.

use core::arch::naked_asm;
use core::cell::RefCell;
use core::ffi::{c_int, c_void};
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;
use core::{mem, ptr};

use libc::pthread_key_t;
use underpin_tls::Destructor;

use super::LOADER;
use super::process::process;
use crate::glibc::Memory;
use crate::state::{Guarded, Object};
use crate::support::{List, Shared};

/// `PTHREAD_KEYS_MAX`.
const MOST_KEYS: usize = 1024;
/// The size of one of the [`stubs`], and of an entry of glibc's table of keys.
const STRIDE: usize = 16;

/// Each has the stub of its position. One whose key has been deleted is free.
static KEYS: Guarded<RefCell<List<Key>>> = Guarded::new(RefCell::new(List::new()));

struct Key {
    number: pthread_key_t,
    /// glibc counts each creation and deletion of a key with this number, whoever does it.
    count: &'static AtomicUsize,
    count_at_creation: usize,
    /// Where a thread's descriptor leads to its values.
    blocks_offset: usize,
    /// An address in the library with which it is deleted.
    owner: usize,
    /// `None` once its library has been unloaded.
    destructor: Option<Destructor>,
}

impl Key {
    fn exists(&self) -> bool {
        self.count.load(Relaxed) == self.count_at_creation
    }

    /// A thread keeps its values in blocks of 32, each beside the count that its key had when it was set.
    fn was_set_by_this_thread(&self) -> bool {
        let (block, entry) = (self.number as usize / 32, self.number as usize % 32);
        // SAFETY: a `pthread_t` is the address of a descriptor, which has a pointer for each block at
        // that offset. Only its own thread changes either.
        unsafe {
            let blocks = ptr::with_exposed_provenance::<Option<&[[usize; 2]; 32]>>(
                libc::pthread_self() as usize + self.blocks_offset,
            );
            blocks.add(block).read().is_some_and(|block| block[entry][0] == self.count_at_creation)
        }
    }
}

/// What loaded code gets for the host's function `name`.
pub(super) fn substitute(name: &[u8]) -> Option<usize> {
    let function = match name {
        b"pthread_key_create" | b"__pthread_key_create" => pthread_key_create as *const (),
        b"tss_create" => tss_create as *const (),
        _ => return None,
    };
    Some(function.expose_provenance())
}

#[unsafe(naked)]
unsafe extern "C" fn pthread_key_create(_: *mut pthread_key_t, _: Option<Destructor>) -> c_int {
    crate::pass_caller!(2, create)
}

#[unsafe(naked)]
unsafe extern "C" fn tss_create(_: *mut pthread_key_t, _: Option<Destructor>) -> c_int {
    crate::pass_caller!(2, create_for_c11)
}

/// # Safety
///
/// As for [`create`].
unsafe extern "C" fn create_for_c11(
    place: *mut pthread_key_t,
    destructor: Option<Destructor>,
    caller: usize,
) -> c_int {
    const THRD_ERROR: c_int = 2;
    // SAFETY: the contract is the same.
    if unsafe { create(place, destructor, caller) } == 0 { 0 } else { THRD_ERROR }
}

/// # Safety
///
/// As for `pthread_key_create`.
unsafe extern "C" fn create(
    place: *mut pthread_key_t,
    destructor: Option<Destructor>,
    caller: usize,
) -> c_int {
    let is_ours = |address: &usize| LOADER.locate(*address).is_some();
    let code = destructor.map(|function| function as usize).filter(is_ours);
    // A key belongs to the library that has it in a variable. One that is kept elsewhere, and whose
    // destructor is not ours, may be meant to outlive its maker.
    let owner = Some(place.addr()).filter(is_ours);
    let owner = owner.or(code.map(|code| if is_ours(&caller) { caller } else { code }));
    let Some((owner, (table, blocks_offset))) =
        owner.and_then(|owner| Some((owner, glibcs_table()?)))
    else {
        // SAFETY: the contract is the same.
        return unsafe { libc::pthread_key_create(place, destructor) };
    };
    let tables = LOADER.tables();
    let mut keys = KEYS.get(&tables).borrow_mut();
    let position = keys.iter().position(|key| !key.exists()).unwrap_or(keys.len());
    if position == MOST_KEYS {
        return libc::EAGAIN;
    } else if keys.make_room(1).is_err() {
        return libc::ENOMEM;
    }
    let stub = (stubs as *const ()).wrapping_byte_add(position * STRIDE);
    // SAFETY: a stub is a destructor, and the caller vouches for the rest. Each entry of the table
    // starts with its count, which glibc changes atomically.
    let (number, count) = unsafe {
        let stub = code.map(|_| mem::transmute::<*const (), Destructor>(stub));
        match libc::pthread_key_create(place, stub.or(destructor)) {
            0 => (*place, AtomicUsize::from_ptr(table.field(*place as usize * STRIDE))),
            failure => return failure,
        }
    };
    let count_at_creation = count.load(Relaxed);
    let key = Key { number, count, count_at_creation, blocks_offset, owner, destructor };
    match keys.get_mut(position) {
        Some(free) => *free = key,
        None => keys.push(key),
    }
    0
}

/// What glibc exports for debuggers: its table of keys, and where a descriptor leads to the values.
fn glibcs_table() -> Option<(Memory, usize)> {
    let libc = process().ok()?.libc()?;
    let table = libc.variable("__pthread_keys", 0).ok().filter(|it| it.size == MOST_KEYS * STRIDE);
    table.zip(libc.described("_thread_db_pthread_specific").ok())
}

/// A destructor is not told its key. So there is a stub for each, which passes on its own address.
#[unsafe(naked)]
unsafe extern "C" fn stubs() {
    naked_asm!(
        ".p2align 4",
        ".cfi_startproc",
        ".rept {count}",
        crate::arch::pass_own_address!(),
        ".p2align 4",
        ".endr",
        ".cfi_endproc",
        count = const MOST_KEYS,
        target = sym destroy,
    )
}

/// # Safety
///
/// The address is in a stub, and `value` is an exiting thread's value for that stub's key.
unsafe extern "C" fn destroy(value: *mut c_void, in_stub: usize) {
    let tables = LOADER.tables();
    let position = (in_stub - stubs as *const () as usize) / STRIDE;
    // Since glibc chose this stub, an unload may have freed it, and a new key taken it.
    let of = |key: &Key| key.destructor.filter(|_| key.was_set_by_this_thread());
    let destructor = KEYS.get(&tables).borrow().get(position).and_then(of);
    let pin = destructor.and_then(|function| LOADER.pin(function as usize));
    drop(tables);
    if let (Some(destructor), Some(_pin)) = (destructor, pin) {
        // SAFETY: the key's maker asked for this call, and the pin keeps the code in place.
        unsafe { destructor(value) };
    }
}

/// Destroys the calling thread's values for the keys of `objects`, and says whether it had any.
///
/// # Safety
///
/// The thread is done with those libraries.
pub(super) unsafe fn destroy_own_values(objects: &[Shared<Object>]) -> bool {
    let holds = |address| objects.iter().any(|object| object.range().contains(&address));
    let destructor_of = |key: &Key| {
        key.destructor.filter(|&it| key.exists() && (holds(key.owner) || holds(it as usize)))
    };
    let key_at = |position: usize| {
        let tables = LOADER.tables();
        let keys = KEYS.get(&tables).borrow();
        keys.get(position).map(|key| (key.number, destructor_of(key)))
    };
    let mut had_any = false;
    for (key, destructor) in (0..).map_while(key_at) {
        let Some(destructor) = destructor else { continue };
        // SAFETY: the key exists, and this is what the thread's end would do.
        unsafe {
            let value = libc::pthread_getspecific(key);
            if !value.is_null() {
                libc::pthread_setspecific(key, ptr::null());
                destructor(value);
                had_any = true;
            }
        }
    }
    had_any
}

/// Deletes the keys that `object` has left behind, and forgets the destructors that are in it.
pub(super) fn release(object: &Object) {
    let (tables, range) = (LOADER.tables(), object.range());
    for key in KEYS.get(&tables).borrow_mut().iter_mut() {
        key.destructor = key.destructor.filter(|&function| !range.contains(&(function as usize)));
        if range.contains(&key.owner) && key.exists() {
            // SAFETY: the key is still the one that the library made, and its code has ended.
            unsafe { libc::pthread_key_delete(key.number) };
        }
    }
}
