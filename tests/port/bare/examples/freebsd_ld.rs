//! An `ld.so` with the constants of FreeBSD's `<dlfcn.h>`.

#![no_std]
#![cfg(panic = "abort")]

use tests_port_bare::{OS, THREAD_BLOCK};
use underpin_rtld::port::dl::Constants;

underpin_rtld::interpreter!(OS, thread_block = THREAD_BLOCK, dl = Constants::FREEBSD);
