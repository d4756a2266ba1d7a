//! `ld.so`: it starts programs, and exports the functions of `underpin_libc.h`.

#![no_std]

underpin_rtld::interpreter!(platform::OS, thread_block = platform::THREAD_BLOCK);
