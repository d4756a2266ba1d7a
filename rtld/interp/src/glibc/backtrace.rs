//! `backtrace_symbols` and `backtrace_symbols_fd`. libc's own read glibc's private link maps, and
//! would print bare addresses. Crash handlers call these, so they do not use our heap.

use core::ffi::{CStr, c_char, c_int, c_void};
use core::mem::{self, MaybeUninit};
use core::{ptr, slice};

use underpin_rtld::dl;

use crate::interpreter::LOADER;
use crate::linux::output;

/// Hands `emit` the pieces of `file(symbol+0x1f)`, `gap` and `[0x5600001f]`. Where no symbol is
/// known, the offset is the link-time address.
fn describe(address: *const c_void, gap: &[u8], emit: &mut dyn FnMut(&[u8])) {
    const RTLD_DL_LINKMAP: c_int = 2;
    let (mut info, mut map) = (MaybeUninit::uninit(), ptr::null_mut());
    // SAFETY: on success both are filled in. The strings are the object's, and a link map starts
    // with its bias.
    unsafe {
        if dl::dladdr1(address, info.as_mut_ptr(), &raw mut map, RTLD_DL_LINKMAP) != 0 {
            let info: dl::AddressInfo = info.assume_init();
            let (name, base) = match info.symbol_name.is_null() {
                true => (c"", map.cast::<usize>().read()),
                false => (CStr::from_ptr(info.symbol_name), info.symbol_address.addr()),
            };
            emit(CStr::from_ptr(info.path).to_bytes());
            if base != 0 {
                [b"(", name.to_bytes(), b"+"].into_iter().for_each(&mut *emit);
                hexadecimal(address.addr().wrapping_sub(base), emit);
                emit(b")");
            } else if !gap.is_empty() {
                emit(b"()");
            }
            emit(gap);
        }
    }
    emit(b"[");
    hexadecimal(address.addr(), emit);
    emit(b"]");
}

fn hexadecimal(number: usize, emit: &mut dyn FnMut(&[u8])) {
    let digits: [u8; 16] =
        core::array::from_fn(|at| b"0123456789abcdef"[number >> (60 - 4 * at) & 15]);
    emit(b"0x");
    emit(&digits[(number.leading_zeros() as usize / 4).min(15)..]);
}

/// # Safety
///
/// `addresses` has `count` entries, if that is positive.
unsafe fn frames<'a>(addresses: *const *const c_void, count: c_int) -> &'a [*const c_void] {
    // SAFETY: by the contract.
    if count > 0 { unsafe { slice::from_raw_parts(addresses, count as usize) } } else { &[] }
}

/// # Safety
///
/// As for [`frames`].
pub unsafe extern "C" fn backtrace_symbols_fd(
    addresses: *const *const c_void,
    count: c_int,
    file: c_int,
) {
    // SAFETY: the contract is libc's.
    for &address in unsafe { frames(addresses, count) } {
        describe(address, b"", &mut |piece| _ = output::write_all(file as usize, piece));
        output::write_all(file as usize, b"\n");
    }
}

/// Returns one block from the program's `malloc`: the pointers, then their strings.
///
/// # Safety
///
/// As for [`frames`].
pub unsafe extern "C" fn backtrace_symbols(
    addresses: *const *const c_void,
    count: c_int,
) -> *mut *mut c_char {
    // SAFETY: the contract is libc's.
    let frames = unsafe { frames(addresses, count) };
    let mut size = size_of_val(frames) + frames.len();
    frames.iter().for_each(|&address| describe(address, b" ", &mut |piece| size += piece.len()));
    // The handle is never closed, because closing waits for any thread that is in `dlopen`.
    let program = LOADER.program().map(mem::ManuallyDrop::new);
    let Ok(malloc) = program.and_then(|program| program.symbol(b"malloc", None)) else {
        return ptr::null_mut();
    };
    // SAFETY: that is `malloc`'s type. Each string leaves room for the terminators of the rest,
    // even if a library has come or gone since they were measured.
    unsafe {
        let malloc: unsafe extern "C" fn(usize) -> *mut u8 = mem::transmute(malloc);
        let (block, mut used) = (malloc(size), size_of_val(frames));
        for (index, &address) in frames.iter().enumerate().filter(|_| !block.is_null()) {
            block.cast::<*mut u8>().add(index).write(block.add(used));
            describe(address, b" ", &mut |piece| {
                let length = piece.len().min(size - used - (frames.len() - index));
                block.add(used).copy_from(piece.as_ptr(), length);
                used += length;
            });
            block.add(used).write(0);
            used += 1;
        }
        block.cast()
    }
}
