//! The least `ld.so` that there is.

#![no_std]
#![cfg(panic = "abort")]

underpin_rtld::interpreter!(tests_port_bare::OS);
