//! Stack objects, C++ classes, existing classes, frozen segments and the .NET layout.

mod classes;
mod clr;
mod examples;
mod existing;
mod frozen;
mod rejected;
mod rtti;
mod segment_files;
mod stack;

#[global_allocator]
static ALLOCATOR: tests_objforge::allocations::Counting = tests_objforge::allocations::Counting;
