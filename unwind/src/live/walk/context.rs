//! A frame's registers, as entry points save them and personality routines see them.

use core::ptr;

use crate::live::arch::{ABI, EXCEPTION_DATA};

const REGISTERS: usize = ABI.registers as usize + 1;
pub(crate) const STACK_POINTER: usize = ABI.stack_pointer as usize;
/// The last slot is no register's. It counts the frames that have been left, for a shadow stack
/// and for [`Progress`](super::progress::Progress).
pub(crate) const FRAMES_LEFT: usize = ABI.registers as usize;

/// All of a context that outlives a call, to come back to.
#[derive(Default)]
pub(crate) struct Checkpoint {
    callee_saved: [usize; ABI.callee_saved.len()],
    pub(crate) stack_pointer: usize,
    pub(crate) ip: usize,
    frames: usize,
}

/// `_Unwind_Context`, laid out as libgcc's is. Code that was linked with `-static-libgcc` passes
/// its own contexts to these accessors, and reads ours with its own.
///
/// An entry point makes one on its stack, with the callee-saved registers, the stack pointer and
/// `ip`. The rest is whatever was there, until the context is begun.
#[repr(C)]
pub struct Context {
    /// Values in our contexts. In libgcc's, addresses of values, except where `by_value` says.
    pub(crate) registers: [usize; REGISTERS],
    /// The CFA of the frame that this one called.
    pub(crate) cfa: usize,
    pub(crate) ip: usize,
    pub(crate) lsda: usize,
    pub(crate) text_base: usize,
    pub(crate) data_base: usize,
    pub(crate) function: usize,
    flags: usize,
    version: usize,
    args_size: usize,
    by_value: [u8; REGISTERS],
}

/// The frame was interrupted by a signal, so `ip` is its next instruction and follows no call.
const INTERRUPTED: usize = 1 << (usize::BITS - 1);
/// The fields from `version` on exist.
const EXTENDED: usize = INTERRUPTED >> 1;

/// Reads a word that was stored a moment ago. Left to itself the compiler would read two at once,
/// and the processor would have to wait for both stores to finish.
#[inline(always)]
fn word(place: &usize) -> usize {
    // SAFETY: a reference is valid to read.
    unsafe { ptr::read_volatile(place) }
}

impl Context {
    pub(crate) fn zeroed() -> Self {
        // SAFETY: every field is made of integers.
        unsafe { core::mem::zeroed() }
    }

    /// Completes what an entry point has saved.
    #[inline(always)]
    pub(crate) fn begin(&mut self) {
        self.arrive(self.ip, self.registers[STACK_POINTER]);
        self.flags = EXTENDED;
        self.registers[FRAMES_LEFT] = 0;
        (self.version, self.args_size, self.by_value) = (0, 0, [1; REGISTERS]);
    }

    #[inline(always)]
    pub(crate) fn save(&self, checkpoint: &mut Checkpoint) {
        let value = |register: usize| word(&self.registers[register]);
        for (place, &register) in checkpoint.callee_saved.iter_mut().zip(ABI.callee_saved) {
            *place = value(register.into());
        }
        (checkpoint.stack_pointer, checkpoint.ip) = (value(STACK_POINTER), self.ip);
        checkpoint.frames = value(FRAMES_LEFT);
    }

    #[inline(always)]
    pub(crate) fn go_back_to(&mut self, checkpoint: &Checkpoint) {
        for (&register, &value) in ABI.callee_saved.iter().zip(&checkpoint.callee_saved) {
            self.registers[usize::from(register)] = value;
        }
        self.registers[STACK_POINTER] = checkpoint.stack_pointer;
        (self.ip, self.registers[FRAMES_LEFT]) = (checkpoint.ip, checkpoint.frames);
    }

    /// Moves to the frame that continues at `ip`, with `cfa` as its stack pointer.
    #[inline(always)]
    pub(crate) fn arrive(&mut self, ip: usize, cfa: usize) {
        (self.cfa, self.registers[STACK_POINTER]) = (cfa, cfa);
        self.set_ip(ip);
    }

    /// For our own contexts only.
    #[inline(always)]
    pub(crate) fn set_ip(&mut self, ip: usize) {
        self.ip = ip;
        if ABI.call_pushes {
            self.registers[usize::from(ABI.return_address)] = ip;
        }
    }

    /// For our own contexts only. `selector` says which handler to run, and is zero for a cleanup.
    #[inline(always)]
    pub(crate) fn pass_to_landing_pad(&mut self, exception: usize, selector: usize) {
        self.registers[usize::from(EXCEPTION_DATA[0])] = exception;
        self.registers[usize::from(EXCEPTION_DATA[1])] = selector;
    }

    #[inline(always)]
    pub(crate) fn is_interrupted(&self) -> bool {
        self.flags & INTERRUPTED != 0
    }

    #[inline(always)]
    pub(crate) fn set_interrupted(&mut self, interrupted: bool) {
        self.flags = if interrupted { EXTENDED | INTERRUPTED } else { EXTENDED };
    }

    /// An address inside the instruction that the frame is at. A return address is not: after a
    /// call that never returns, it may not even be in the same function.
    #[inline(always)]
    pub(crate) fn pc(&self) -> usize {
        self.ip.wrapping_sub((!self.is_interrupted()).into())
    }

    /// Tells this frame from the others. A function that is interrupted before it has moved the
    /// stack pointer may share its CFA with its caller, hence the adjustment.
    #[inline(always)]
    pub(crate) fn identity(&self) -> usize {
        self.cfa.wrapping_sub(self.is_interrupted().into())
    }

    /// Where a register's value is kept, if anywhere.
    #[inline(always)]
    pub(crate) fn place(&mut self, register: usize) -> Option<*mut usize> {
        let slot = self.registers.get_mut(register)?;
        if self.flags & EXTENDED != 0 && self.by_value[register] != 0 {
            return Some(slot);
        }
        (*slot != 0).then(|| ptr::with_exposed_provenance_mut(*slot))
    }
}
