//! What the objforge suites and benchmarks share.
#![allow(dead_code, reason = "each binary uses a part")]

pub mod allocations;
pub mod classes;
pub mod depot;
pub mod diamonds;
pub mod dotnet;
pub mod hierarchies;
pub mod loaded;
pub mod museum;
pub mod rust;
pub mod segments;
pub mod zoo;
