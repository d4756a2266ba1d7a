//! The loader and the unwinder do not know each other. This introduces them.

use underpin_unwind::tables::{Elf, Found, Stamp, Tables};
use underpin_unwind::{Error, ErrorKind};

/// `struct underpin_location`.
#[derive(Default)]
#[repr(C)]
struct Location {
    start: usize,
    end: usize,
    eh_frame_hdr: usize,
    serial: usize,
}

unsafe extern "C" {
    safe fn underpin_locate(address: usize, location: &mut Location) -> bool;
}

fn locate(pc: usize) -> Option<Location> {
    let mut location = Location::default();
    underpin_locate(pc, &mut location).then_some(location)
}

/// The unwind tables of whatever `ld.so` has loaded.
pub struct Loaded;

// SAFETY: `ld.so` knows which object holds an address, and never gives two loads one serial number.
unsafe impl Tables for Loaded {
    unsafe fn find(&self, pc: usize) -> Result<Found, Error> {
        let object = locate(pc).ok_or(Error::new(ErrorKind::NoModule, pc as u64))?;
        // SAFETY: the caller keeps the object loaded, and its tables are the linker's.
        unsafe {
            Found::in_eh_frame_hdr(object.eh_frame_hdr, pc, Stamp::numbered(object.serial as u64))
        }
    }

    unsafe fn is_current(&self, pc: usize, stamp: Stamp) -> bool {
        locate(pc).is_some_and(|object| Stamp::numbered(object.serial as u64) == stamp)
    }

    unsafe fn image(&self, address: usize) -> Option<(Elf<'_>, Stamp)> {
        let object = locate(address)?;
        let start = object.start as *const u8;
        // SAFETY: the caller keeps the object loaded. With an `e_phoff` of 64, the headers lie together.
        let image =
            unsafe { (*start.cast::<u64>().add(4) == 64).then(|| Elf::from_mapped_header(start)) }?
                .ok()?;
        Some((image, Stamp::numbered(object.serial as u64)))
    }
}
