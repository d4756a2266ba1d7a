//! What the objforge suites and benchmarks share.

pub mod allocations;
pub mod classes;
pub mod dotnet;
pub mod hierarchies;
pub mod loaded;
pub mod rust;
pub mod zoo;
