//! A frame's registers: as assembly saves them, and as personality routines see them.

use core::ptr;

use super::arch::{ABI, CALLEE_SAVED, EXCEPTION_DATA};
use crate::cursor::Bases;

const REGISTERS: usize = ABI.registers as usize + 1;
pub(super) const STACK_POINTER: usize = ABI.stack_pointer as usize;

/// All that outlives a call: where a walk starts from, and what it takes to land.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Saved {
    callee_saved: [u64; CALLEE_SAVED.len()],
    pub(super) stack_pointer: u64,
    pub(super) pc: u64,
    pub(super) data: [u64; EXCEPTION_DATA.len()],
    /// How many frames the walk has left, for the sake of a shadow stack.
    pub(super) frames: u64,
}

/// `_Unwind_Context`, laid out as libgcc's is. Code that was linked with `-static-libgcc` passes
/// its own contexts to these accessors, and reads ours with its own.
#[repr(C)]
pub struct Context {
    /// Values in our contexts. In libgcc's, addresses of values, except where `by_value` says.
    pub(super) registers: [u64; REGISTERS],
    /// The CFA of the frame that this one called.
    pub(super) cfa: u64,
    pub(super) ip: u64,
    pub(super) lsda: u64,
    pub(super) text_base: u64,
    pub(super) data_base: u64,
    pub(super) function: u64,
    flags: u64,
    version: u64,
    args_size: u64,
    by_value: [u8; REGISTERS],
}

/// The frame was interrupted by a signal, so `ip` is its next instruction and follows no call.
const INTERRUPTED: u64 = 1 << 63;
/// The fields from `version` on exist.
const EXTENDED: u64 = 1 << 62;

impl Context {
    #[inline(always)]
    pub(super) fn new(saved: &Saved) -> Self {
        let mut registers = [0; REGISTERS];
        for (register, value) in CALLEE_SAVED.into_iter().zip(saved.callee_saved) {
            registers[usize::from(register)] = value;
        }
        registers[STACK_POINTER] = saved.stack_pointer;
        Self {
            registers,
            cfa: saved.stack_pointer,
            ip: saved.pc,
            lsda: 0,
            text_base: 0,
            data_base: 0,
            function: 0,
            flags: EXTENDED,
            version: 0,
            args_size: 0,
            by_value: [1; REGISTERS],
        }
    }

    #[inline(always)]
    pub(super) fn save(&self, frames: u64) -> Saved {
        let value = |register: u8| self.registers[usize::from(register)];
        Saved {
            callee_saved: CALLEE_SAVED.map(value),
            stack_pointer: self.registers[STACK_POINTER],
            pc: self.ip,
            data: EXCEPTION_DATA.map(value),
            frames,
        }
    }

    #[inline(always)]
    pub(super) fn is_interrupted(&self) -> bool {
        self.flags & INTERRUPTED != 0
    }

    #[inline(always)]
    pub(super) fn set_interrupted(&mut self, interrupted: bool) {
        self.flags = if interrupted { EXTENDED | INTERRUPTED } else { EXTENDED };
    }

    /// An address inside the instruction that the frame is at. A return address is not: after a
    /// call that never returns, it may not even be in the same function.
    #[inline(always)]
    pub(super) fn pc(&self) -> u64 {
        self.ip.wrapping_sub((!self.is_interrupted()).into())
    }

    /// Tells this frame from the others. A function that is interrupted before it has moved the
    /// stack pointer may share its CFA with its caller, hence the adjustment.
    #[inline(always)]
    pub(super) fn identity(&self) -> usize {
        self.cfa.wrapping_sub(self.is_interrupted().into()) as usize
    }

    #[inline(always)]
    pub(super) fn bases(&self) -> Bases {
        Bases { text: self.text_base, data: self.data_base, function: self.function }
    }

    /// Where a register's value is kept, if anywhere.
    #[inline(always)]
    pub(super) fn place(&mut self, register: usize) -> Option<*mut u64> {
        let slot = self.registers.get_mut(register)?;
        if self.flags & EXTENDED != 0 && self.by_value[register] != 0 {
            return Some(slot);
        }
        (*slot != 0).then(|| ptr::with_exposed_provenance_mut(*slot as usize))
    }
}
