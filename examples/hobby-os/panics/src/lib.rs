//! Rust panics with no `std`. The crate `unwinding` has Rust's side of them, and Underpin unwinds.

#![no_std]

extern crate alloc;

use alloc::{boxed::Box, string::String, string::ToString};
use core::alloc::{GlobalAlloc, Layout};

use underpin_unwind::{Unwinder, export_unwinder, tables::StaticImage};

static UNWINDER: Unwinder<StaticImage, 256> = Unwinder::new(StaticImage);
export_unwinder!(UNWINDER);

#[panic_handler]
fn panic(info: &core::panic::PanicInfo<'_>) -> ! {
    unwinding::panic::begin_panic(Box::new(info.message().to_string()));
    abi::exit(101) // Nothing would catch it.
}

struct Guard;

impl Drop for Guard {
    fn drop(&mut self) {
        abi::print_line(format_args!("dropping"));
    }
}

#[unsafe(no_mangle)]
extern "C" fn main(count: i32) -> i32 {
    let result = unwinding::panic::catch_unwind(|| {
        let _guard = Guard;
        panic!("{count} argument is too few");
    });
    let payload = result.err().and_then(|payload| payload.downcast::<String>().ok());
    abi::print_line(format_args!("caught a panic: {}", payload.unwrap_or_default()));
    0
}

/// A panic's payload is on the heap.
#[global_allocator]
static HEAP: Libc = Libc;

struct Libc;

unsafe extern "C" {
    safe fn aligned_alloc(alignment: usize, size: usize) -> *mut u8;
    fn free(block: *mut u8);
}

// SAFETY: the memory is the libc's.
unsafe impl GlobalAlloc for Libc {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        aligned_alloc(layout.align(), layout.size())
    }

    unsafe fn dealloc(&self, block: *mut u8, _layout: Layout) {
        // SAFETY: the block is from `alloc`.
        unsafe { free(block) }
    }
}
