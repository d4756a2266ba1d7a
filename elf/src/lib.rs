//! A checked, allocation-free model of ELF files and mapped images.

#![no_std]
