//! Builds the fixtures, runs them on the system's unwinder and on ours, and compares the two.

#![allow(dead_code, unused_imports, reason = "each test binary uses a part")]

pub mod cases;
mod deployment;
pub mod generator;
pub mod newest_gcc;
mod programs;
pub mod routes;

pub use deployment::{Deployment, Executable, witnessed};
pub use programs::{Build, Plugins, Program, libunwind, rust_library, rustc};
