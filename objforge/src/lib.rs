//! Real Rust, C++ and .NET objects with no heap.

#![no_std]
