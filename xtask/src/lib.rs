//! What the tests, the benchmarks and the `cargo xtask` commands share.
//!
//! Its callers are tests, so a failure here is a panic whose message says what to do about it.

pub mod bench;
pub mod debian;
pub mod dist;
pub mod fixture;
pub mod gcc_tests;
pub mod package;
pub mod paths;
pub mod run;
pub mod target;
pub mod tool;

pub use fixture::{Compiler, Fixture};
pub use run::{Outcome, Run};
pub use target::Target;
