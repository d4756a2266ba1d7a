//! All that is known about one return address, in the form that is cached.

use core::array;
use core::ops::BitOr;

use super::arch::{ABI, RECIPE_WORDS};
use super::cache::{Reading, WORDS};
use super::tables::Stamp;
use crate::cfi::SigningKey;
use crate::cursor::Bases;

pub(super) type Recipe = crate::plan::Recipe<RECIPE_WORDS>;

/// What is special about a frame. One with no flags is passed by following its recipe.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Flags(pub(super) u8);

impl Flags {
    pub(super) const NONE: Self = Self(0);
    /// The landing pad must run even if the frame catches nothing.
    pub(super) const CLEANS_UP: Self = Self(1);
    /// The frame may stop an exception: only its personality routine can say.
    pub(super) const CATCHES: Self = Self(1 << 1);
    /// Nothing is known of the routine's answers, in either phase. Comes with `CATCHES`.
    pub(super) const OPAQUE: Self = Self(1 << 2);
    /// `personality` is the address of a word that holds the routine's.
    pub(super) const INDIRECT: Self = Self(1 << 3);
    /// There is no recipe: the rules must be looked up and evaluated.
    pub(super) const EVALUATE: Self = Self(1 << 4);
    /// There is no recipe: the frame has no caller.
    pub(super) const OUTERMOST: Self = Self(1 << 5);
    /// There is no recipe: this is the kernel's signal trampoline, and it has no FDE.
    pub(super) const TRAMPOLINE: Self = Self(1 << 6);
    pub(super) const NO_RECIPE: Self =
        Self(Self::EVALUATE.0 | Self::OUTERMOST.0 | Self::TRAMPOLINE.0);

    #[inline(always)]
    pub(super) fn any(self, others: Self) -> bool {
        self.0 & others.0 != 0
    }

    pub(super) fn without(self, others: Self) -> Self {
        Self(self.0 & !others.0)
    }

    pub(super) fn only_if(self, condition: bool) -> Self {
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
pub(super) struct Step {
    pub(super) stamp: Stamp,
    pub(super) flags: Flags,
    pub(super) recipe: Recipe,
    pub(super) signing_key: Option<SigningKey>,
}

/// The rest is needed to stop in it.
#[derive(Clone, Copy)]
pub(super) struct Frame {
    pub(super) step: Step,
    pub(super) bases: Bases,
    pub(super) personality: u64,
    pub(super) lsda: u64,
    /// This and `shortcut` are as in [`Verdict`](crate::plan::Verdict), unless the frame is opaque.
    pub(super) landing_pad: u64,
    pub(super) shortcut: u16,
    pub(super) args_size: u64,
}

impl Frame {
    /// A frame that has no tables.
    pub(super) const fn bare(flags: Flags) -> Self {
        Self {
            step: Step { stamp: Stamp::UNKNOWN, flags, recipe: Recipe::NONE, signing_key: None },
            bases: Bases { text: 0, data: 0, function: 0 },
            personality: 0,
            lsda: 0,
            landing_pad: 0,
            shortcut: 0,
            args_size: 0,
        }
    }

    /// What the frame at `pc` is cached under. Unless it was interrupted, this is its return address.
    #[inline(always)]
    pub(super) fn key(pc: u64) -> u64 {
        pc.wrapping_add(1)
    }

    /// The frame at `pc` as a cache record, if it fits one. Distances are from `pc`.
    pub(super) fn pack(&self, pc: u64) -> Option<(u32, [u64; WORDS])> {
        let Self { step, bases, args_size, .. } = self;
        (bases.text == 0 && bases.data == 0 && args_size % 8 == 0).then_some(())?;
        let function = u32::try_from(pc.wrapping_sub(bases.function)).ok()?;
        let landing_pad = match self.landing_pad {
            0 => 0,
            landing_pad => i32::try_from(landing_pad.wrapping_sub(pc) as i64).ok()?,
        };
        let small = u64::from(step.flags.0)
            | u64::from(step.recipe.cfa_register) << 8
            | u64::from(step.recipe.save_area as u16) << 16
            | step.signing_key.map_or(0, |key| key as u64 + 1) << 32
            | u64::from(u8::try_from(args_size / 8).ok()?) << 40
            | u64::from(self.shortcut) << 48;
        let distances = u64::from(function) | u64::from(landing_pad as u32) << 32;

        let mut words = [0; WORDS];
        words[..SAVES].copy_from_slice(&[
            step.stamp.0,
            small,
            distances,
            self.personality,
            self.lsda,
        ]);
        words[SAVES..].copy_from_slice(&step.recipe.saves);
        Some((step.recipe.cfa_offset as u32, words))
    }

    /// As much as a backtrace shows.
    #[inline(always)]
    pub(super) fn unpack_function_and_lsda(slot: Reading<'_>, pc: u64) -> (u64, u64) {
        (pc.wrapping_sub((slot.word(2) as u32).into()), slot.word(4))
    }

    #[inline(always)]
    pub(super) fn unpack(slot: Reading<'_>, pc: u64) -> Self {
        let (small, distances) = (slot.word(1), slot.word(2));
        let (function, lsda) = Self::unpack_function_and_lsda(slot, pc);
        Self {
            step: Step::unpack(slot),
            bases: Bases { text: 0, data: 0, function },
            personality: slot.word(3),
            lsda,
            landing_pad: pc.wrapping_add_signed(distances as i64 >> 32),
            shortcut: (small >> 48) as u16,
            args_size: u64::from((small >> 40) as u8) * 8,
        }
    }
}

/// The first word of a record's list of saved registers.
const SAVES: usize = WORDS - RECIPE_WORDS;

impl Step {
    #[inline(always)]
    pub(super) fn unpack(slot: Reading<'_>) -> Self {
        let small = slot.word(1);
        Self {
            stamp: Stamp(slot.word(0)),
            flags: Flags(small as u8),
            recipe: Recipe {
                cfa_register: (small >> 8) as u8,
                cfa_offset: slot.half() as i32,
                save_area: (small >> 16) as i16,
                saves: array::from_fn(|index| slot.word(SAVES + index)),
            },
            signing_key: ABI.sign_state.and(match (small >> 32) as u8 {
                0 => None,
                1 => Some(SigningKey::A),
                _ => Some(SigningKey::B),
            }),
        }
    }
}
