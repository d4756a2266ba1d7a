//! Packages the Underpin loader as `ld-underpin.so`, a program interpreter for Linux.

#![no_std]
