//! Packages the Underpin unwinder as libgcc_s.so.1 and as a static library.

#![no_std]
