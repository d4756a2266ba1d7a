//! An ELF dynamic loader, for use inside a process or beneath one.

#![no_std]
