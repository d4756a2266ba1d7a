//! The slow path: from a program counter, through its module and FDE, to a [`Frame`].

use core::sync::atomic::Ordering::Relaxed;

use underpin_elf::FileKind;

use super::arch::ABI;
use super::frame::{Flags, Frame, Recipe, Step};
use super::tables::{Found, Stamp, Tables, exports};
use super::throw::is_missing_table;
use super::{Unwinder, load, memory, os};
use crate::Pointer;
use crate::cfi::{Fde, Row, Rule};
use crate::error::{Error, Result};
use crate::lsda::Lsda;
use crate::plan::Verdict;

impl<T: Tables, const SLOTS: usize> Unwinder<T, SLOTS> {
    /// Works out the frame at `pc`, and caches it. `ip` is where that frame will continue.
    ///
    /// # Safety
    ///
    /// The frame is on this thread's stack, which keeps its code loaded.
    #[cold]
    #[inline(never)]
    pub(super) unsafe fn describe(&self, pc: u64, ip: u64, frame: &mut Frame) -> Result<()> {
        // SAFETY: the caller keeps the code loaded, and so its tables and its personality routine.
        // Each step is a function of its own, so that they take turns on the stack.
        unsafe {
            let found = match self.tables.find(pc as usize) {
                Ok(found) => found,
                Err(_) if os::is_signal_trampoline(ip) => {
                    *frame = Frame::bare(Flags::TRAMPOLINE);
                    return Ok(());
                }
                Err(error) => return Err(error.kind().at(pc)),
            };
            let routine = read_fde(&found, pc, frame).map_err(|error| error.kind().at(pc))?;
            // A fingerprint does not cover the LSDA, so nothing may be remembered of that.
            if !frame.step.stamp.is_fingerprint() && self.is_cxx_personality(routine) {
                read_verdict(pc, frame);
            }
        }
        self.remember(pc, frame);
        Ok(())
    }

    #[inline(never)]
    fn remember(&self, pc: u64, frame: &Frame) {
        if let Some((half, words)) = frame.pack(pc) {
            self.cache.write(Frame::key(pc), half, &words);
        }
    }

    /// # Safety
    ///
    /// The code at `address` stays loaded.
    #[inline(never)]
    unsafe fn is_cxx_personality(&self, address: u64) -> bool {
        // The reference is null in a library that must not keep a C++ runtime loaded, and if the
        // runtime was loaded after the unwinder.
        let (address, linked) = (address as usize, weak_address!("__gxx_personality_v0"));
        if address == 0 || address == linked || address == self.cxx_personality.load(Relaxed) {
            return address != 0;
        }
        // SAFETY: the caller keeps the code loaded.
        let Some((image, stamp)) = (unsafe { self.tables.image(address) }) else { return false };
        let is_cxx = exports(&image, address, c"__gxx_personality_v0");
        if is_cxx && stamp == Stamp::FOREVER {
            self.cxx_personality.store(address, Relaxed);
        }
        is_cxx
    }

    /// Whether `error` says only that the program's entry point has no tables. In a static program
    /// it has none: its FDE comes before the part of `.eh_frame` that is registered.
    ///
    /// # Safety
    ///
    /// The frame that the error is about is on this thread's stack.
    #[cold]
    pub(super) unsafe fn is_end_of_program(&self, error: &Error) -> bool {
        /// An entry point only sets up the arguments of one call.
        const ENTRY_SIZE: usize = 64;
        let pc = error.address() as usize;
        // SAFETY: the frame keeps its module loaded.
        let entry = unsafe { self.tables.image(pc) }.and_then(|(image, _)| {
            let header =
                image.header().ok().filter(|header| header.kind == FileKind::Executable)?;
            Some(header.entry.in_memory(image.bias()?))
        });
        is_missing_table(error) && entry.is_some_and(|entry| pc.wrapping_sub(entry) < ENTRY_SIZE)
    }

    /// Whether what was cached under `stamp` still describes the code at `pc`.
    ///
    /// # Safety
    ///
    /// The code at `pc` stays loaded.
    #[inline(never)]
    pub(super) unsafe fn is_current(&self, pc: u64, stamp: Stamp) -> bool {
        // SAFETY: the caller keeps the code, and so its tables, loaded.
        unsafe {
            if stamp.is_fingerprint() {
                self.has_fingerprint(pc, stamp)
            } else {
                stamp != Stamp::UNKNOWN && self.tables.is_current(pc as usize, stamp)
            }
        }
    }

    /// # Safety
    ///
    /// The code at `pc` stays loaded.
    #[inline(never)]
    unsafe fn has_fingerprint(&self, pc: u64, stamp: Stamp) -> bool {
        // SAFETY: the caller keeps the code, and so its tables, loaded.
        unsafe {
            let fde = self.tables.find(pc as usize).and_then(|found| found.fde());
            fde.is_ok_and(|fde| fingerprint(&fde, follow(fde.lsda())) == stamp)
        }
    }
}

/// Fills in all that the FDE says, and gives the address of the personality routine, or zero.
///
/// # Safety
///
/// The code that was found stays loaded.
#[inline(never)]
unsafe fn read_fde(found: &Found, pc: u64, frame: &mut Frame) -> Result<u64> {
    // SAFETY: the caller keeps the tables loaded.
    let fde = unsafe { found.fde() };
    let fde = fde.as_ref().map_err(|error| *error)?;
    let mut row = Row::EMPTY;
    row.evaluate(fde, pc)?;
    let column = fde.return_address_register();
    let (way_out, recipe) = match Recipe::compile(&ABI, &row, column) {
        Some(recipe) if !fde.is_signal_frame() => (Flags::NONE, recipe),
        _ if row.rule(column) == Some(Rule::Undefined) => (Flags::OUTERMOST, Recipe::NONE),
        _ => (Flags::EVALUATE, Recipe::NONE),
    };

    // SAFETY: as above.
    let (routine, lsda) = unsafe { (follow(fde.personality()), follow(fde.lsda())) };
    // The routine can move while this module stays the same, so its address is read on each use.
    let (personality, indirect) = match fde.personality() {
        Some(Pointer::Indirect(word)) => (word, true),
        _ => (routine, false),
    };
    let may_be_rebound = routine != 0 && !indirect && found.stamp.ignores_relocations();
    let vouched_for = found.stamp != Stamp::UNKNOWN && !may_be_rebound;
    let step = Step {
        stamp: if vouched_for { found.stamp } else { fingerprint(fde, lsda) },
        flags: way_out
            | (Flags::OPAQUE | Flags::CATCHES).only_if(personality != 0)
            | Flags::INDIRECT.only_if(indirect),
        recipe,
        signing_key: row.signing_key(),
    };
    let (bases, args_size) = (fde.bases, row.args_size());
    *frame = Frame { step, bases, personality, lsda, landing_pad: 0, shortcut: 0, args_size };
    Ok(routine)
}

/// Makes a C++ frame transparent, by reading its LSDA as the routine would.
///
/// # Safety
///
/// The frame's code stays loaded.
#[inline(never)]
unsafe fn read_verdict(pc: u64, frame: &mut Frame) {
    let verdict = match frame.lsda {
        0 => Ok(Some(Verdict::default())),
        // SAFETY: the caller keeps the tables loaded.
        lsda => Lsda::parse_at(unsafe { memory() }, lsda, frame.bases)
            .and_then(|lsda| Verdict::of(&lsda, pc)),
    };
    if let Ok(Some(verdict)) = verdict {
        (frame.landing_pad, frame.shortcut) = (verdict.landing_pad, verdict.shortcut);
        frame.step.flags = frame.step.flags.without(Flags::OPAQUE | Flags::CATCHES)
            | Flags::CLEANS_UP.only_if(verdict.cleans_up)
            | Flags::CATCHES.only_if(verdict.catches);
    }
}

/// A digest of everything that [`read_fde`] depends on, for code that nobody vouches for.
#[inline(never)]
fn fingerprint(fde: &Fde<'_>, lsda: u64) -> Stamp {
    let places = [fde.address(), fde.bases.function, fde.bases.text, fde.bases.data, lsda];
    fde.records().map_or(Stamp::UNKNOWN, |records| Stamp::fingerprint(&places, &records))
}

/// The address that a pointer stands for, or zero.
///
/// # Safety
///
/// The pointer is from the tables of code that is loaded.
pub(super) unsafe fn follow(pointer: Option<Pointer>) -> u64 {
    match pointer {
        None => 0,
        Some(Pointer::Direct(address)) => address,
        // SAFETY: the word is part of the loaded module.
        Some(Pointer::Indirect(word)) => unsafe { load(word) },
    }
}
