//! Tables from glibc's `_dl_find_object`.
//!
//! After a `dlclose`, another library can have the same addresses, `link_map` and `.eh_frame_hdr`,
//! so nothing that the function returns identifies a module. Those that the program started with
//! are never unloaded, and the rest are told apart by their build-ids.

use core::ffi::c_int;
use core::mem::{self, MaybeUninit};
use core::{iter, ptr, slice};

use underpin_elf::{Elf, Segments};

use super::image::{self, FIRST_PAGE};
use super::stamp::{Kind, digest};
use super::{DlIteratePhdr, Found, Stamp, Tables};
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
    reserved: MaybeUninit<[u64; 7]>,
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

/// A note starts on a four-byte boundary, so this many bits say where in the first page it is.
const PLACE_BITS: u32 = (FIRST_PAGE / 4).ilog2();
/// How far a build-id is from the length in its note's header.
const LENGTH_DISTANCE: usize = 12;

// SAFETY: the tables are the loader's. A start-up module is never unloaded, and two modules with
// one build-id at one address have the same code and tables.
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
            let Some(payload) = stamp.payload(Kind::BuildId) else { return false };
            let offset = payload as usize % (1 << PLACE_BITS) * 4;
            object_at(find_object, pc).and_then(|now| stamp_at(now.start, offset)) == Some(stamp)
        }
    }

    unsafe fn image(&self, address: usize) -> Option<(Elf<'_>, Stamp)> {
        // SAFETY: the caller keeps the module loaded. The auxiliary vector describes the program.
        unsafe {
            let Some(find_object) = function() else { return DlIteratePhdr.image(address) };
            let object = object_at(find_object, address)?;
            // If the program has gaps between its segments, `start` is that of one segment.
            let image = image::at(object.start).or_else(|| {
                let (table, count) =
                    (libc::getauxval(libc::AT_PHDR), libc::getauxval(libc::AT_PHNUM));
                let program = object_at(find_object, table as usize)?.link_map;
                let bias = program.as_ref().filter(|_| program == object.link_map)?.bias;
                let table = ptr::with_exposed_provenance(table as usize);
                Some(Elf::from_image(bias, Segments::from_raw(table, count as usize)))
            })?;
            Some((image, stamp_of(find_object, &object)))
        }
    }
}

/// # Safety
///
/// The module stays loaded during the call.
#[inline(never)]
unsafe fn stamp_of(find_object: FindObject, object: &Object) -> Stamp {
    match is_from_start_up(find_object, object.link_map) {
        true => Stamp::FOREVER,
        // SAFETY: the caller's promise is the same.
        false => unsafe { build_id_stamp(object.start) }.unwrap_or(Stamp::UNKNOWN),
    }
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

/// The loader's list has the start-up modules first, and the loader itself among them. So all
/// that come before it are start-up modules, and that part of the list never changes. The few
/// that come after it are treated as if they could be unloaded.
fn is_from_start_up(find_object: FindObject, module: *const LinkMap) -> bool {
    // SAFETY: `getauxval` only reads. Both entries exist, so it leaves `errno` alone.
    let anchor = unsafe {
        // With no interpreter, or one that was run as a command, only the program is known.
        match libc::getauxval(libc::AT_BASE) {
            0 => libc::getauxval(libc::AT_ENTRY),
            loader => loader,
        }
    };
    let last = object_at(find_object, anchor as usize).map(|object| object.link_map);
    // SAFETY: these link maps are never freed or moved.
    let previous =
        |&map: &*const LinkMap| Some(unsafe { (*map).previous }).filter(|p| !p.is_null());
    iter::successors(last.filter(|map| !map.is_null()), previous).any(|map| map == module)
}

/// # Safety
///
/// A module that stays loaded starts at `start`.
#[inline(never)]
unsafe fn build_id_stamp(start: usize) -> Option<Stamp> {
    // SAFETY: the caller vouches for the module.
    let id = unsafe { image::at(start) }?.build_id().ok()?.filter(|id| id.len() >= 8)?;
    let offset = id.as_ptr().addr().checked_sub(start).filter(|offset| offset % 4 == 0)?;
    // SAFETY: as above.
    unsafe { stamp_at(start, offset) }
}

/// The stamp of a module whose build-id is `offset` bytes in. If this is some other module, those
/// bytes are anything; they are in its first page, so at least they are mapped.
///
/// # Safety
///
/// A module that stays loaded starts at `start`.
#[inline(always)]
unsafe fn stamp_at(start: usize, offset: usize) -> Option<Stamp> {
    (start.is_multiple_of(FIRST_PAGE) && (LENGTH_DISTANCE..FIRST_PAGE).contains(&offset))
        .then_some(())?;
    let id = ptr::with_exposed_provenance::<u8>(start + offset);
    // SAFETY: every byte that is read is in the module's first page.
    let id = unsafe {
        let len = id.sub(LENGTH_DISTANCE).cast::<u32>().read_unaligned() as usize;
        (len <= FIRST_PAGE - offset).then(|| slice::from_raw_parts(id, len))?
    };
    Some(Stamp::new(Kind::BuildId, digest(start as u64, id) << PLACE_BITS | (offset as u64 / 4)))
}
