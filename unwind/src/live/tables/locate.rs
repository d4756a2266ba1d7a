//! Tables from Underpin's own loader, by way of the C function `underpin_locate`.

use underpin_elf::Elf;

use super::{Found, Stamp, Tables, image};
use crate::error::{ErrorKind, Result};

/// Every module that Underpin's loader has loaded on a system of your own, found without a lock.
///
/// It imports `underpin_locate`, which the macros of `underpin_rtld::port` define. It uses
/// [`Stamp::numbered`], so do not pair it with another source that does.
#[derive(Clone, Copy, Debug, Default)]
pub struct UnderpinLocate;

/// `struct underpin_location`.
#[derive(Default)]
#[repr(C)]
struct Location {
    start: usize,
    end: usize,
    eh_frame_hdr: usize,
    serial: usize,
}

impl Location {
    #[inline]
    fn of(address: usize) -> Option<Self> {
        unsafe extern "C" {
            safe fn underpin_locate(address: usize, location: &mut Location) -> bool;
        }
        let mut location = Self::default();
        underpin_locate(address, &mut location).then_some(location)
    }

    #[inline]
    fn stamp(&self) -> Stamp {
        Stamp::numbered(self.serial as u64)
    }
}

// SAFETY: the loader knows which object holds an address, and never gives two loads one serial number.
unsafe impl Tables for UnderpinLocate {
    #[inline]
    unsafe fn find(&self, pc: usize) -> Result<Found> {
        let object = Location::of(pc).ok_or(ErrorKind::NoModule.at(pc as u64))?;
        // SAFETY: the caller keeps the object loaded, and its tables are the linker's.
        unsafe { Found::in_eh_frame_hdr(object.eh_frame_hdr, pc, object.stamp()) }
    }

    #[inline]
    unsafe fn is_current(&self, pc: usize, stamp: Stamp) -> bool {
        Location::of(pc).is_some_and(|object| object.stamp() == stamp)
    }

    #[inline]
    unsafe fn image(&self, address: usize) -> Option<(Elf<'_>, Stamp)> {
        let object = Location::of(address)?;
        // SAFETY: the caller keeps the object loaded, and its first segment starts there.
        Some((unsafe { image::at(object.start) }?, object.stamp()))
    }
}
