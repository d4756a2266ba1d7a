//! Stack objects, C++ classes, existing classes, frozen segments and the .NET layout.

mod classes;
mod clr;
mod derived;
mod examples;
mod existing;
mod frozen;
mod frozen_data;
mod frozen_forms;
mod owned;
mod rejected;
mod rtti;
mod segment_files;
mod stack;
#[path = "../support/mod.rs"]
mod support;
mod threads;
mod verdicts;

#[global_allocator]
static ALLOCATOR: support::allocations::Counting = support::allocations::Counting;
