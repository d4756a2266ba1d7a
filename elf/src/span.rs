//! A bounds-checked view of bytes; every table in this crate is read through one.
//!
//! ELF gives no length for several tables, so their view runs to the end of the segment. In a
//! live image that can cover variables which other threads write. A `&[u8]` over them would be
//! undefined behaviour even if never read, so a span makes references only to what is asked for.

use core::{ffi::CStr, marker::PhantomData, ptr::NonNull, slice};

use object::Pod;

use crate::Class;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Span<'a> {
    start: NonNull<u8>,
    len: usize,
    borrow: PhantomData<&'a [u8]>,
}

// SAFETY: a span only reads, like the `&[u8]` that it stands for.
unsafe impl Send for Span<'_> {}
// SAFETY: as above.
unsafe impl Sync for Span<'_> {}

impl Default for Span<'_> {
    fn default() -> Self {
        Self::new(&[])
    }
}

impl<'a> Span<'a> {
    #[inline]
    pub(crate) const fn new(bytes: &'a [u8]) -> Self {
        Self { start: NonNull::from_ref(bytes).cast(), len: bytes.len(), borrow: PhantomData }
    }

    /// # Safety
    ///
    /// The bytes stay readable for `'a`, and nothing writes those that are read through the span
    /// while they are being read or are borrowed.
    #[inline]
    pub(crate) unsafe fn from_raw(start: NonNull<u8>, len: usize) -> Self {
        Self { start, len, borrow: PhantomData }
    }

    #[inline]
    pub(crate) fn len(self) -> usize {
        self.len
    }

    #[inline]
    pub(crate) fn skip(self, bytes: u64) -> Option<Self> {
        let bytes = usize::try_from(bytes).ok()?;
        let len = self.len.checked_sub(bytes)?;
        // SAFETY: `bytes <= self.len`, so the result is inside the span or one past its end.
        Some(Self { start: unsafe { self.start.add(bytes) }, len, ..self })
    }

    #[inline]
    pub(crate) fn take(self, len: u64) -> Option<Self> {
        let len = usize::try_from(len).ok()?;
        (len <= self.len).then_some(Self { len, ..self })
    }

    #[inline]
    pub(crate) fn range(self, offset: u64, len: u64) -> Option<Self> {
        self.skip(offset)?.take(len)
    }

    #[inline]
    pub(crate) fn bytes(self) -> &'a [u8] {
        // SAFETY: the span came from a slice, or the caller of `from_raw` vouched for it.
        unsafe { slice::from_raw_parts(self.start.as_ptr(), self.len) }
    }

    /// The value at a byte offset, which need not be aligned.
    #[inline]
    pub(crate) fn read<T: Pod>(self, offset: u64) -> Option<T> {
        let last = self.len.checked_sub(size_of::<T>())?;
        // SAFETY: a whole `T` at that offset is inside the span, and any bytes are a valid `Pod`.
        (offset <= last as u64)
            .then(|| unsafe { self.start.add(offset as usize).cast::<T>().read_unaligned() })
    }

    /// An element, with the span taken as an array of `T`.
    #[inline]
    pub(crate) fn entry<T: Pod>(self, index: usize) -> Option<T> {
        // SAFETY: the element is inside the span, and any bytes are a valid `Pod`.
        (index < self.len / size_of::<T>())
            .then(|| unsafe { self.start.cast::<T>().add(index).read_unaligned() })
    }

    #[inline]
    pub(crate) fn u32(self, index: usize) -> Option<u32> {
        self.entry(index).map(u32::from_le)
    }

    /// An element, with the span taken as an array of the class's address-sized words.
    #[inline]
    pub(crate) fn word(self, class: Class, index: usize) -> Option<u64> {
        match class {
            Class::Elf32 => self.u32(index).map(u64::from),
            Class::Elf64 => self.entry(index).map(u64::from_le),
        }
    }

    /// The string at an offset, if it ends inside the span. For tables of known length only.
    pub(crate) fn string(self, offset: u64) -> Option<&'a CStr> {
        let rest = self.skip(offset)?.bytes();
        let (words, tail) = rest.as_chunks();
        let in_words = words.iter().enumerate().find_map(|(index, word)| {
            Some(8 * index + first_zero_byte(u64::from_le_bytes(*word))? as usize)
        });
        let length = in_words
            .or_else(|| Some(8 * words.len() + tail.iter().position(|&byte| byte == 0)?))?;
        // SAFETY: the slice ends with its first NUL.
        Some(unsafe { CStr::from_bytes_with_nul_unchecked(rest.get(..=length)?) })
    }

    /// Whether the string at an offset is `name`. Unlike `string`, it need not search for the end.
    #[inline]
    pub(crate) fn string_is(self, offset: u64, name: &[u8]) -> bool {
        self.range(offset, name.len() as u64 + 1)
            .is_some_and(|found| found.bytes().split_last() == Some((&0, name)))
    }
}

/// Which byte of `word` is its lowest that is zero.
#[inline(always)]
pub(crate) fn first_zero_byte(word: u64) -> Option<u32> {
    const ONES: u64 = u64::MAX / 255;
    // A borrow can mark bytes above a zero one, but none below.
    let marks = word.wrapping_sub(ONES) & !word & (ONES << 7);
    (marks != 0).then(|| marks.trailing_zeros() / 8)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn string_ends_at_the_first_nul_wherever_that_is() {
        for (size, nul) in (0..20).flat_map(|size| (0..=size).map(move |nul| (size, nul))) {
            let table: [u8; 20] = core::array::from_fn(|at| match at.checked_sub(nul) {
                Some(past) => (past % 2) as u8,
                None => [1, 0x80, 0xff][at % 3],
            });
            let expected = CStr::from_bytes_until_nul(&table[..size]).ok();
            assert_eq!(Span::new(&table[..size]).string(0), expected);
        }
    }
}
