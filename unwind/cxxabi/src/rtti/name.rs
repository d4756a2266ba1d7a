//! Compares the names of types, which is most of the work of a cast that fails.

use crate::arch::{READABLE_BLOCK, load_loosely};

const WORD: usize = size_of::<usize>();
const ONES: usize = usize::from_ne_bytes([1; WORD]);

/// Whether two `type_info` objects with these names are of one type. A name that starts with `*` is
/// equal only to itself.
///
/// # Safety
///
/// Both are C strings.
#[inline(always)]
pub(super) unsafe fn are_one_type(left: *const u8, right: *const u8) -> bool {
    // SAFETY: each step starts within both strings, and a word stays in the block of its first byte.
    unsafe {
        let (mut a, mut b) = (left, right);
        loop {
            let crossed = |text: *const u8| text.addr() ^ (text.addr() + (WORD - 1));
            if crossed(a) | crossed(b) < READABLE_BLOCK {
                let word = load_loosely(a);
                // The lowest bit of `end` is the top bit of the first zero byte.
                let (difference, end) =
                    (word ^ load_loosely(b), word.wrapping_sub(ONES) & !word & ONES << 7);
                if difference | end == 0 {
                    (a, b) = (a.add(WORD), b.add(WORD));
                } else if difference & (end ^ end.wrapping_sub(1)) != 0 {
                    return false;
                } else {
                    break;
                }
            } else if *a != *b {
                return false;
            } else if *a == 0 {
                break;
            } else {
                (a, b) = (a.add(1), b.add(1));
            }
        }
        left == right || *left != b'*'
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[repr(align(4096))]
    struct Pages([u8; 8192]);

    /// With the name `offset` bytes before the end of a page, and `filler` all around it.
    fn placed(name: &[u8], offset: usize, filler: u8) -> std::boxed::Box<Pages> {
        let mut pages = std::boxed::Box::new(Pages([filler; _]));
        pages.0[4096 - offset..][..name.len()].copy_from_slice(name);
        pages.0[4096 - offset + name.len()] = 0;
        pages
    }

    #[test]
    fn names_compare_as_strings_wherever_they_lie() {
        let long = b"N5outer6middle5inner\x01\x80E";
        let mut names: std::vec::Vec<&[u8]> = (1..=long.len()).map(|len| &long[..len]).collect();
        names.extend([b"N5outer6muddle".as_slice(), b"N5outer7", b"*1A"]);
        for (left, right) in
            names.iter().flat_map(|left| names.iter().map(move |right| (left, right)))
        {
            for (first, second) in [(64, 64), (1, 64), (64, 7), (8, 9), (12, 3)] {
                let (a, b) = (placed(left, first, 1), placed(right, second, 0xff));
                // SAFETY: both are C strings.
                let same = unsafe {
                    are_one_type(a.0[4096 - first..].as_ptr(), b.0[4096 - second..].as_ptr())
                };
                assert_eq!(same, left == right && left[0] != b'*', "{left:?} {right:?}");
            }
        }
    }
}
