//! Tables from `dl_iterate_phdr`.

use core::ffi::{c_int, c_void};
use core::mem::{self, offset_of};

use libc::dl_phdr_info;
use underpin_elf::{Elf, Segments};

use super::stamp::Kind;
use super::{Found, Stamp, Tables, image};
use crate::cfi::EhFrame;
use crate::error::{ErrorKind, Result};
use crate::live::memory;

/// Every module that the C library has loaded, by way of `dl_iterate_phdr`.
///
/// That function takes the loader's lock on most systems. It is called for each address that is
/// not in the cache. A walk that enters a module which could be unloaded calls it once more, to see
/// whether the list has changed. Linux keeps what a program started with.
#[derive(Clone, Copy, Debug, Default)]
pub struct DlIteratePhdr;

impl DlIteratePhdr {
    /// Whether the records at `section` are a loaded module's own, which this source finds without
    /// their being registered. This is for `underpin-libgcc`, and is no part of the API.
    ///
    /// # Safety
    ///
    /// The records are well formed, and stay during the call.
    #[doc(hidden)]
    pub unsafe fn __has_section(section: usize) -> bool {
        // A linker indexes all of `.eh_frame` or none of it, so the first FDE answers for the rest.
        // SAFETY: the caller vouches for the records, and so keeps any module that holds them.
        let is_indexed = || unsafe {
            let (image, stamp) = module_of(section)?;
            let first = EhFrame::at(memory(), section as u64).fdes().next()?.ok()?;
            let found = image::find(&image, first.range().start as usize, stamp).ok()?;
            Some(found.fde == first.address())
        };
        is_indexed() == Some(true)
    }
}

// SAFETY: the tables are the loader's. A start-up module is never unloaded, and any unload changes
// the stamps of all the others.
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
    let (program, loader) = program_and_loader();
    let (mut found, mut is_first, mut in_start_up) = (None, true, false);
    // The program's list has the start-up modules first, and the loader itself among them. So all
    // that come before it are permanent. Another namespace's list has no program, and proves nothing.
    first(&mut |module, stamp| {
        let is_program = mem::take(&mut is_first) && module.dlpi_phdr.addr() == program;
        in_start_up |= is_program && loader != 0;
        // SAFETY: only the module that the caller vouches for is kept beyond its callback.
        let image = unsafe { module.image() };
        if found.is_none() && image::contains(&image, address) {
            found = Some((image, stamp));
        }
        let is_loader = in_start_up && module.dlpi_addr == loader;
        if (is_program || is_loader)
            && let Some((_, stamp)) = &mut found
        {
            *stamp = Stamp::FOREVER;
            return Some(());
        }
        in_start_up &= !is_loader;
        (found.is_some() && !in_start_up).then_some(())
    });
    found
}

/// The addresses of the program's headers and of its loader. Zero for what is not known.
fn program_and_loader() -> (usize, usize) {
    #[cfg(all(feature = "linux", target_os = "linux"))]
    // SAFETY: `getauxval` only reads. Both entries exist, so it leaves `errno` alone.
    return unsafe { (libc::getauxval(libc::AT_PHDR) as _, libc::getauxval(libc::AT_BASE) as _) };
    #[cfg(not(all(feature = "linux", target_os = "linux")))]
    (0, 0)
}

/// The fields of `dl_phdr_info` that every version has.
#[repr(C)]
pub(super) struct Module {
    dlpi_addr: usize,
    dlpi_name: *const c_void,
    dlpi_phdr: *const c_void,
    dlpi_phnum: u16,
}

impl Module {
    /// # Safety
    ///
    /// The module stays loaded for `'a`, as it does during its callback.
    pub(super) unsafe fn image<'a>(&self) -> Elf<'a> {
        // SAFETY: the loader gave these headers, and the caller keeps them.
        unsafe {
            let segments = Segments::from_raw(self.dlpi_phdr.cast(), self.dlpi_phnum.into());
            Elf::from_image(self.dlpi_addr, segments)
        }
    }
}

/// The first answer that `visit` gives about a module.
pub(super) fn first<R>(visit: &mut dyn FnMut(&Module, Stamp) -> Option<R>) -> Option<R> {
    type Visit<'v> = &'v mut dyn FnMut(&Module, Stamp) -> bool;

    unsafe extern "C" fn each(info: *mut dl_phdr_info, size: usize, visit: *mut c_void) -> c_int {
        // SAFETY: the loader gives `size` bytes of `info`, and passes `visit` on from below.
        unsafe {
            let stamp = if size > offset_of!(dl_phdr_info, dlpi_subs) {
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
