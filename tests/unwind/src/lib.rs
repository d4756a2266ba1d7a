//! Builds the fixtures, runs them on the system's unwinder and on ours, and compares the two.

pub mod cases;
mod deployment;
pub mod generator;
mod programs;

pub use deployment::{Deployment, Executable, witnessed};
pub use programs::{Build, Program, rustc};
