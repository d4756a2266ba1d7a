//! A fixed table from return addresses to [`Frame`]s, shared by every thread.
//!
//! Each slot is a sequence lock that nobody waits for. A reader that sees a write in progress has
//! a miss, and a writer that sees one gives up. So a signal handler may interrupt either, and a
//! `fork` in mid-write costs the child one slot.
//!
//! Whether a slot still describes the code at its address is for the reader to check, by its stamp.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{
    AtomicI16, AtomicI32, AtomicU8, AtomicU16, AtomicU32, AtomicU64, AtomicUsize, fence,
};

use super::arch::{ABI, RECIPE_WORDS};
use super::frame::{Flags, Frame, Recipe, Step};
use super::tables::Stamp;
use crate::cfi::SigningKey;
use crate::cursor::Bases;

pub(super) const SLOT_SIZE: usize = size_of::<Slot>();
/// An address may be in any of this many neighbouring slots.
const WAYS: usize = 4;
/// The table starts by using this many slots, so that a first throw touches one page of it.
const FIRST_SLOTS: usize = 32;

#[repr(C)]
pub(super) struct Cache<const SLOTS: usize> {
    /// One less than the number of slots in use, or zero at first.
    mask: AtomicUsize,
    /// Since the table last grew. Not counted once it has its full size.
    evictions: AtomicUsize,
    slots: [Slot; SLOTS],
}

/// Distances are from `pc`.
#[repr(C, align(64))]
struct Slot {
    /// Odd while the slot is being written.
    version: AtomicU32,
    cfa_offset: AtomicI32,
    pc: AtomicU64,
    stamp: AtomicU64,
    saves: [AtomicU64; RECIPE_WORDS],
    first_save: AtomicI16,
    cfa_register: AtomicU8,
    flags: AtomicU8,
    signing_key: AtomicU8,
    args_words: AtomicU8,
    shortcut: AtomicU16,
    function_distance: AtomicU32,
    landing_pad_distance: AtomicI32,
    personality: AtomicU64,
    lsda: AtomicU64,
}

impl<const SLOTS: usize> Cache<SLOTS> {
    pub(super) const fn new() -> Self {
        const {
            let fits = SLOTS == 0 || SLOTS >= FIRST_SLOTS && SLOTS.is_power_of_two();
            assert!(fits, "the number of cache slots must be zero, or a power of two from 32 up");
        }
        // SAFETY: every field is an atomic integer. An empty slot's stamp is `Stamp::UNKNOWN`.
        unsafe { core::mem::zeroed() }
    }

    /// The mask to look addresses up with. An old one only causes misses.
    #[inline(always)]
    pub(super) fn mask(&self) -> usize {
        (self.mask.load(Relaxed) | (FIRST_SLOTS - 1)) & SLOTS.saturating_sub(1)
    }

    /// Fibonacci hashing, which spreads evenly spaced addresses evenly.
    #[inline(always)]
    fn home(pc: u64, mask: usize) -> usize {
        let bits = SLOTS.max(FIRST_SLOTS).ilog2();
        (pc.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (u64::BITS - bits)) as usize & mask
    }

    #[inline(always)]
    fn read<R>(&self, pc: u64, mask: usize, fields: impl FnOnce(&Slot) -> R) -> Option<R> {
        let home = Self::home(pc, mask);
        let mut way = 0;
        let (slot, version) = loop {
            let slot = self.slots.get(home ^ way)?;
            let version = slot.version.load(Acquire);
            if slot.pc.load(Relaxed) == pc {
                break (slot, version);
            }
            way += 1;
            if way == WAYS {
                return None;
            }
        };
        let fields = fields(slot);
        fence(Acquire);
        // Versions only rise, so this also fails if the first was odd.
        (slot.version.load(Relaxed) == version & !1).then_some(fields)
    }

    #[inline(always)]
    pub(super) fn step(&self, pc: u64, mask: usize) -> Option<Step> {
        self.read(pc, mask, Slot::step)
    }

    #[inline(always)]
    pub(super) fn frame(&self, pc: u64, mask: usize) -> Option<Frame> {
        self.read(pc, mask, |slot| slot.frame(pc))
    }

    /// Remembers `frame`, unless it does not fit a slot or another thread is in the way.
    pub(super) fn insert(&self, pc: u64, frame: &Frame) {
        if SLOTS != 0 {
            self.victim(pc).write(pc, frame);
        }
    }

    fn victim(&self, pc: u64) -> &Slot {
        let mask = self.mask();
        let home = Self::home(pc, mask);
        let ways = || (0..WAYS).map(|way| &self.slots[home ^ way]);
        // Growing moves nothing, so it leaves slots behind that no look-up will reach.
        let is_free = |held| held == 0 || Self::home(held, mask) / WAYS != home / WAYS;
        let same = ways().find(|slot| slot.pc.load(Relaxed) == pc);
        if let Some(slot) = same.or_else(|| ways().find(|slot| is_free(slot.pc.load(Relaxed)))) {
            return slot;
        }
        if mask + 1 < SLOTS && self.evictions.fetch_add(1, Relaxed) > mask / 16 {
            self.evictions.store(0, Relaxed);
            self.mask.fetch_max(mask << 2 | 3, Relaxed);
        }
        // Each write adds two to one version, so the ways take turns.
        let writes = ways().fold(0, |sum, slot| sum + slot.version.load(Relaxed) as usize / 2);
        &self.slots[home & !(WAYS - 1) | (writes % WAYS)]
    }
}

impl Slot {
    #[inline(always)]
    fn step(&self) -> Step {
        Step {
            stamp: Stamp(self.stamp.load(Relaxed)),
            flags: Flags(self.flags.load(Relaxed)),
            recipe: Recipe {
                cfa_register: self.cfa_register.load(Relaxed),
                cfa_offset: self.cfa_offset.load(Relaxed),
                first_save: self.first_save.load(Relaxed),
                saves: self.saves.each_ref().map(|word| word.load(Relaxed)),
            },
            signing_key: ABI.sign_state.and_then(|_| match self.signing_key.load(Relaxed) {
                0 => None,
                1 => Some(SigningKey::A),
                _ => Some(SigningKey::B),
            }),
        }
    }

    #[inline(always)]
    fn frame(&self, pc: u64) -> Frame {
        let function = pc.wrapping_sub(self.function_distance.load(Relaxed).into());
        Frame {
            step: self.step(),
            bases: Bases { text: 0, data: 0, function },
            personality: self.personality.load(Relaxed),
            lsda: self.lsda.load(Relaxed),
            landing_pad: pc.wrapping_add_signed(self.landing_pad_distance.load(Relaxed).into()),
            shortcut: self.shortcut.load(Relaxed),
            args_size: u64::from(self.args_words.load(Relaxed)) * 8,
        }
    }

    fn write(&self, pc: u64, frame: &Frame) -> Option<()> {
        let Frame { step, bases, args_size, .. } = frame;
        (bases.text == 0 && bases.data == 0 && args_size % 8 == 0).then_some(())?;
        let args_words = u8::try_from(args_size / 8).ok()?;
        let function_distance = u32::try_from(pc.wrapping_sub(bases.function)).ok()?;
        let landing_pad_distance = match frame.landing_pad {
            0 => 0,
            landing_pad => i32::try_from(landing_pad.wrapping_sub(pc) as i64).ok()?,
        };

        let version = self.version.load(Relaxed) & !1;
        self.version.compare_exchange(version, version + 1, Acquire, Relaxed).ok()?;
        fence(Release);
        self.pc.store(pc, Relaxed);
        self.stamp.store(step.stamp.0, Relaxed);
        self.flags.store(step.flags.0, Relaxed);
        self.cfa_register.store(step.recipe.cfa_register, Relaxed);
        self.cfa_offset.store(step.recipe.cfa_offset, Relaxed);
        self.first_save.store(step.recipe.first_save, Relaxed);
        for (word, value) in self.saves.iter().zip(step.recipe.saves) {
            word.store(value, Relaxed);
        }
        self.signing_key.store(step.signing_key.map_or(0, |key| key as u8 + 1), Relaxed);
        self.function_distance.store(function_distance, Relaxed);
        self.personality.store(frame.personality, Relaxed);
        self.lsda.store(frame.lsda, Relaxed);
        self.landing_pad_distance.store(landing_pad_distance, Relaxed);
        self.shortcut.store(frame.shortcut, Relaxed);
        self.args_words.store(args_words, Relaxed);
        self.version.store(version.wrapping_add(2), Release);
        Some(())
    }
}
