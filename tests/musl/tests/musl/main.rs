//! `examples/musl`, and the unwinder under musl programs. Where musl's own loader can run a program
//! too, the two must agree.

mod exceptions;
mod libc;
mod programs;
#[path = "../support/mod.rs"]
mod support;
