//! The system's own libraries, under our loader with each unwinder, and under glibc.

#[path = "../support/mod.rs"]
mod support;

mod every_library;
mod real_work;

/// Where Debian keeps them.
const FOLDER: &str = "/usr/lib/x86_64-linux-gnu";
