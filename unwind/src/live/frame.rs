//! All that is known about one return address, in the form that is cached.

use core::ops::BitOr;

use super::arch::RECIPE_WORDS;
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
    pub(super) const NO_RECIPE: Self = Self(Self::EVALUATE.0 | Self::OUTERMOST.0 | Self::TRAMPOLINE.0);

    #[inline(always)]
    pub(super) fn any(self, others: Self) -> bool {
        self.0 & others.0 != 0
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
    /// This and `shortcut` are as in [`Verdict`](crate::plan::Verdict).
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
}
