//! Goes up the stack ahead of a walk, to write down a [path](crate::live::paths).
//!
//! It reads only frames that are cached, calls no personality routine, and changes no register. It keeps
//! track of where each register is saved instead.

use super::context::{Context, STACK_POINTER};
use super::frame::{Flags, Frame};
use crate::live::arch::ABI;
use crate::live::tables::Tables;
use crate::live::{Unwinder, WORD, load};

pub(crate) struct Scout<'a> {
    /// Where it set out from.
    context: &'a Context,
    pub(crate) ip: usize,
    pub(crate) stack_pointer: usize,
    pub(crate) saves: Saves,
    /// How many it has left.
    pub(crate) frames: usize,
}

/// For each callee-saved register, its distance from the first stack pointer, if a frame that has been
/// left saved it.
#[derive(Clone, Copy)]
pub(crate) struct Saves([i32; ABI.callee_saved.len()]);

impl Saves {
    const NOWHERE: i32 = i32::MIN;

    /// Each register that has been saved, with its distance.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (u8, i32)> {
        ABI.callee_saved.iter().copied().zip(self.0).filter(|&(_, at)| at != Self::NOWHERE)
    }

    pub(crate) fn of(&self, register: u8) -> Option<i32> {
        self.iter().find(|&(saved, _)| saved == register).map(|(_, distance)| distance)
    }
}

impl<'a> Scout<'a> {
    /// # Safety
    ///
    /// `context` is one of this thread that has been begun, and is not interrupted.
    pub(crate) unsafe fn new(context: &'a Context) -> Self {
        let (ip, stack_pointer) = (context.ip, context.registers[STACK_POINTER]);
        Self { context, ip, stack_pointer, saves: Saves([Saves::NOWHERE; _]), frames: 0 }
    }

    /// From the first stack pointer to `address`.
    pub(crate) fn distance(&self, address: usize) -> usize {
        address.wrapping_sub(self.context.registers[STACK_POINTER])
    }

    /// The frame that it is at, if that is cached and current.
    #[inline(never)]
    pub(crate) fn frame<T: Tables, const SLOTS: usize>(
        &self,
        unwinder: &Unwinder<T, SLOTS>,
    ) -> Option<Frame> {
        let (reading, pc) =
            (unwinder.cache.find(self.ip as u64, unwinder.cache.mask())?, self.ip.wrapping_sub(1));
        let frame = Frame::unpack(reading, pc);
        // SAFETY: the frame is on this thread's stack.
        (reading.is_intact() && unsafe { unwinder.is_current(pc, frame.step.stamp) })
            .then_some(frame)
    }

    /// The value that a register has in the frame that it is at, if that can be known.
    pub(crate) fn register(&self, register: u8) -> Option<usize> {
        let first = &self.context.registers;
        match self.saves.of(register) {
            _ if register == ABI.stack_pointer => Some(self.stack_pointer),
            Some(distance) => {
                // SAFETY: a frame that is on the stack saved the register there.
                Some(unsafe { load(first[STACK_POINTER].wrapping_add_signed(distance as isize)) })
            }
            None => ABI.callee_saved.contains(&register).then(|| first[usize::from(register)]),
        }
    }

    /// Moves to the caller, and gives the distance to where the return address is kept. `None`, with
    /// nothing changed, unless the frame has a plain recipe.
    ///
    /// # Safety
    ///
    /// `frame` is the one that it is at.
    #[inline(never)]
    pub(crate) unsafe fn leave(&mut self, frame: &Frame) -> Option<i32> {
        /// So that every distance fits in 32 bits.
        const MAX_DISTANCE: usize = 1 << 30;
        let recipe = &frame.step.recipe;
        // A signed return address differs with the stack pointer, so it cannot be compared.
        (!frame.step.flags.any(Flags::NO_RECIPE) && frame.step.signing_key.is_none())
            .then_some(())?;
        let cfa =
            self.register(recipe.cfa_register)?.wrapping_add_signed(recipe.cfa_offset as isize);
        (cfa > self.stack_pointer && self.distance(cfa) < MAX_DISTANCE).then_some(())?;

        let (distance, mut saves) = (self.distance(cfa) as i32, self.saves);
        recipe.saved(&ABI).for_each(|(index, offset)| saves.0[index] = distance + offset);
        let return_address =
            if ABI.call_pushes { distance - WORD as i32 } else { saves.of(ABI.return_address)? };
        let first = Some(self.context.registers[STACK_POINTER]).filter(|_| return_address >= 0)?;
        // SAFETY: the frame's recipe says that its return address is there.
        self.ip = unsafe { load(first.wrapping_add_signed(return_address as isize)) };
        (self.stack_pointer, self.saves, self.frames) = (cfa, saves, self.frames + 1);
        Some(return_address)
    }
}

/// A register and a distance, as one word of a path.
pub(crate) fn pack_save(register: u8, distance: i32) -> u64 {
    (i64::from(distance) << 32) as u64 | u64::from(register)
}

/// Restores a register from the place that [`pack_save`] was given.
///
/// # Safety
///
/// A frame on this thread's stack has saved a callee-saved register at that distance from `base`.
#[inline(always)]
pub(crate) unsafe fn restore(context: &mut Context, base: usize, save: u64) {
    // SAFETY: the caller vouches for both the register and the place.
    unsafe {
        *context.registers.get_unchecked_mut(usize::from(save as u8)) =
            load(base.wrapping_add_signed((save as i64 >> 32) as isize));
    }
}
