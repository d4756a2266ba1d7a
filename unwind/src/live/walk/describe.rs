//! The slow path: from a program counter, through its module and FDE, to a [`Frame`].

use underpin_elf::FileKind;

use super::frame::{Columns, Flags, Frame, Step};
use crate::cfi::{EhFrame, Fde, SigningKey, UsualFde};
use crate::cursor::Bases;
use crate::error::{Error, ErrorKind, Result};
use crate::live::arch::{self, ABI};
use crate::live::observer::Miss;
use crate::live::tables::{Found, Tables};
use crate::live::{Unwinder, follow, memory, os};
use crate::plan::{WayOut, usual_recipe};

/// To the C interface, code with no tables is the end of the stack.
pub(crate) fn is_missing_table(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::NoModule | ErrorKind::NoTables | ErrorKind::NoFde)
}

impl<T: Tables, const SLOTS: usize> Unwinder<T, SLOTS> {
    /// Works out the frame at `pc`, and caches it. `ip` is where that frame will continue.
    ///
    /// # Safety
    ///
    /// The frame is on this thread's stack, which keeps its code loaded.
    #[inline(always)]
    pub(super) unsafe fn describe(&self, pc: usize, ip: usize, frame: &mut Frame) -> Result<()> {
        // SAFETY: the caller keeps the code loaded, and so its tables and its personality routine.
        // Each step is a function of its own, so that they take turns on the stack.
        unsafe {
            let found = &self.find(pc);
            self.note(pc, Miss::Searched(found.as_ref().ok().map(|found| found.stamp)));
            match found {
                Ok(found) if read_usual_frame(found, pc, frame) => {}
                Ok(found) => read_frame(found, pc, frame).map_err(|kind| kind.at(pc as u64))?,
                Err(_) if os::is_signal_trampoline(ip) => {
                    frame.step.flags = Flags::TRAMPOLINE;
                    return Ok(());
                }
                Err(error) => return Err(error.kind().at(pc as u64)),
            }
            if Self::is_hidden(frame.bases.function as usize) {
                frame.step.flags = frame.step.flags | Flags::HIDDEN;
            }
        }
        if SLOTS != 0 && frame.step.stamp.is_known() {
            self.remember(pc, frame, Flags::UNSETTLED.only_if(frame.personality != 0));
        }
        Ok(())
    }

    /// # Safety
    ///
    /// Any code at `pc` stays loaded while the result is used.
    #[inline(never)]
    pub(super) unsafe fn find(&self, pc: usize) -> Result<Found> {
        // SAFETY: the caller's promise is the same.
        unsafe { self.tables.find(pc) }
    }

    #[inline(never)]
    pub(crate) fn remember(&self, pc: usize, frame: &Frame, more: Flags) {
        let step = Step { flags: frame.step.flags | more, ..frame.step };
        if let Some((half, words)) = (Frame { step, ..*frame }).pack(pc) {
            self.cache.write(Frame::key(pc), half, &words);
        }
    }

    /// Whether `error` says only that the program's entry point has no tables. In a static program
    /// it has none: its FDE comes before the part of `.eh_frame` that is registered.
    ///
    /// # Safety
    ///
    /// The frame that the error is about is on this thread's stack.
    #[cold]
    pub(crate) unsafe fn is_end_of_program(&self, error: &Error) -> bool {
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
}

/// Fills in a bare frame, if its FDE is of the usual kind.
///
/// # Safety
///
/// The code that was found stays loaded.
#[inline(never)]
unsafe fn read_usual_frame(found: &Found, pc: usize, frame: &mut Frame) -> bool {
    // SAFETY: the caller keeps the tables loaded.
    let Some(fde) = UsualFde::at(unsafe { memory() }, found.fde) else { return false };
    (frame.bases, frame.lsda) = (found.bases(fde.function), fde.lsda as usize);
    frame.set_personality(fde.personality);
    let Some((recipe, signed, args_size)) = usual_recipe(&ABI, &fde, pc as u64) else {
        return false;
    };
    (frame.step.stamp, frame.step.recipe, frame.args_size) = (found.stamp, recipe, args_size);
    frame.step.signing_key = signed.then_some(SigningKey::A);
    true
}

/// Fills in a bare frame from any FDE.
///
/// # Safety
///
/// As for [`read_usual_frame`].
#[inline(never)]
unsafe fn read_frame(found: &Found, pc: usize, frame: &mut Frame) -> Result<(), ErrorKind> {
    let mut columns = Columns::EMPTY;
    frame.bases = found.bases(0);
    // SAFETY: the caller's promise is the same.
    unsafe { read_fde(found.fde, pc, frame, &mut columns) }?;
    let step = &mut frame.step;
    if !step.flags.any(Flags::TRAMPOLINE) {
        match WayOut::of(&ABI, &columns) {
            WayOut::Recipe(recipe) => step.recipe = recipe,
            WayOut::Outermost => step.flags = step.flags | Flags::OUTERMOST,
            WayOut::Evaluate => step.evaluate(found.fde),
        }
    }
    (step.stamp, step.signing_key) = (found.stamp, columns.signing_key());
    frame.args_size = columns.head.args_size as usize;
    Ok(())
}

/// Reads the rules at `pc` into empty `columns`, and what the FDE at `address` says of its function
/// into `frame`, which has the text and data bases.
///
/// # Safety
///
/// The FDE is that of code that stays loaded.
#[inline(never)]
pub(super) unsafe fn read_fde(
    address: u64,
    pc: usize,
    frame: &mut Frame,
    columns: &mut Columns,
) -> Result<(), ErrorKind> {
    // SAFETY: the caller keeps the tables loaded.
    let fde = unsafe { parse(address, &frame.bases) };
    let fde = fde.as_ref().map_err(|error| error.kind())?;
    // SAFETY: as above.
    (frame.bases, frame.lsda) = (fde.bases, unsafe { follow(fde.lsda()) });
    frame.set_personality(fde.personality());
    // A signal's frame is the kernel's, and the rules that glibc gives for it only spell that out.
    // SAFETY: the FDE covers this code.
    if fde.is_signal_frame() && unsafe { returns_from_signal(pc as u64 + 1, fde.range().end) } {
        frame.step.flags = frame.step.flags | Flags::TRAMPOLINE;
        return Ok(());
    }
    read_columns(fde, pc, columns)
}

// These two are functions of their own, so that they take turns on the stack.

#[inline(never)]
fn read_columns(fde: &Fde<'_>, pc: usize, columns: &mut Columns) -> Result<(), ErrorKind> {
    columns.read(|register| ABI.column(register), fde, pc as u64).map_err(|error| error.kind())
}

/// # Safety
///
/// The FDE at `address` stays loaded for `'a`.
#[inline(never)]
pub(crate) unsafe fn parse<'a>(address: u64, bases: &Bases) -> Result<Fde<'a>> {
    // SAFETY: the caller's promise is the same.
    EhFrame::at(unsafe { memory() }, address).with_bases(bases.text, bases.data).fde_at(address)
}

/// Whether all of the code from `start` to `end` is the call that ends a signal handler on Linux.
///
/// # Safety
///
/// The code is readable.
#[cold]
unsafe fn returns_from_signal(start: u64, end: u64) -> bool {
    let is_all_of = |&code: &&[u8]| {
        end.wrapping_sub(start) == code.len() as u64
            // SAFETY: the caller's promise is the same.
            && unsafe { memory() }.bytes(start, end - start) == Ok(code)
    };
    cfg!(all(feature = "linux", target_os = "linux")) && arch::SIGRETURNS.iter().any(is_all_of)
}
