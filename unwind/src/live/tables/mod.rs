//! Where an [`Unwinder`](crate::Unwinder) gets the unwind tables of an address from.
//!
//! | Source | For |
//! |---|---|
//! | `DlFindObject` | glibc 2.35 and later; takes no lock (feature `linux`) |
//! | `DlIteratePhdr` | musl, the BSDs and older glibc (feature `libc`) |
//! | [`UnderpinLocate`] | a system whose loader is Underpin's; takes no lock |
//! | [`StaticImage`] | a program or kernel that is one ELF image |
//! | [`Registry`] | JIT code, and modules that your own loader maps |
//! | `(A, B)` | what `A` has, and failing that what `B` has |

#[cfg(all(feature = "linux", target_os = "linux"))]
mod find_object;
mod image;
#[cfg(all(feature = "libc", unix))]
mod iterate_phdr;
#[cfg(all(feature = "linux", target_os = "linux"))]
mod libunwind;
mod locate;
#[cfg(all(feature = "linux", target_os = "linux"))]
mod mark;
mod registry;
mod stamp;

#[cfg(all(feature = "linux", target_os = "linux"))]
pub use find_object::DlFindObject;
pub use image::StaticImage;
pub(super) use image::{contains, is_read_only};
#[cfg(all(feature = "libc", unix))]
pub use iterate_phdr::DlIteratePhdr;
#[cfg(all(feature = "linux", target_os = "linux"))]
#[doc(hidden)]
pub use libunwind::Libunwind;
pub use locate::UnderpinLocate;
pub use registry::Registry;
pub use stamp::Stamp;
pub(super) use stamp::mix;
#[doc(no_inline)]
pub use underpin_elf::Elf;

use super::memory;
use super::observer::Observer;
use crate::cfi::{EhFrame, EhFrameHdr};
use crate::cursor::Bases;
use crate::error::{ErrorKind, Result};

/// A way to find the FDE of an address.
///
/// It is called in the middle of a throw, perhaps from a signal handler, so it should neither
/// allocate nor wait.
///
/// # Safety
///
/// The unwinder jumps where the tables say, and where it remembers that they said.
///
/// - What is found is that of the code at `pc`, and lasts as long as that code.
/// - Once some code has gone, the [`Stamp`] that it was given is never again current or likely, for
///   any address. So [`Stamp::FOREVER`] is only for code that outlives the unwinder.
/// - A stamp that another source gave is never current or likely. [`Stamp::unique`] sees to that.
///   With [`Stamp::numbered`], no other source in the program may use the same numbers.
/// - A module from [`Tables::image`] is mapped and relocated, and its stamp is that of its code.
pub unsafe trait Tables {
    /// The FDE that covers `pc`.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::NoModule`] if this source knows nothing of `pc`, or else why it has no FDE.
    ///
    /// # Safety
    ///
    /// If there is code at `pc`, it stays loaded during the call and while the result is used.
    unsafe fn find(&self, pc: usize) -> Result<Found>;

    /// Whether `stamp`, which some source once gave for `pc`, is this one's and still holds. A walk
    /// asks when it moves from one stamp to another, and never about [`Stamp::FOREVER`]. If the
    /// stamp came from [`Tables::image`], `pc` may be the address of data.
    ///
    /// # Safety
    ///
    /// As for [`Tables::find`].
    unsafe fn is_current(&self, pc: usize, stamp: Stamp) -> bool {
        // SAFETY: the caller's promise is the same.
        unsafe { self.find(pc) }.is_ok_and(|found| found.stamp == stamp)
    }

    /// A stamp that holds now, so that a walk need not ask about it; or [`Stamp::UNKNOWN`].
    #[inline(always)]
    fn likely_stamp(&self) -> Stamp {
        Stamp::UNKNOWN
    }

    /// The module that holds `address`, which may be that of data, and its stamp. With it, the
    /// unwinder can recognise a C++ runtime, and remember what its personality routine answers.
    /// `None` only costs time.
    ///
    /// # Safety
    ///
    /// If `address` is in a module, that stays loaded during the call and while the result is used.
    unsafe fn image(&self, address: usize) -> Option<(Elf<'_>, Stamp)> {
        let _ = address;
        None
    }

    /// Who is told of the unwinder's work. This is no part of the API.
    #[doc(hidden)]
    #[inline(always)]
    fn __observer(&self) -> Option<&dyn Observer> {
        None
    }
}

/// The FDE of an address, and for how long what it says may be cached.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Found {
    /// Only its address: a parsed FDE, handed up through each caller, would use too much stack.
    pub(super) fde: u64,
    text_base: u64,
    data_base: u64,
    pub(super) stamp: Stamp,
}

impl Found {
    const fn at(fde: u64, stamp: Stamp) -> Self {
        Self { fde, text_base: 0, data_base: 0, stamp }
    }

    /// What the FDE's pointers may be relative to, given the start of its function.
    #[inline(always)]
    pub(super) fn bases(&self, function: u64) -> Bases {
        Bases { text: self.text_base, data: self.data_base, function }
    }

    /// Searches the `.eh_frame_hdr` at `address`: a module's `PT_GNU_EH_FRAME` segment. Zero
    /// stands for a module that has none, and gives [`ErrorKind::NoTables`].
    ///
    /// # Errors
    ///
    /// That, or [`ErrorKind::NoFde`] if the table has nothing for `pc`.
    ///
    /// # Safety
    ///
    /// The table, and the `.eh_frame` that it leads to, are well formed and outlive the result.
    #[inline(never)]
    pub unsafe fn in_eh_frame_hdr(address: usize, pc: usize, stamp: Stamp) -> Result<Self> {
        if address == 0 {
            return Err(ErrorKind::NoTables.at(pc as u64));
        }
        // SAFETY: the caller vouches for the tables.
        let memory = unsafe { memory() };
        let fde = match EhFrameHdr::usual_candidate(memory, address as u64, pc as u64) {
            Some(fde) => fde,
            None => EhFrameHdr::any_candidate(&{ memory }, address as u64, pc as u64)?,
        };
        Ok(Self::at(EhFrame::at(memory, fde).covering(fde, pc as u64)?, stamp))
    }
}

// SAFETY: every answer is one of the two sources', and neither takes the other's stamps for its own.
unsafe impl<A: Tables, B: Tables> Tables for (A, B) {
    unsafe fn find(&self, pc: usize) -> Result<Found> {
        // SAFETY: the caller's promise is the same.
        unsafe {
            self.0.find(pc).or_else(|first| {
                // Of two failures, the one that got further says more.
                self.1.find(pc).map_err(|e| if e.kind() == ErrorKind::NoModule { first } else { e })
            })
        }
    }

    #[inline(always)]
    unsafe fn is_current(&self, pc: usize, stamp: Stamp) -> bool {
        // SAFETY: the caller's promise is the same.
        unsafe { self.0.is_current(pc, stamp) || self.1.is_current(pc, stamp) }
    }

    #[inline(always)]
    fn likely_stamp(&self) -> Stamp {
        let first = self.0.likely_stamp();
        if first == Stamp::UNKNOWN { self.1.likely_stamp() } else { first }
    }

    #[inline(always)]
    unsafe fn image(&self, address: usize) -> Option<(Elf<'_>, Stamp)> {
        // SAFETY: the caller's promise is the same.
        unsafe { self.0.image(address).or_else(|| self.1.image(address)) }
    }

    #[inline(always)]
    fn __observer(&self) -> Option<&dyn Observer> {
        self.0.__observer().or(self.1.__observer())
    }
}
