//! The memory functions that compiled Rust calls and a C library normally supplies.
//!
//! A compiler turns a loop that copies or fills into a call to these very functions. The fence in
//! each loop, which is no instruction, prevents that.

use core::ffi::c_int;
use core::sync::atomic::{Ordering, compiler_fence};

/// Moves a `T` from `source + at` to `destination + at`.
///
/// # Safety
///
/// The one can be read and the other written.
#[inline(always)]
unsafe fn move_one<T>(destination: *mut u8, source: *const u8, at: usize) {
    compiler_fence(Ordering::SeqCst);
    // SAFETY: by the contract.
    unsafe {
        let value = source.add(at).cast::<T>().read_unaligned();
        destination.add(at).cast::<T>().write_unaligned(value);
    }
}

/// Moves between one and two `T`s' worth of bytes, reading them all before writing any.
///
/// # Safety
///
/// As for [`copy`], and `size` is at least that of a `T`.
#[inline(always)]
unsafe fn move_ends<T>(destination: *mut u8, source: *const u8, size: usize) {
    let last = size - size_of::<T>();
    // SAFETY: by the contract, both ends lie within `size` bytes.
    unsafe {
        let tail = source.add(last).cast::<T>().read_unaligned();
        move_one::<T>(destination, source, 0);
        destination.add(last).cast::<T>().write_unaligned(tail);
    }
}

/// # Safety
///
/// As for C's `memmove`.
#[inline]
pub unsafe fn copy(destination: *mut u8, source: *const u8, size: usize) {
    // SAFETY: every access lies within `size` bytes. Going away from the overlap, and reading the
    // odd end first, reads each byte before it is overwritten.
    unsafe {
        match size {
            0 => {}
            1 => move_one::<u8>(destination, source, 0),
            2..4 => move_ends::<u16>(destination, source, size),
            4..8 => move_ends::<u32>(destination, source, size),
            8..16 => move_ends::<u64>(destination, source, size),
            _ => {
                let forwards = destination.addr().wrapping_sub(source.addr()) >= size;
                let (last, mut done) = (size - 16, 0);
                let odd_at = if forwards { last } else { 0 };
                let odd = source.add(odd_at).cast::<u128>().read_unaligned();
                while done < last {
                    move_one::<[u8; 16]>(
                        destination,
                        source,
                        if forwards { done } else { last - done },
                    );
                    done += 16;
                }
                destination.add(odd_at).cast::<u128>().write_unaligned(odd);
            }
        }
    }
}

/// # Safety
///
/// As for C's `memset`.
#[inline]
pub unsafe fn fill(destination: *mut u8, byte: u8, size: usize) {
    let (pattern, mut at) = (u64::from_ne_bytes([byte; 8]), 0);
    while at < size {
        compiler_fence(Ordering::SeqCst);
        // SAFETY: both writes end within `size` bytes.
        unsafe {
            if size - at >= 16 {
                destination.add(at).cast::<[u64; 2]>().write_unaligned([pattern; 2]);
                at += 16;
            } else {
                destination.add(at).write(byte);
                at += 1;
            }
        }
    }
}

/// # Safety
///
/// As for C's `memcmp`.
#[inline]
pub unsafe fn compare(left: *const u8, right: *const u8, size: usize) -> c_int {
    // SAFETY: each use below reads within `size` bytes.
    let words =
        |at| [left, right].map(|side| unsafe { side.add(at).cast::<u64>().read_unaligned() });
    // SAFETY: as above.
    let bytes = |at| [left, right].map(|side| c_int::from(unsafe { side.add(at).read() }));
    let Some(last) = size.checked_sub(8) else {
        return (0..size).map(bytes).map(|[l, r]| l - r).find(|&order| order != 0).unwrap_or(0);
    };
    let mut at = 0;
    loop {
        let [l, r] = words(at);
        if l != r || at == last {
            return u64::from_be(l).cmp(&u64::from_be(r)) as c_int;
        }
        at = (at + 8).min(last);
    }
}

/// # Safety
///
/// As for C's `strlen`.
#[inline]
pub unsafe fn length(string: *const u8) -> usize {
    let mut length = 0;
    // SAFETY: it stops at the terminator.
    while unsafe { string.add(length).read_volatile() } != 0 {
        length += 1;
    }
    length
}

#[cfg(test)]
mod tests {
    use std::vec::Vec;

    use super::*;

    proptest::proptest! {
        #[test]
        fn agree_with_the_standard_library(from in 0..80usize, to in 0..80usize, size in 0..80usize) {
            let mut ours: Vec<u8> = (1..=160).collect();
            let mut expected = ours.clone();
            expected.copy_within(from..from + size, to);
            let order = expected[from..][..size].cmp(&expected[to..][..size]) as c_int;
            let start = ours.as_mut_ptr();
            // SAFETY: every run lies within the 160 bytes, and `fill` writes a terminator.
            unsafe {
                copy(start.add(to), start.add(from), size);
                assert_eq!(core::slice::from_raw_parts(start, 160), expected);
                assert_eq!(compare(start.add(from), start.add(to), size).signum(), order);
                fill(start.add(to), 0, size + 1);
                assert_eq!(length(start), to);
            }
            expected[to..][..=size].fill(0);
            assert_eq!(ours, expected);
        }
    }
}
