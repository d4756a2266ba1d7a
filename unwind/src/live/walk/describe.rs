//! The slow path: from a program counter, through its module and FDE, to a [`Frame`].

use underpin_elf::FileKind;

use super::frame::{Flags, Frame, Recipe, Step};
use crate::Pointer;
use crate::error::{Error, ErrorKind, Result};
use crate::live::arch::{self, ABI};
use crate::live::cxx::Family;
use crate::live::tables::{Found, Tables};
use crate::live::{Unwinder, follow, memory, os};
use crate::lsda::Lsda;
use crate::plan::{Verdict, WayOut};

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
    pub(super) unsafe fn describe(&self, pc: u64, ip: u64, frame: &mut Frame) -> Result<()> {
        // SAFETY: the caller keeps the code loaded, and so its tables and its personality routine.
        // Each step is a function of its own, so that they take turns on the stack.
        unsafe {
            match &self.find(pc) {
                Ok(found) => read_fde(found, pc, frame).map_err(|kind| kind.at(pc))?,
                Err(_) if os::is_signal_trampoline(ip) => {
                    frame.step.flags = Flags::TRAMPOLINE;
                    return Ok(());
                }
                Err(error) => return Err(error.kind().at(pc)),
            }
            if Self::is_hidden(frame.bases.function) {
                frame.step.flags = frame.step.flags | Flags::HIDDEN;
            }
            if SLOTS != 0 && frame.step.stamp.is_known() && self.settle(pc, frame) {
                self.remember(pc, frame);
            }
        }
        Ok(())
    }

    /// # Safety
    ///
    /// Any code at `pc` stays loaded while the result is used.
    #[inline(never)]
    pub(super) unsafe fn find(&self, pc: u64) -> Result<Found> {
        // SAFETY: the caller's promise is the same.
        unsafe { self.tables.find(pc as usize) }
    }

    /// Adds the verdict, if the personality routine is one that we know. Says whether the frame is
    /// now as it will always be.
    ///
    /// # Safety
    ///
    /// The frame's code stays loaded.
    #[inline(always)]
    unsafe fn settle(&self, pc: u64, frame: &mut Frame) -> bool {
        // SAFETY: the frame's module keeps its routine loaded.
        unsafe {
            let routine = frame.routine();
            if routine != 0 {
                let Some(runtime) = self.runtime(routine) else { return false };
                runtime.family.inspect(|&family| read_verdict(family, pc, frame));
            }
        }
        true
    }

    #[inline(never)]
    fn remember(&self, pc: u64, frame: &Frame) {
        if let Some((half, words)) = frame.pack(pc) {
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

/// Fills in all that the FDE says.
///
/// # Safety
///
/// The code that was found stays loaded.
#[inline(never)]
unsafe fn read_fde(found: &Found, pc: u64, frame: &mut Frame) -> Result<(), ErrorKind> {
    // SAFETY: the caller keeps the tables loaded.
    let fde = unsafe { found.fde() }.map_err(|error| error.kind())?;
    // SAFETY: as above.
    (frame.bases, frame.lsda) = (fde.bases, unsafe { follow(fde.lsda()) });
    let mut flags = Flags::OPAQUE | Flags::CATCHES;
    (frame.personality, flags) = match fde.personality() {
        None => (0, Flags::NONE),
        Some(Pointer::Direct(routine)) => (routine, flags),
        Some(Pointer::Indirect(word)) => (word, flags | Flags::INDIRECT),
    };
    let mut step =
        Step { stamp: found.stamp, flags, recipe: Recipe::NONE, signing_key: None };
    // A signal's frame is the kernel's, and the rules that glibc gives for it only spell that out.
    // SAFETY: the FDE covers this code.
    if fde.is_signal_frame() && unsafe { returns_from_signal(pc + 1, fde.range().end) } {
        step.flags = flags | Flags::TRAMPOLINE;
    } else {
        let (way_out, head) = WayOut::at(&ABI, &fde, pc).map_err(|error| error.kind())?;
        match way_out {
            WayOut::Recipe(recipe) => step.recipe = recipe,
            WayOut::Outermost => step.flags = flags | Flags::OUTERMOST,
            WayOut::Evaluate => step.flags = flags | Flags::EVALUATE,
        }
        (step.signing_key, frame.args_size) = (head.signed.then(|| fde.signing_key()), head.args_size);
    }
    frame.step = step;
    Ok(())
}

/// Whether all of the code from `start` to `end` is the call that ends a signal handler on Linux.
///
/// # Safety
///
/// The code is readable.
#[cold]
unsafe fn returns_from_signal(start: u64, end: u64) -> bool {
    // SAFETY: the caller's promise is the same.
    cfg!(all(feature = "linux", target_os = "linux"))
        && end.wrapping_sub(start) == arch::SIGRETURN.len() as u64
        && unsafe { memory() }.bytes(start, end - start) == Ok(arch::SIGRETURN)
}

/// Makes a C++ frame transparent, by reading its LSDA as the routine would.
///
/// # Safety
///
/// The frame's code stays loaded.
#[inline(never)]
unsafe fn read_verdict(family: Family, pc: u64, frame: &mut Frame) {
    let verdict = match frame.lsda {
        0 => Ok(Some(Verdict::default())),
        // SAFETY: the caller keeps the tables loaded.
        lsda => Lsda::parse_at(unsafe { memory() }, lsda, frame.bases)
            .and_then(|lsda| Verdict::of(&lsda, pc)),
    };
    if let Ok(Some(verdict)) = verdict {
        frame.landing_pad = verdict.landing_pad;
        frame.step.flags = frame.step.flags.without(Flags::OPAQUE | Flags::CATCHES)
            | Flags::LLVM.only_if(family == Family::Llvm)
            | Flags::CLEANS_UP.only_if(verdict.cleans_up)
            | Flags::CATCHES.only_if(verdict.catches);
    }
}
