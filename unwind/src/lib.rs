//! A fast Itanium C++ ABI unwinder that needs no allocator.

#![no_std]
