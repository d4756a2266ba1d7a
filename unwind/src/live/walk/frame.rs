//! All that is known about one return address, in the form that is cached.

use core::array;
use core::ops::BitOr;

use crate::Pointer;
use crate::cfi::SigningKey;
use crate::cursor::Bases;
use crate::live::arch::{ABI, RECIPE_WORDS};
use crate::live::cache::{Reading, WORDS};
use crate::live::cxx::Family;
use crate::live::tables::Stamp;
use crate::live::{WORD, load};

pub(crate) type Recipe = crate::plan::Recipe<RECIPE_WORDS>;
pub(crate) type Columns = crate::plan::Columns<{ ABI.columns() }>;

/// What is special about a frame. One with no flags is passed by following its recipe.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Flags(u16);

impl Flags {
    pub(crate) const NONE: Self = Self(0);
    /// The landing pad must run even if the frame catches nothing.
    pub(crate) const CLEANS_UP: Self = Self(1);
    /// The frame may stop an exception: only its personality routine can say.
    pub(crate) const CATCHES: Self = Self(1 << 1);
    /// Nothing is known of the routine's answers, in either phase. Comes with `CATCHES`.
    pub(crate) const OPAQUE: Self = Self(1 << 2);
    /// `personality` is the address of a word that holds the routine's.
    pub(crate) const INDIRECT: Self = Self(1 << 3);
    /// There is no recipe: the rules must be looked up and evaluated.
    pub(crate) const EVALUATE: Self = Self(1 << 4);
    /// There is no recipe: the frame has no caller.
    pub(crate) const OUTERMOST: Self = Self(1 << 5);
    /// There is no recipe: this is a signal trampoline, and the kernel's frame is on the stack.
    pub(crate) const TRAMPOLINE: Self = Self(1 << 6);
    /// Unless the frame is opaque, its routine is that of libc++abi and not of libstdc++.
    pub(crate) const LLVM: Self = Self(1 << 7);
    /// A frame of the unwinder's own, between an entry point and code that it calls.
    pub(crate) const HIDDEN: Self = Self(1 << 8);
    /// An opaque frame that has been seen before, and whose routine has yet to be identified.
    pub(crate) const UNSETTLED: Self = Self(1 << 9);
    pub(crate) const NO_RECIPE: Self =
        Self(Self::EVALUATE.0 | Self::OUTERMOST.0 | Self::TRAMPOLINE.0);

    #[inline(always)]
    pub(crate) fn any(self, others: Self) -> bool {
        self.0 & others.0 != 0
    }

    pub(crate) fn without(self, others: Self) -> Self {
        Self(self.0 & !others.0)
    }

    pub(crate) fn only_if(self, condition: bool) -> Self {
        if condition { self } else { Self::NONE }
    }
}

impl BitOr for Flags {
    type Output = Self;

    #[inline(always)]
    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// The part that is needed to pass a frame by.
#[derive(Clone, Copy)]
pub(crate) struct Step {
    pub(crate) stamp: Stamp,
    pub(crate) flags: Flags,
    pub(crate) recipe: Recipe,
    pub(crate) signing_key: Option<SigningKey>,
}

/// The rest is needed to stop in it.
#[derive(Clone, Copy)]
pub(crate) struct Frame {
    pub(crate) step: Step,
    pub(crate) bases: Bases,
    pub(crate) personality: usize,
    pub(crate) lsda: usize,
    /// As in [`Verdict`](crate::plan::Verdict), unless the frame is opaque.
    pub(crate) landing_pad: usize,
    pub(crate) args_size: usize,
}

impl Frame {
    /// A frame that has no tables.
    pub(crate) const fn bare(flags: Flags) -> Self {
        Self {
            step: Step { stamp: Stamp::UNKNOWN, flags, recipe: Recipe::NONE, signing_key: None },
            bases: Bases { text: 0, data: 0, function: 0 },
            personality: 0,
            lsda: 0,
            landing_pad: 0,
            args_size: 0,
        }
    }

    /// Also sets the flags, to those of an opaque frame if there is a routine.
    #[inline(always)]
    pub(crate) fn set_personality(&mut self, routine: Option<Pointer>) {
        let opaque = Flags::OPAQUE | Flags::CATCHES;
        (self.personality, self.step.flags) = match routine {
            None => (0, Flags::NONE),
            Some(Pointer::Direct(routine)) => (routine as usize, opaque),
            Some(Pointer::Indirect(word)) => (word as usize, opaque | Flags::INDIRECT),
        };
    }

    /// The address of the personality routine, or zero.
    ///
    /// # Safety
    ///
    /// The frame's code is loaded.
    #[inline(always)]
    pub(crate) unsafe fn routine(&self) -> usize {
        match self.step.flags.any(Flags::INDIRECT) {
            // SAFETY: the frame's own tables name this word.
            true => unsafe { load(self.personality) },
            false => self.personality,
        }
    }

    /// Whether its landing pad is to be run for any exception, and can stop none.
    #[inline(always)]
    pub(crate) fn only_cleans_up(&self) -> bool {
        self.step.flags.any(Flags::CLEANS_UP) && !self.step.flags.any(Flags::CATCHES)
    }

    /// Whose the personality routine is, if it is one that we know.
    #[inline(always)]
    pub(crate) fn family(&self) -> Option<Family> {
        let family = if self.step.flags.any(Flags::LLVM) { Family::Llvm } else { Family::Gnu };
        (!self.step.flags.any(Flags::OPAQUE)).then_some(family)
    }

    /// What the frame at `pc` is cached under. Unless it was interrupted, this is its return address.
    #[inline(always)]
    pub(crate) fn key(pc: usize) -> u64 {
        pc.wrapping_add(1) as u64
    }

    /// The frame at `pc` as a cache record, if it fits one. Distances are from `pc`.
    #[inline(always)]
    pub(crate) fn pack(&self, pc: usize) -> Option<(u32, [u64; WORDS])> {
        let Self { step, bases, args_size, .. } = self;
        (bases.text == 0 && bases.data == 0 && args_size % WORD == 0).then_some(())?;
        let function = u32::try_from(pc.wrapping_sub(bases.function as usize)).ok()?;
        let landing_pad = match self.landing_pad {
            0 => 0,
            landing_pad => i32::try_from(landing_pad.wrapping_sub(pc) as isize).ok()?,
        };
        let small = u64::from(step.flags.0)
            | u64::from(step.recipe.save_area as u16) << 16
            | u64::from(step.recipe.cfa_register) << 32
            | step.signing_key.map_or(0, |key| key as u64 + 1) << 40
            | u64::from(u16::try_from(args_size / WORD).ok()?) << 48;
        let distances = u64::from(function) | u64::from(landing_pad as u32) << 32;

        let mut words = [0; WORDS];
        words[..SAVES].copy_from_slice(&[
            step.stamp.0,
            small,
            distances,
            self.personality as u64,
            self.lsda as u64,
        ]);
        words[SAVES..].copy_from_slice(&step.recipe.saves);
        Some((step.recipe.cfa_offset as u32, words))
    }

    /// As much as a backtrace shows.
    #[inline(always)]
    pub(crate) fn unpack_function_and_lsda(slot: Reading<'_>, pc: usize) -> (usize, usize) {
        (pc.wrapping_sub(slot.word(2) as u32 as usize), slot.word(4) as usize)
    }

    #[inline(always)]
    pub(crate) fn unpack(slot: Reading<'_>, pc: usize) -> Self {
        let (small, distances) = (slot.word(1), slot.word(2));
        let (function, lsda) = Self::unpack_function_and_lsda(slot, pc);
        Self {
            step: Step::unpack(slot),
            bases: Bases { text: 0, data: 0, function: function as u64 },
            personality: slot.word(3) as usize,
            lsda,
            landing_pad: pc.wrapping_add_signed((distances as i64 >> 32) as isize),
            args_size: (small >> 48) as usize * WORD,
        }
    }
}

/// The first word of a record's list of saved registers.
const SAVES: usize = WORDS - RECIPE_WORDS;

impl Step {
    /// Says that the rules of the FDE at this address must be evaluated. It takes the recipe's place.
    pub(crate) fn evaluate(&mut self, fde: u64) {
        (self.flags, self.recipe.saves[0]) = (self.flags | Flags::EVALUATE, fde);
    }

    /// The address that was given to [`Self::evaluate`].
    pub(crate) fn fde(&self) -> u64 {
        self.recipe.saves[0]
    }

    #[inline(always)]
    pub(crate) fn unpack(slot: Reading<'_>) -> Self {
        let small = slot.word(1);
        Self {
            stamp: Stamp(slot.word(0)),
            flags: Flags(small as u16),
            recipe: Recipe {
                cfa_register: (small >> 32) as u8,
                cfa_offset: slot.half() as i32,
                save_area: (small >> 16) as i16,
                saves: array::from_fn(|index| slot.word(SAVES + index)),
            },
            signing_key: ABI.sign_state.and(match (small >> 40) as u8 {
                0 => None,
                1 => Some(SigningKey::A),
                _ => Some(SigningKey::B),
            }),
        }
    }
}
