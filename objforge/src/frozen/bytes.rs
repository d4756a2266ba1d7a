//! Bytes with the alignment that a segment needs.

/// Aligns a segment that is compiled in:
/// `static SEGMENT: &Aligned<[u8]> = &Aligned(*include_bytes!("graph.seg"));`
#[derive(Clone, Copy, Debug)]
#[repr(C, align(16))]
pub struct Aligned<T: ?Sized>(pub T);

#[cfg(feature = "alloc")]
pub use owned::Bytes;

#[cfg(feature = "alloc")]
mod owned {
    use super::Aligned;
    use crate::frozen::format::ALIGNMENT;
    use alloc::boxed::Box;
    use core::ops::{Deref, DerefMut};
    use core::{fmt, slice};

    /// An aligned buffer on the heap.
    #[derive(Clone)]
    pub struct Bytes {
        blocks: Box<[Aligned<[u8; ALIGNMENT]>]>,
        length: usize,
    }

    impl Bytes {
        pub(crate) fn zeroed(length: usize) -> Self {
            // Fresh pages are zero already, so this touches none of a large buffer.
            let blocks = Box::new_zeroed_slice(length.div_ceil(ALIGNMENT));
            // SAFETY: a block is only bytes, for which zero is a value.
            Bytes { blocks: unsafe { blocks.assume_init() }, length }
        }

        pub(crate) fn truncate(&mut self, length: usize) {
            self.length = self.length.min(length);
        }
    }

    impl From<&[u8]> for Bytes {
        fn from(bytes: &[u8]) -> Self {
            let mut aligned = Bytes::zeroed(bytes.len());
            aligned.copy_from_slice(bytes);
            aligned
        }
    }

    impl Deref for Bytes {
        type Target = [u8];

        #[inline]
        fn deref(&self) -> &[u8] {
            // SAFETY: the blocks have no padding, and hold at least `length` initialised bytes.
            unsafe { slice::from_raw_parts(self.blocks.as_ptr().cast(), self.length) }
        }
    }

    impl DerefMut for Bytes {
        #[inline]
        fn deref_mut(&mut self) -> &mut [u8] {
            // SAFETY: as for `deref`.
            unsafe { slice::from_raw_parts_mut(self.blocks.as_mut_ptr().cast(), self.length) }
        }
    }

    impl fmt::Debug for Bytes {
        fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            write!(f, "Bytes({} bytes)", self.length)
        }
    }
}
