//! Link-time addresses, kept apart from run-time ones by their type.

use core::fmt;

/// An address as the linker wrote it. Adding an image's bias gives the address in memory.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Vaddr(pub u64);

impl Vaddr {
    /// The address `bytes` further on. It wraps, as address arithmetic in the file does; reading
    /// from the result is checked like any other read.
    #[inline]
    #[must_use]
    pub const fn offset(self, bytes: u64) -> Self {
        Self(self.0.wrapping_add(bytes))
    }

    /// Where this is in an image that was mapped `bias` bytes above its link-time addresses.
    #[inline]
    pub const fn in_memory(self, bias: usize) -> usize {
        bias.wrapping_add(self.0 as usize)
    }
}

impl fmt::Display for Vaddr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#x}", self.0)
    }
}

impl fmt::Debug for Vaddr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
