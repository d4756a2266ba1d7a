//! Pointers to nested functions that need no executable stack (`-ftrampoline-impl=heap`).
//!
//! A thread makes and deletes them in stack order. They come from blocks of two halves: code that never
//! changes, and at the same offsets in the other half the two words that each piece of code loads. So no
//! memory is ever both writable and executable.

use core::ffi::c_void;
use core::ptr;

use super::machine::{PAGE, TRAMPOLINE};
use super::per_thread::PerThread;

const SLOTS: usize = PAGE / size_of::<Slot>();

#[repr(C)]
struct Block {
    code: [[u8; size_of::<Slot>()]; SLOTS],
    /// The last slot's room holds the two fields below.
    slots: [Slot; SLOTS - 1],
    used: usize,
    older: *mut Block,
}

#[repr(C, align(32))]
struct Slot {
    function: usize,
    /// The frame of the function that it is nested in.
    chain: usize,
}

static NEWEST: PerThread = PerThread::new(unmap_all);

unsafe extern "C" fn unmap_all(block: *mut c_void) {
    let mut block = block.cast::<Block>();
    while !block.is_null() {
        // SAFETY: the blocks' thread is ending.
        block = unsafe { unmap(block) };
    }
}

/// Gives the next older block.
///
/// # Safety
///
/// The block is from [`map`], and is not used again.
unsafe fn unmap(block: *mut Block) -> *mut Block {
    // SAFETY: the caller's promise is the same.
    unsafe {
        let older = (*block).older;
        libc::munmap(block.cast(), size_of::<Block>());
        older
    }
}

fn map(older: *mut Block) -> *mut Block {
    let (writable, executable) =
        (libc::PROT_READ | libc::PROT_WRITE, libc::PROT_READ | libc::PROT_EXEC);
    let private = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
    // SAFETY: the memory is new, and zeros are a valid block. Linux brings the instruction cache up to
    // date when a page becomes executable.
    unsafe {
        let memory = libc::mmap(ptr::null_mut(), size_of::<Block>(), writable, private, -1, 0);
        assert!(memory != libc::MAP_FAILED, "out of memory");
        let block = &mut *memory.cast::<Block>();
        block.code.iter_mut().for_each(|code| code[..TRAMPOLINE.len()].copy_from_slice(TRAMPOLINE));
        block.older = older;
        assert!(
            libc::mprotect(memory, PAGE, executable) == 0,
            "cannot make a trampoline executable"
        );
        memory.cast()
    }
}

helpers! {
    "GCC_14.0.0";
    fn __gcc_nested_func_ptr_created(chain: usize, function: usize, pointer: *mut *const u8) {
        let mut block = NEWEST.get::<Block>();
        if block.is_null() || (*block).used == SLOTS - 1 {
            block = map(block);
            NEWEST.set(block);
        }
        let index = (*block).used;
        (*block).used += 1;
        (*block).slots[index] = Slot { function, chain };
        pointer.write((*block).code[index].as_ptr());
    }
    fn __gcc_nested_func_ptr_deleted() {
        // An empty block is kept until the one before it is touched, so that no loop maps one each time.
        let mut block = NEWEST.get::<Block>();
        if !block.is_null() && (*block).used == 0 {
            block = unmap(block);
            NEWEST.set(block);
        }
        assert!(!block.is_null(), "more trampolines were deleted than were made");
        (*block).used -= 1;
    }
}
