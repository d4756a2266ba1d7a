//! The C++ runtime under GCC's tests, generated programs, and other compilers and tools.

mod gcc;
mod hierarchies;
#[path = "../support/mod.rs"]
mod support;
mod tools;
