//! An ELF thread-local storage runtime.

#![no_std]
