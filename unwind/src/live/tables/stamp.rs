//! How the cache tells the code at an address from other code that was once there.

use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Names one lifetime of some code. What was learnt under a stamp is used only while the
/// [`Tables`](super::Tables) call that stamp current.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Stamp(pub(crate) u64);

/// The low bits of a stamp, which keep the kinds apart.
#[derive(Clone, Copy)]
#[allow(dead_code, reason = "some kinds belong to optional sources")]
pub(super) enum Kind {
    Unique = 2,
    Numbered,
    /// From the mark that was left in a module's memory.
    Mark,
    /// From the numbers of modules that the C library has loaded and unloaded.
    Changes,
}

const KIND_BITS: u32 = 3;

impl Stamp {
    /// For code that may go without notice. Nothing about it is cached: the unwinder reads its FDE
    /// on every visit, and always calls the personality routine.
    pub const UNKNOWN: Self = Self(0);

    /// For code that is never unloaded.
    pub const FOREVER: Self = Self(1);

    /// A stamp that differs from every other. A loader can keep one with each module that it maps.
    pub fn unique() -> Self {
        static ISSUED: AtomicU64 = AtomicU64::new(0);
        Self::new(Kind::Unique, ISSUED.fetch_add(1, Relaxed))
    }

    /// The stamp of a load that has a serial number: one below 2<sup>61</sup> that is never used
    /// again, by this source or by any other.
    pub const fn numbered(serial: u64) -> Self {
        Self::new(Kind::Numbered, serial)
    }

    /// The stamp as a number. This is for `underpin-libgcc`, and is no part of the API.
    #[doc(hidden)]
    pub const fn __bits(self) -> u64 {
        self.0
    }

    /// The top bits of `payload` are lost.
    #[inline(always)]
    pub(super) const fn new(kind: Kind, payload: u64) -> Self {
        Self(payload << KIND_BITS | kind as u64)
    }

    #[inline(always)]
    #[allow(dead_code, reason = "only optional sources need it")]
    pub(super) fn payload(self, kind: Kind) -> Option<u64> {
        (self.0 % (1 << KIND_BITS) == kind as u64).then_some(self.0 >> KIND_BITS)
    }

    /// Whether this is of some kind: it is neither `UNKNOWN` nor any other multiple of eight.
    #[inline(always)]
    pub(crate) fn is_known(self) -> bool {
        !self.0.is_multiple_of(1 << KIND_BITS)
    }
}

/// Every bit of the result depends on every bit of both arguments.
#[inline]
pub(crate) fn mix(state: u64, word: u64) -> u64 {
    let product = u128::from(state ^ word ^ 0x243f_6a88_85a3_08d3) * 0x9e37_79b9_7f4a_7c15;
    product as u64 ^ (product >> 64) as u64
}
