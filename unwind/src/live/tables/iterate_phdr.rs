//! Tables from `dl_iterate_phdr`.

use core::ffi::{c_int, c_void};
use core::mem::offset_of;

use libc::dl_phdr_info;
use underpin_elf::{Elf, Segments};

use super::stamp::Kind;
use super::{Found, Stamp, Tables, image};
use crate::error::{ErrorKind, Result};

/// Every module that the C library has loaded, by way of `dl_iterate_phdr`.
///
/// That function takes the loader's lock on most systems. It is called for each address that is
/// not in the cache and, except on musl, once in each walk to see whether the list has changed.
#[derive(Clone, Copy, Debug, Default)]
pub struct DlIteratePhdr;

// SAFETY: the tables are the loader's, and any unload changes every stamp.
unsafe impl Tables for DlIteratePhdr {
    #[inline(never)]
    unsafe fn find(&self, pc: usize) -> Result<Found> {
        // SAFETY: the caller keeps the module loaded.
        unsafe {
            let (image, stamp) = module_of(pc).ok_or(ErrorKind::NoModule.at(pc as u64))?;
            image::find(&image, pc, stamp)
        }
    }

    #[inline(never)]
    unsafe fn is_current(&self, _pc: usize, stamp: Stamp) -> bool {
        stamp.payload(Kind::Changes).is_some() && first(&mut |_, now| Some(now)) == Some(stamp)
    }

    #[inline(never)]
    unsafe fn image(&self, address: usize) -> Option<(Elf<'_>, Stamp)> {
        // SAFETY: the caller keeps the module loaded.
        unsafe { module_of(address) }
    }
}

/// # Safety
///
/// The module that holds `address` stays loaded for `'a`.
unsafe fn module_of<'a>(address: usize) -> Option<(Elf<'a>, Stamp)> {
    first(&mut |info, stamp| {
        // SAFETY: the loader keeps each module during its callback, and only the one that the
        // caller vouches for is kept beyond it.
        let image = unsafe {
            let segments = Segments::from_raw(info.dlpi_phdr.cast(), info.dlpi_phnum.into());
            Elf::from_image(info.dlpi_addr as usize, segments)
        };
        image::contains(&image, address).then_some((image, stamp))
    })
}

/// The fields of `dl_phdr_info` that every version has.
#[repr(C)]
struct Module {
    dlpi_addr: u64,
    dlpi_name: *const c_void,
    dlpi_phdr: *const c_void,
    dlpi_phnum: u16,
}

/// The first answer that `visit` gives about a module.
fn first<R>(visit: &mut dyn FnMut(&Module, Stamp) -> Option<R>) -> Option<R> {
    type Visit<'v> = &'v mut dyn FnMut(&Module, Stamp) -> bool;

    unsafe extern "C" fn each(info: *mut dl_phdr_info, size: usize, visit: *mut c_void) -> c_int {
        // SAFETY: the loader gives `size` bytes of `info`, and passes `visit` on from below.
        unsafe {
            let stamp = if cfg!(target_env = "musl") {
                Stamp::FOREVER
            } else if size > offset_of!(dl_phdr_info, dlpi_subs) {
                // glibc miscounts unloads once there is a second namespace: a load can take the
                // number back to an earlier one. The two counts together never repeat, and between
                // two loads the second changes by far less than 2^24.
                Stamp::new(Kind::Changes, (*info).dlpi_adds << 24 | (*info).dlpi_subs & 0xff_ffff)
            } else {
                Stamp::UNKNOWN
            };
            (*visit.cast::<Visit<'_>>())(&*info.cast(), stamp).into()
        }
    }

    let mut answer = None;
    let mut visit: Visit<'_> = &mut |module, stamp| {
        answer = visit(module, stamp);
        answer.is_some()
    };
    // SAFETY: `each` expects just this argument.
    unsafe { libc::dl_iterate_phdr(Some(each), (&raw mut visit).cast()) };
    answer
}
