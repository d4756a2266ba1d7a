//! The slow path: from a program counter, through its module and FDE, to a [`Frame`].

use core::sync::atomic::Ordering::Relaxed;

use underpin_elf::FileKind;

use super::arch::ABI;
use super::throw::is_missing_table;
use super::frame::{Flags, Frame, Recipe, Step};
use super::tables::{Found, Stamp, Tables, exports};
use super::{Unwinder, load, memory, os};
use crate::Pointer;
use crate::cfi::{Fde, Row, Rule};
use crate::error::{Error, ErrorKind, Result};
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
        // SAFETY: the caller keeps the code loaded.
        let found = unsafe { self.tables.find(pc as usize) };
        let found = match &found {
            Ok(found) => found,
            Err(_) if os::is_signal_trampoline(ip) => {
                *frame = Frame::bare(Flags::TRAMPOLINE);
                return Ok(());
            }
            Err(error) => return Err(error.kind().at(pc)),
        };
        *frame = read_rules(&found.fde, pc)?;
        // SAFETY: as above.
        unsafe { self.read_handlers(found, pc, frame) };
        if let Some((half, words)) = frame.pack(pc) {
            self.cache.write(Frame::key(pc), half, &words);
        }
        Ok(())
    }

    /// Fills in what the frame does about exceptions, and how long all this holds.
    ///
    /// # Safety
    ///
    /// The code that `found` describes stays loaded.
    #[inline(never)]
    unsafe fn read_handlers(&self, found: &Found, pc: u64, frame: &mut Frame) {
        let fde = &found.fde;
        // SAFETY: the caller keeps the tables loaded.
        let [personality, lsda] = [fde.personality(), fde.lsda()].map(|p| unsafe { follow(p) });
        frame.lsda = lsda;
        // The routine can move while this module stays the same, so its address is read afresh.
        let (address, indirect) = match fde.personality() {
            Some(Pointer::Indirect(word)) => (word, true),
            _ => (personality, false),
        };
        frame.personality = address;
        let relocated = personality != 0 && !indirect && found.stamp.ignores_relocations();
        let vouched_for = found.stamp != Stamp::UNKNOWN && !relocated;
        frame.step.stamp = if vouched_for { found.stamp } else { fingerprint(fde, lsda) };
        if address == 0 {
            return;
        }

        // A fingerprint does not cover the LSDA, so nothing may be remembered of that.
        // SAFETY: a routine stays loaded as long as the code that names it.
        let verdict = match vouched_for && unsafe { self.is_cxx_personality(personality) } {
            false => None,
            true if lsda == 0 => Some(Verdict::default()),
            // SAFETY: the caller keeps the tables loaded.
            true => Lsda::parse_at(unsafe { memory() }, lsda, fde.bases)
                .and_then(|lsda| Verdict::of(&lsda, pc))
                .unwrap_or(None),
        };
        let flags = verdict.map_or(Flags::OPAQUE | Flags::CATCHES, |verdict| {
            (frame.landing_pad, frame.shortcut) = (verdict.landing_pad, verdict.shortcut);
            Flags::CLEANS_UP.only_if(verdict.cleans_up) | Flags::CATCHES.only_if(verdict.catches)
        });
        frame.step.flags = frame.step.flags | flags | Flags::INDIRECT.only_if(indirect);
    }

    /// # Safety
    ///
    /// The code at `address` stays loaded.
    unsafe fn is_cxx_personality(&self, address: u64) -> bool {
        // The reference is null in a library that must not keep a C++ runtime loaded, and if the
        // runtime was loaded after the unwinder.
        let (address, linked) = (address as usize, weak_address!("__gxx_personality_v0"));
        if address == linked || address == self.cxx_personality.load(Relaxed) {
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
            let header = image.header().ok().filter(|header| header.kind == FileKind::Executable)?;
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
            let found = self.tables.find(pc as usize);
            found.is_ok_and(|Found { fde, .. }| fingerprint(&fde, follow(fde.lsda())) == stamp)
        }
    }
}

/// The part of a frame that says how to leave it.
#[inline(never)]
fn read_rules(fde: &Fde<'_>, pc: u64) -> Result<Frame> {
    let mut row = Row::empty(fde);
    row.evaluate(fde, pc).map_err(|_| ErrorKind::BadRule.at(pc))?;
    let column = fde.return_address_register();
    let (flags, recipe) = match Recipe::compile(&ABI, &row, column) {
        Some(recipe) if !fde.is_signal_frame() => (Flags::NONE, recipe),
        _ if row.rule(column) == Some(Rule::Undefined) => (Flags::OUTERMOST, Recipe::NONE),
        _ => (Flags::EVALUATE, Recipe::NONE),
    };
    let step = Step { stamp: Stamp::UNKNOWN, flags, recipe, signing_key: row.signing_key() };
    Ok(Frame { step, bases: fde.bases, args_size: row.args_size(), ..Frame::bare(flags) })
}

/// A digest of everything that [`read_rules`] depends on, for code that nobody vouches for.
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
