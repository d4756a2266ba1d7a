//! Tables from glibc's `_dl_find_object`.
//!
//! After a `dlclose`, another library can have the same addresses, `link_map` and `.eh_frame_hdr`,
//! so nothing that the function returns identifies a module. Those that the program started with
//! are never unloaded, and the rest are told apart by a [`mark`].

use core::ffi::c_int;
use core::mem::{self, MaybeUninit};
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use core::{iter, ptr};

use underpin_elf::{Elf, Segments};

use super::stamp::{Kind, mix};
use super::{DlIteratePhdr, Found, Stamp, Tables, image, mark};
use crate::error::{ErrorKind, Result};

/// Every module that glibc has loaded, found without taking a lock.
///
/// Where the C library has no `_dl_find_object`, this is the same as [`DlIteratePhdr`].
#[derive(Clone, Copy, Debug, Default)]
pub struct DlFindObject;

/// `struct dl_find_object`.
#[repr(C)]
struct Object {
    flags: u64,
    start: usize,
    end: usize,
    link_map: *const LinkMap,
    eh_frame_hdr: usize,
    /// Seven are reserved. 32-bit architectures have a field of their own before those.
    rest: MaybeUninit<[u64; if size_of::<usize>() == 8 { 7 } else { 8 }]>,
}

/// The public part of `struct link_map`.
#[repr(C)]
struct LinkMap {
    bias: usize,
    name: usize,
    dynamic: usize,
    next: usize,
    previous: *const LinkMap,
}

type FindObject = unsafe extern "C" fn(usize, *mut Object) -> c_int;

// SAFETY: the tables are the loader's. A start-up module is never unloaded, and a mark goes with the
// memory of its module.
unsafe impl Tables for DlFindObject {
    unsafe fn find(&self, pc: usize) -> Result<Found> {
        // SAFETY: the caller keeps the module loaded.
        unsafe {
            let Some(find_object) = function() else { return DlIteratePhdr.find(pc) };
            let object = object_at(find_object, pc).ok_or(ErrorKind::NoModule.at(pc as u64))?;
            Found::in_eh_frame_hdr(object.eh_frame_hdr, pc, stamp_of(find_object, &object))
        }
    }

    #[inline]
    unsafe fn is_current(&self, pc: usize, stamp: Stamp) -> bool {
        // SAFETY: the caller keeps the module loaded.
        unsafe {
            let Some(find_object) = function() else { return DlIteratePhdr.is_current(pc, stamp) };
            stamp.payload(Kind::Mark).is_some()
                && object_at(find_object, pc).is_some_and(|now| mark::is_on(now.end, stamp))
        }
    }

    #[inline(never)]
    unsafe fn image(&self, address: usize) -> Option<(Elf<'_>, Stamp)> {
        // SAFETY: the caller keeps the module loaded.
        unsafe {
            let Some(find_object) = function() else { return DlIteratePhdr.image(address) };
            let (start, stamp) = start_and_stamp(find_object, address)?;
            Some((image::at(start).or_else(|| program(find_object, address))?, stamp))
        }
    }
}

/// A function of its own, so that the object is off the stack before the headers are read.
///
/// # Safety
///
/// The module stays loaded during the call.
#[inline(never)]
unsafe fn start_and_stamp(find_object: FindObject, address: usize) -> Option<(usize, Stamp)> {
    let object = object_at(find_object, address)?;
    // SAFETY: the caller's promise is the same.
    Some((object.start, unsafe { stamp_of(find_object, &object) }))
}

/// The program, if `address` is in it. If it has gaps between its segments, an object is only one
/// segment, and may not start with a header.
#[cold]
#[inline(never)]
fn program(find_object: FindObject, address: usize) -> Option<Elf<'static>> {
    // SAFETY: the auxiliary vector describes the program, which is never unloaded.
    unsafe {
        let (table, count) = (libc::getauxval(libc::AT_PHDR), libc::getauxval(libc::AT_PHNUM));
        let program = link_map_at(find_object, table as usize);
        let bias = program.as_ref().filter(|_| program == link_map_at(find_object, address))?.bias;
        let table = ptr::with_exposed_provenance(table as usize);
        Some(Elf::from_image(bias, Segments::from_raw(table, count as usize)))
    }
}

/// # Safety
///
/// The module stays loaded during the call.
#[inline(always)]
unsafe fn stamp_of(find_object: FindObject, object: &Object) -> Stamp {
    /// Link maps that have been asked about, with the answer in the low bit. An answer holds for ever:
    /// the link map of a permanent module is never freed, and no other module becomes permanent.
    static ASKED: [AtomicUsize; 32] = [const { AtomicUsize::new(0) }; _];
    let link_map = object.link_map.addr();
    let memo = &ASKED[mix(0, link_map as u64) as usize % ASKED.len()];
    let mut answer = memo.load(Relaxed);
    if answer & !1 != link_map {
        answer = link_map | usize::from(is_permanent(find_object, object));
        memo.store(answer, Relaxed);
    }
    // SAFETY: the caller keeps the module, which is not the loader.
    if answer & 1 != 0 { Stamp::FOREVER } else { unsafe { mark::stamp(object.end) } }
}

#[inline(always)]
fn function() -> Option<FindObject> {
    let address = weak_address!("_dl_find_object");
    // SAFETY: the symbol, if there is one, is that function.
    unsafe { mem::transmute::<usize, Option<FindObject>>(address) }
}

#[inline(always)]
fn object_at(find_object: FindObject, address: usize) -> Option<Object> {
    let mut object = MaybeUninit::uninit();
    // SAFETY: the function takes any address, and fills in the object if it returns zero.
    unsafe { (find_object(address, object.as_mut_ptr()) == 0).then(|| object.assume_init()) }
}

/// Null if no module is there.
#[inline(never)]
fn link_map_at(find_object: FindObject, address: usize) -> *const LinkMap {
    object_at(find_object, address).map_or(ptr::null(), |object| object.link_map)
}

/// The loader's list has the start-up modules first, and the loader itself among them. So all
/// that come before it are start-up modules, and that part of the list never changes. The few
/// that come after it are treated as if they could be unloaded.
#[inline(always)]
fn is_permanent(find_object: FindObject, object: &Object) -> bool {
    let module = object.link_map;
    // Only the loader holds its own link map. It must never be marked, even if it was run as a
    // command: it uses the rest of its last page as a heap.
    if (object.start..object.end).contains(&module.addr()) {
        return true;
    }
    // SAFETY: `getauxval` only reads. Both entries exist, so it leaves `errno` alone.
    let anchor = unsafe {
        // With no interpreter, or one that was run as a command, only the program is known.
        match libc::getauxval(libc::AT_BASE) {
            0 => libc::getauxval(libc::AT_ENTRY),
            loader => loader,
        }
    };
    let last = link_map_at(find_object, anchor as usize);
    // SAFETY: these link maps are never freed or moved.
    let previous =
        |&map: &*const LinkMap| Some(unsafe { (*map).previous }).filter(|p| !p.is_null());
    iter::successors(Some(last).filter(|map| !map.is_null()), previous).any(|map| map == module)
}
