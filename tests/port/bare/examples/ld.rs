//! `ld.so`. Unlike the hobby OS's, it has hooks of its own, which search `LIBRARY_PATH` too.

#![no_std]
#![cfg(panic = "abort")]

use tests_port_bare::{OS, THREAD_BLOCK};
use underpin_rtld::start::{Hooks, Process, Request, Stack};

struct StartUp;

// SAFETY: the hooks only read the stack, and keep none of it.
unsafe impl Hooks for StartUp {
    unsafe fn begin(&self, stack: &mut Stack) -> Request {
        OS.configure(stack);
        let mut request = Request::new();
        if let Some((_, folders)) = stack.variables(b"LIBRARY_PATH=").next() {
            request.search.library_path = folders;
        }
        request
    }

    unsafe fn relocated(&self, process: &'static Process) {
        // This is safe code, so the loader must never read from the address that it gives.
        extern "C" fn breakpoint() {}
        process.loader().debug_interface().describe(8, breakpoint);
    }
}

underpin_rtld::interpreter!(OS, thread_block = THREAD_BLOCK, hooks = StartUp);
