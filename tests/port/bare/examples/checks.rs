//! A program that runs the kit of checks, on the two files that its arguments name.

#![no_std]
#![cfg(panic = "abort")]

use tests_port_bare::{Console, OS, os_exit, print_line};
use underpin_rtld::Platform;
use underpin_rtld::conformance::{Kit, Task};
use underpin_rtld::start::{Heap, Stack};

underpin_rtld::runtime_support!(OS, without_unwinder);

#[global_allocator]
static UNUSED: Heap = Heap::new(&OS);

#[allow(improper_ctypes, reason = "C only passes the task on")]
unsafe extern "C" {
    fn os_end_thread();
    fn os_spawn(
        thread: *mut u32,
        function: extern "C" fn(&'static Task),
        argument: &'static Task,
        stack: *mut u8,
        thread_pointer: usize,
    ) -> i32;
}

/// # Safety
///
/// `stack` is the initial one: `fixtures/linux/checks.c` makes this the entry point.
#[unsafe(no_mangle)]
unsafe extern "C" fn check(stack: *mut usize) -> ! {
    // SAFETY: by the contract.
    let stack = unsafe { Stack::new(stack) };
    OS.configure(&stack);
    let files = [1, 2].map(|index| stack.arguments().nth(index).expect("two paths"));
    let kit = Kit::new(&OS, files).with_threads(spawn);
    // SAFETY: this program has no thread-local variables.
    let summary = unsafe { kit.with_thread_pointer() }.run(&mut Console);
    print_line(format_args!("{summary}"));
    os_exit(i32::from(summary.failed != 0))
}

fn spawn(task: &'static Task) -> bool {
    extern "C" fn thread(task: &'static Task) {
        // SAFETY: this is the task's thread.
        unsafe {
            task.run();
            os_end_thread();
        }
    }
    const SIZE: usize = 64 << 10;
    let Ok(stack) = OS.allocate_pages(SIZE) else { return false };
    // SAFETY: the stack, whose first word stands for the thread, is never freed.
    unsafe { os_spawn(stack.as_ptr().cast(), thread, task, stack.as_ptr().add(SIZE), 0) != 0 }
}
