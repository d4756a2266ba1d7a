//! The hobby OS as Underpin sees it: the six methods that are required, and no others.

#![no_std]

use core::{ffi::CStr, fmt, ptr::NonNull};

use underpin_platform::{File, OsError, Platform};

/// The room that `struct thread` of `libc/thread.c` needs beside each thread pointer.
pub const THREAD_BLOCK: usize = 128;

/// The operating system.
pub static OS: HobbyOs = HobbyOs;

/// Makes system calls.
pub struct HobbyOs;

// SAFETY: each method is the system call of the same meaning. The defaults hold because the kernel
// preempts threads, its pages can be executed, and an open file holds nothing.
unsafe impl Platform for HobbyOs {
    fn open(&self, path: &CStr) -> Result<File, OsError> {
        // SAFETY: the kernel only reads the path.
        let file = unsafe { abi::call(abi::OPEN, &[path.as_ptr() as usize, path.count_bytes()]) };
        file.map(File).ok_or(OsError::NotFound)
    }

    fn read(&self, file: File, offset: u64, buffer: &mut [u8]) -> Result<usize, OsError> {
        let arguments = [file.0, offset as usize, buffer.as_mut_ptr() as usize, buffer.len()];
        // SAFETY: the kernel writes only to the buffer.
        unsafe { abi::call(abi::READ, &arguments) }.ok_or(OsError::PermissionDenied)
    }

    fn allocate_pages(&self, size: usize) -> Result<NonNull<u8>, OsError> {
        // SAFETY: the kernel touches only pages that were free.
        let start = unsafe { abi::call(abi::ALLOCATE, &[size]) };
        start.and_then(|start| NonNull::new(start as *mut u8)).ok_or(OsError::OutOfMemory)
    }

    unsafe fn free_pages(&self, start: NonNull<u8>, size: usize) {
        // SAFETY: the caller gives the pages up.
        unsafe { abi::call(abi::FREE, &[start.as_ptr() as usize, size]) };
    }

    unsafe fn set_thread_pointer(&self, pointer: *mut u8) {
        // SAFETY: the caller vouches for the pointer.
        unsafe { abi::call(abi::SET_THREAD_POINTER, &[pointer as usize]) };
    }

    fn abort(&self, message: fmt::Arguments<'_>) -> ! {
        abi::print_line(message);
        abi::exit(127)
    }
}
