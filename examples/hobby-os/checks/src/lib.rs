//! A program that runs Underpin's checks of the `Platform`. It needs no libc and no `ld.so`.

#![no_std]

use platform::OS;
use underpin_rtld::Platform;
use underpin_rtld::conformance::{Kit, Task};
use underpin_rtld::start::Heap;

underpin_rtld::runtime_support!(OS, without_unwinder);

/// The checks allocate nothing, but the crate that holds them cannot be linked without a heap.
#[global_allocator]
static HEAP: Heap = Heap::new(&OS);

const STACK_SIZE: usize = 16 << 10;

core::arch::global_asm!(".global _start", "_start: call {}", sym check);

extern "C" fn check() -> ! {
    let kit = Kit::new(&OS, [c"/lib/ld.so", c"/lib/libc.so"]).with_threads(spawn);
    // SAFETY: this program has no thread-local variables.
    let summary = unsafe { kit.with_thread_pointer() }.run(&mut abi::Console);
    abi::print_line(format_args!("{summary}"));
    abi::exit(u8::from(summary.failed != 0))
}

fn spawn(task: &'static Task) -> bool {
    extern "C" fn thread(task: &'static Task) {
        // SAFETY: this is the task's thread, and ending it names no memory.
        unsafe {
            task.run();
            abi::call(abi::END_THREAD, &[]);
        }
    }
    let Ok(stack) = OS.allocate_pages(STACK_SIZE) else { return false };
    let (function, stack_top) = (thread as *const () as usize, stack.addr().get() + STACK_SIZE);
    // SAFETY: the thread has a stack of its own, which is never freed.
    unsafe { abi::call(abi::SPAWN, &[function, &raw const *task as usize, stack_top]) }.is_some()
}
