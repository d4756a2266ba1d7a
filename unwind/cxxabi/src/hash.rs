//! The hashes behind `type_info::hash_code` and `std::hash`. They give libstdc++'s values, so that an
//! `unordered_map` keeps its order.

use core::ffi::c_char;
use core::slice;

/// # Safety
///
/// That many bytes are readable. The pointer may be null if there are none.
unsafe fn bytes<'a>(start: *const u8, len: usize) -> &'a [u8] {
    // SAFETY: the caller vouches for the bytes.
    if len == 0 { &[] } else { unsafe { slice::from_raw_parts(start, len) } }
}

/// `std::_Hash_bytes`: Austin Appleby's MurmurHash64A.
#[cfg(target_pointer_width = "64")]
pub unsafe extern "C" fn murmur(start: *const u8, len: usize, seed: u64) -> u64 {
    let scale = |word: u64| word.wrapping_mul(0xc6a4_a793_5bd1_e995);
    let fold = |word: u64| word ^ word >> 47;
    // SAFETY: the caller vouches for the bytes.
    let (words, rest) = unsafe { bytes(start, len) }.as_chunks();
    let mut hash = seed ^ scale(len as u64);
    for &word in words {
        hash = scale(hash ^ scale(fold(scale(u64::from_le_bytes(word)))));
    }
    if !rest.is_empty() {
        hash = scale(hash ^ rest.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte)));
    }
    fold(scale(fold(hash)))
}

/// `std::_Hash_bytes`: Austin Appleby's MurmurHash2.
#[cfg(target_pointer_width = "32")]
pub unsafe extern "C" fn murmur(start: *const u8, len: usize, seed: u32) -> u32 {
    let scale = |word: u32| word.wrapping_mul(0x5bd1_e995);
    let fold = |word: u32, bits: u32| word ^ word >> bits;
    // SAFETY: the caller vouches for the bytes.
    let (words, rest) = unsafe { bytes(start, len) }.as_chunks();
    let mut hash = seed ^ len as u32;
    for &word in words {
        hash = scale(hash) ^ scale(fold(scale(u32::from_le_bytes(word)), 24));
    }
    if !rest.is_empty() {
        hash = scale(hash ^ rest.iter().rfold(0, |word, &byte| word << 8 | u32::from(byte)));
    }
    fold(scale(fold(hash, 13)), 15)
}

/// `std::_Fnv_hash_bytes`: FNV-1a, over `char`s, which may be signed.
pub unsafe extern "C" fn fnv(start: *const u8, len: usize, seed: usize) -> usize {
    let prime = if usize::BITS == 64 { 0x100_0000_01b3_u64 } else { 0x100_0193 } as usize;
    // SAFETY: the caller vouches for the bytes.
    let bytes = unsafe { bytes(start, len) }.iter();
    bytes.fold(seed, |hash, &byte| (hash ^ byte as c_char as usize).wrapping_mul(prime))
}
