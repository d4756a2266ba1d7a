//! `ld.so`. Unlike the hobby OS's, it has hooks of its own.

#![no_std]
#![cfg(panic = "abort")]

use tests_port_bare::{OS, THREAD_BLOCK};
use underpin_rtld::start::{Hooks, Request, Stack};

struct StartUp;

// SAFETY: the hooks only read the stack.
unsafe impl Hooks for StartUp {
    unsafe fn begin(&self, stack: &mut Stack) -> Request {
        OS.configure(stack);
        Request::new()
    }
}

underpin_rtld::interpreter_for_libc!(OS, thread_block = THREAD_BLOCK, hooks = StartUp);
