//! A Rust host with the unwinder linked in, so that it starts without libgcc_s.

#![cfg(target_arch = "x86_64")] // Elsewhere, arithmetic may need libgcc_s too.

mod support;

use std::fs;

use support::{library, quiet};
use underpin_rtld::Library;

#[link(name = "gcc_eh", kind = "static", modifiers = "+whole-archive")]
unsafe extern "C" {}

#[test]
fn libgcc_that_arrives_with_a_later_plugin_finds_its_frames() {
    let (plain, thrower) = (quiet("a").build(), library("thrower", "thrower.cpp").build());
    let has_libgcc = || fs::read_to_string("/proc/self/maps").unwrap().contains("/libgcc_s.so");
    // SAFETY: the fixtures are sound, and the type is the function's.
    unsafe {
        let _plain = Library::new(plain).unwrap();
        assert!(!has_libgcc());
        let thrower = Library::new(thrower).unwrap();
        assert!(has_libgcc());
        assert_eq!(thrower.get::<extern "C" fn() -> i32>("catch_inside").unwrap()(), 1);
    }
}
