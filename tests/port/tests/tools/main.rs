//! The tests that need clang and lld.

mod freebsd;
#[path = "../support/mod.rs"]
mod support;
